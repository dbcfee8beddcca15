"""mAP of the automatic scale against fixed ones, on a val split that is enlarged, or laid out as mosaics.

python benchmarks/scale.py WEIGHTS DATASET [IMAGES] [--alone]

With --alone, each image lies in a folder of its own, so that none shares its probing with others.
"""

import logging
import math
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import yaml

from jcpb_yolo import YOLO
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.formats import yolo
from jcpb_yolo.runtime import LOGGER

CASES = [(1, 1), (1.5, 1), (2, 1), (3, 1), (4, 1), (8, 1), (1, 2), (1, 4), (2, 2)]  # enlargement, images along a side


def write_canvas(samples: list[Sample], gain: float, file: Path) -> None:
    across = math.isqrt(len(samples))
    cell = np.max([sample.size for sample in samples], axis=0)
    canvas = np.full((across * cell[1], across * cell[0], 3), 114, np.uint8)
    corners = []
    for index, sample in enumerate(samples):
        x, y = cell * divmod(index, across)
        canvas[y : y + sample.size[1], x : x + sample.size[0]] = cv2.imread(str(sample.image))
        corners.append(sample.corners + np.array([x, y]))
    classes = np.concatenate([sample.classes for sample in samples])
    file.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(file), cv2.resize(canvas, None, fx=gain, fy=gain, interpolation=cv2.INTER_CUBIC))
    file.with_suffix(".txt").write_text(yolo.to_text(np.concatenate(corners), classes, canvas.shape[1::-1]))


def main(weights: str, data: str, count: int, alone: bool) -> None:
    LOGGER.setLevel(logging.ERROR)
    model, dataset = YOLO(weights), load_dataset(data)
    val = dataset.train_and_val(0)[1]
    samples = [val[index] for index in np.random.default_rng(1).permutation(len(val))[:count]]
    tile = model.model.profile.source_size or 1024
    print("| Enlarged | Mosaic | Automatic | Whole | Tiles as in training | Tiles of one image |")
    for gain, across in (case for case in CASES if case[1] ** 2 <= len(samples)):
        with tempfile.TemporaryDirectory() as folder:
            for start in range(0, len(samples) - across**2 + 1, across**2):
                file = Path(folder, "val", str(start * alone), f"{start}.jpg")
                write_canvas(samples[start : start + across**2], gain, file)
            Path(folder, "data.yaml").write_text(yaml.safe_dump({"val": "val", "names": dataset.names}))
            options = {"data": folder, "plots": False, "batch": 4, "project": folder, "name": ".runs"}
            tiles = [None, 0, tile, round(tile * gain) if across > 1 and gain > 1 else 0]
            scores = {tile: model.val(tile=tile, **options).box.map for tile in dict.fromkeys(tiles)}
        print(f"| {gain}× | {across}×{across} |", *(f"{100 * scores[tile]:.1f} |" for tile in tiles), flush=True)


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--alone"]
    main(words[0], words[1], int(words[2]) if len(words) > 2 else 48, "--alone" in sys.argv)
