"""Generated aerial-like scenes with exact labels: a shore with ships on the water and trucks and sheds on land."""

import math
from pathlib import Path

import cv2
import numpy as np

from jcpb_yolo.files import write_file
from jcpb_yolo.geometry import box_corners, enclosing_boxes, rotated_iou
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.labels.formats import yolo

NAMES = ("ship", "truck", "shed")
_LENGTHS = ((36, 70), (24, 36), (20, 32))  # px
_RATIOS = ((3.0, 5.0), (2.2, 3.0), (1.0, 1.5))
# Parts as polygons in a box from -1 to 1, each with a BGR colour.
_PARTS = (
    (
        ([(-1, -1), (0.6, -1), (1, 0), (0.6, 1), (-1, 1)], (190, 195, 200)),
        ([(-0.5, -0.6), (0.5, -0.6), (0.5, 0.6), (-0.5, 0.6)], (70, 80, 150)),
        ([(-0.9, -0.7), (-0.6, -0.7), (-0.6, 0.7), (-0.9, 0.7)], (250, 250, 250)),
    ),
    (
        ([(-1, -1), (1, -1), (1, 1), (-1, 1)], (235, 235, 230)),
        ([(0.5, -1), (1, -1), (1, 1), (0.5, 1)], (170, 90, 40)),
    ),
    (
        ([(-1, -1), (1, -1), (1, 1), (-1, 1)], (70, 95, 190)),
        ([(-1, 0), (1, 0), (1, 1), (-1, 1)], (50, 65, 135)),
    ),
)


def generate_scene(side: int, rng: np.random.Generator, tries: int = 12) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A BGR image, its boxes (N, 5) and their classes."""
    is_water = _noise(side, max(side // 96, 2), rng) > 0
    land = np.array([70, 115, 100]) + _noise(side, side // 16, rng)[..., None] * (8, 10, 14)
    water = np.array([95, 70, 35]) + _noise(side, side // 6, rng)[..., None] * 4
    image = np.where(is_water[..., None], water, land).clip(0, 255).astype(np.uint8)
    boxes = np.empty((0, 5))
    classes = []
    for x, y in rng.uniform(0, side, (tries, 2)):
        category = 0 if is_water[int(y), int(x)] else int(rng.integers(1, 3))
        length = rng.uniform(*_LENGTHS[category])
        box = np.array([x, y, length, length / rng.uniform(*_RATIOS[category]), rng.uniform(-math.pi / 2, math.pi / 2)])
        bounds = enclosing_boxes(box)
        if bounds.min() < 0 or bounds.max() > side or rotated_iou(box + np.array([0, 0, 6, 6, 0]), boxes).any():
            continue
        _paint(image, box, category, rng)
        boxes = np.vstack([boxes, box])
        classes.append(category)
    grain = rng.standard_normal(image.shape, np.float32) * 3
    return (image + grain).clip(0, 255).astype(np.uint8), boxes, np.array(classes, int)


def write_dataset(folder: Path, counts: dict[str, int], side: int, seed: int = 0) -> Path:
    """A YOLO-OBB dataset with `counts` images per split. Returns its YAML."""
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        for index in range(count):
            image, boxes, classes = generate_scene(side, rng)
            write_image(folder / "images" / split / f"{index:04}.jpg", image)
            labels = yolo.to_text(box_corners(boxes), classes, (side, side))
            write_file(folder / "labels" / split / f"{index:04}.txt", labels)
    splits = "".join(f"{split}: images/{split}\n" for split in counts)
    write_file(folder / "data.yaml", f"{splits}names: [{', '.join(NAMES)}]\n")
    return folder / "data.yaml"


def _noise(side: int, cells: int, rng: np.random.Generator) -> np.ndarray:
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def _paint(image: np.ndarray, box: np.ndarray, category: int, rng: np.random.Generator) -> None:
    corners = box_corners(box)
    axes = np.array([corners[1] - corners[0], corners[3] - corners[0]]) / 2 * rng.choice([-1, 1])
    light = rng.uniform(0.8, 1.05)
    shadow = (_PARTS[category][0][0], (35, 35, 30))
    for index, (outline, shade) in enumerate((shadow, *_PARTS[category])):
        points = box[:2] - 0.5 + np.array(outline) @ axes + 1.5 * (index == 0)
        cv2.fillPoly(image, [(points * 16).round().astype(np.int32)], [v * light for v in shade], cv2.LINE_AA, 4)
