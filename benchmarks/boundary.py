"""Angle error against true angle, as a split's images turn through 180°.

python benchmarks/boundary.py DATA plot.png "plain regression=a.pt" "AVDM=b.pt"
"""

import sys

import cv2
import numpy as np
from matplotlib.figure import Figure

from jcpb_yolo import YOLO
from jcpb_yolo.data.augment import PADDING
from jcpb_yolo.geometry import angle_error, enclosing_boxes, transform_boxes
from jcpb_yolo.labels.dataset import load_dataset

TURNS = 18
NEAR = 5  # degrees from the boundary
STOCK_BOUNDARY = -45  # stock heads learn −45° to 135°, and a carried head starts from theirs
SLENDER = 1.5


def turned_views(samples):
    """Square images at the source's scale, with the slender objects that lie wholly inside."""
    for sample in samples:
        image, side = cv2.imread(str(sample.image)), max(sample.size)
        for degrees in np.arange(TURNS) * 180 / TURNS:
            matrix = cv2.getRotationMatrix2D(np.divide(sample.size, 2), degrees, 1)
            matrix[:, 2] += (side - np.array(sample.size)) / 2
            boxes = transform_boxes(sample.boxes, matrix)
            bounds = enclosing_boxes(boxes)
            wanted = (bounds.min(1) >= 0) & (bounds.max(1) <= side) & (boxes[:, 2] > SLENDER * boxes[:, 3])
            matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5  # a pixel's index is half short of its centre
            yield cv2.warpAffine(image, matrix, (side, side), borderValue=(PADDING,) * 3), boxes[wanted]


def errors(model, samples):
    """Rows of true angle and error in degrees; NaN where nothing was found.

    An object takes the best-scoring box at its centre, whatever the IoU, so that a wrong angle is not lost as a miss.
    """
    rows = []
    for sample in samples:
        images, truths = zip(*turned_views([sample]), strict=True)
        for result, objects in zip(model(list(images), conf=0.05, merge=False, verbose=False), truths, strict=True):
            found = np.asarray(result.obb.xywhr, float)
            for box in objects:
                at_centre = found[np.hypot(*(found[:, :2] - box[:2]).T) < box[3] / 2]
                rows.append((box[4], angle_error(at_centre[:1], box[None])[0] if len(at_centre) else np.nan))
    return np.degrees(rows)


def main(data, plot, *models):
    samples, figure = load_dataset(data).split("val"), Figure(figsize=(7, 3.4), layout="constrained")
    axes, edges = figure.subplots(), np.arange(-90, 91, NEAR)
    for label, _, weights in (entry.rpartition("=") for entry in models):
        angle, error = errors(YOLO(weights), samples).T
        near, bins = np.abs(angle) > 90 - NEAR, np.digitize(angle, edges[1:-1])
        at, elsewhere = np.nanmean(error[near]), np.nanmean(error[~near])
        found = [f"{np.isfinite(error[part]).mean():.0%} of {part.sum()}" for part in (near, ~near)]
        print(f"{label}: {at:.2f}° at the boundary, {elsewhere:.2f}° elsewhere, ratio {at / elsewhere:.2f};", *found)
        at_stocks = np.abs(angle - STOCK_BOUNDARY) < NEAR
        print(f"  at {STOCK_BOUNDARY}°: ratio {np.nanmean(error[at_stocks]) / np.nanmean(error[~at_stocks]):.2f}")
        axes.plot(
            edges[1:] - NEAR / 2, [np.nanmean(error[bins == i]) for i in range(len(edges) - 1)], ".-", label=label
        )
    axes.set(xlabel="True angle, degrees", ylabel="Mean angle error, degrees", xticks=edges[::6], ylim=0)
    axes.legend()
    axes.grid(alpha=0.3)
    figure.savefig(plot)


if __name__ == "__main__":
    main(*sys.argv[1:])
