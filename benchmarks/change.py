"""Precision and recall of `new` and `gone`, on labelled scenes whose second visit is edited, shifted and relit.

python benchmarks/change.py MODEL DATASET [SEED ...]

A tenth of each scene's objects are painted out, and as many are pasted onto free ground that looks like their own.
"""

import os
import sys
from collections import Counter
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pyogrio
import shapely
from survey import GRID, UTM, write_raster

from jcpb_yolo import YOLO
from jcpb_yolo.geometry import box_corners, fit_boxes, rotated_iou
from jcpb_yolo.labels.dataset import load_dataset

LARGEST = 120  # px; a harbour or a field doesn't come and go
MOST_SHIFT = 4  # px


def grown(boxes, margin):
    return np.add(boxes, (0, 0, 2 * margin, 2 * margin, 0))


def mask_of(box, shape, margin):
    mask = np.zeros(shape[:2], np.uint8)
    cv2.fillConvexPoly(mask, box_corners(grown(box, margin)).round().astype(np.int32), 1)
    return mask


def ring_around(image, box):
    points = box_corners(grown(box, 3))
    ring = np.concatenate([np.linspace(points[i - 1], points[i], 6) for i in range(4)]).astype(int)
    return image[ring[:, 1].clip(0, len(image) - 1), ring[:, 0].clip(0, image.shape[1] - 1)].astype(float)


def paste(image, source, box, taken, rng):
    """Copy an object to even ground of the colour that lies between it and its neighbours. Returns its box there."""
    places = np.tile(box, (200, 1))
    places[:, :2] += np.round(rng.uniform(box[2], np.subtract(image.shape[1::-1], box[2]), (200, 2)) - box[:2])
    places = places[~rotated_iou(grown(places, 6), taken).any(1)]
    own = ring_around(source, box)
    rings = np.array([ring_around(source, other) for other in places])
    unlike = np.abs(rings[:, :, None] - own).sum(-1).min(2).mean(1)
    place = places[(unlike + rings.std(1).sum(1)).argmin()]
    shift = np.column_stack([np.eye(2), place[:2] - box[:2]])
    moved = cv2.warpAffine(source, shift, image.shape[1::-1])
    opacity = cv2.GaussianBlur(mask_of(place, image.shape, 2).astype(np.float32), (0, 0), 1)[..., None]
    image[:] = opacity * moved + (1 - opacity) * image
    return place


def second_visit(image, sample, rng):
    """The edited picture, and the boxes of what is new and of what is gone."""
    movable = rng.permutation(sample.boxes[(sample.difficult == 0) & (sample.boxes[:, 2] < LARGEST)])
    count = len(movable) // 10
    gone = movable[:count]
    holes = np.max([mask_of(box, image.shape, 2) for box in gone], axis=0)
    edited = cv2.inpaint(image, holes, 3, cv2.INPAINT_TELEA)
    new = np.empty((0, 5))
    for box in movable[count : 2 * count]:
        new = np.vstack([new, paste(edited, image, box, np.concatenate([sample.boxes, new]), rng)])
    shift = rng.uniform(-MOST_SHIFT, MOST_SHIFT, 2)
    matrix = np.column_stack([np.eye(2), shift])
    edited = cv2.warpAffine(edited, matrix, image.shape[1::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
    relit = 255 * (edited / 255) ** rng.uniform(0.8, 1.25) * rng.uniform(0.8, 1.15) * rng.uniform(0.95, 1.05, 3)
    noisy = relit + rng.normal(0, 2, relit.shape)
    return noisy.clip(0, 255).astype(np.uint8), {"new": np.add(new, (*shift, 0, 0, 0)), "gone": gone}


def compare(model, sample, rng):
    image = cv2.imread(str(sample.image))
    later, truth = second_visit(image, sample, rng)
    write_raster("2023/a.tif", image, 0, 0)
    write_raster("2024/a.tif", later, 0, 0)
    model(["2023", "2024"], layer="a.gpkg", visits="folder", crs=UTM, exist_ok=True, verbose=False)
    _, _, geometry, (changes,) = pyogrio.raw.read("a.gpkg", columns=["change"])
    points = shapely.get_coordinates(shapely.from_wkb(geometry))
    boxes = fit_boxes(np.column_stack(~GRID * tuple(points.T)).reshape(-1, 5, 2))
    tally = Counter()
    for kind, true in truth.items():
        fits = rotated_iou(true, boxes[changes == kind]) >= 0.5
        tally.update({(kind, "true"): len(true), (kind, "listed"): fits.shape[1], (kind, "right"): fits.any(1).sum()})
    return tally


def report(name, tally):
    for kind in ("new", "gone"):
        right, true, listed = (tally[kind, what] for what in ("right", "true", "listed"))
        print(
            f"{name}, {kind}: precision {right / max(listed, 1):.1%}, recall {right / true:.1%}, of {true}", flush=True
        )


if __name__ == "__main__":
    detector = YOLO(os.path.abspath(sys.argv[1]))
    samples = [sample for own in load_dataset(sys.argv[2]).splits.values() for sample in own]
    seeds = [int(word) for word in sys.argv[3:]] or [0]
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        total = Counter()
        for own in samples:
            tallies = sum((compare(detector, own, np.random.default_rng(seed)) for seed in seeds), Counter())
            report(own.image.name, tallies)
            total += tallies
        report("All", total)
