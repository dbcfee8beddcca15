"""Rendered shelves of book spines: very slender objects of a kind that DOTA lacks, side by side and at any angle."""

import cv2
import numpy as np

from jcpb_yolo.geometry import box_corners, rotated_iou
from jcpb_yolo.labels.formats import yolo

SIDE = 384
_FINE = 2  # it is drawn so many times as large


def write_shelves(folder, train=480, val=120):
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("val", val)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            image, boxes = _picture(rng)
            cv2.imwrite(str(folder / f"images/{split}/{index}.jpg"), image)
            text = yolo.to_text(box_corners(boxes), np.zeros(len(boxes)), (SIDE, SIDE))
            (folder / "labels" / split / f"{index}.txt").write_text(text)
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [spine]\n")


def _picture(rng):
    blotches = rng.uniform(30, 220, 3) + rng.normal(0, 25, (12, 12, 3))
    image = cv2.resize(blotches, (_FINE * SIDE,) * 2, interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)
    boxes = np.empty((0, 5))
    for _ in range(4):
        row = _row(rng)
        corners = box_corners(row)
        is_free = ~rotated_iou(row, boxes).any(1) & ((corners > 0) & (corners < SIDE)).all((1, 2))
        boxes = np.concatenate([boxes, row[is_free]])
    for box in boxes:
        _draw_spine(image, box * (_FINE, _FINE, _FINE, _FINE, 1), rng)
    image = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8), boxes


def _row(rng):
    """Books that stand on one line. Their median aspect ratio is about 15."""
    count = rng.integers(2, 9)
    lengths = rng.uniform(110, 200) * rng.uniform(0.85, 1.15, count)
    widths = lengths / rng.uniform(9, 22, count)
    angle = rng.uniform(-np.pi, np.pi)
    along = np.array([np.cos(angle), np.sin(angle)])
    across = np.array([-along[1], along[0]])
    places = np.cumsum(widths + rng.uniform(0.2, 2, count)) - widths / 2
    centres = rng.uniform(70, SIDE - 70, 2) + np.outer(places - places.mean(), across)
    centres += np.outer(lengths - lengths.mean(), along) / 2
    return np.column_stack([centres, lengths, widths, np.full(count, angle)])


def _draw_spine(image, box, rng):
    def paint(part, colour):
        cv2.fillConvexPoly(image, ((box_corners(part) - 0.5) * 16).round().astype(np.int32), colour.tolist(), shift=4)

    colour = rng.uniform(20, 240, 3)
    paint(box, colour * 0.6)
    paint(box * (1, 1, 0.99, 0.8, 1), colour)
    along = np.array([np.cos(box[4]), np.sin(box[4])])
    ink = rng.uniform(0, 255, 3)
    for place in rng.uniform(-0.4, 0.4, rng.integers(3, 14)):
        paint(
            np.array([*box[:2] + along * place * box[2], rng.uniform(2, 10), box[3] * rng.uniform(0.3, 0.7), box[4]]),
            ink,
        )
