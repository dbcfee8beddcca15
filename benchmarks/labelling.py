"""How many spoiled labels `jcpb check model=` finds, when 5% of the val labels are spoiled.

python benchmarks/labelling.py MODEL DATASET
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import csv
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from jcpb_yolo.commands.check import check
from jcpb_yolo.geometry import box_corners
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.writing import DatasetWriter

SPOILED = 0.05
DRAWS = 3


def written(dataset, folder, **splits):
    writer = DatasetWriter(replace(dataset, splits=splits), "yolo", folder)
    for split, samples in splits.items():
        paths = writer.image_paths(split)
        for sample, path in zip(samples, paths, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(sample.image)
        writer.write_labels(split, [replace(s, image=path) for s, path in zip(samples, paths, strict=True)])
    return writer.write_description()


def spoiled(sample, kinds, classes, rng):
    boxes, categories = sample.boxes.copy(), sample.classes.copy()
    for index in np.flatnonzero(kinds == "wrong class"):
        categories[index] = (categories[index] + rng.integers(1, classes)) % classes
    boxes[kinds == "loose", 2:4] *= rng.uniform(1.3, 1.6, ((kinds == "loose").sum(), 2))
    boxes[kinds == "turned", 4] += np.radians(rng.uniform(25, 65, (kinds == "turned").sum()))
    return replace(sample, corners=box_corners(boxes), classes=categories).keep(kinds != "missing")


def audit(model, data):
    dataset, found, total = load_dataset(data), Counter(), Counter()
    samples = dataset.train_and_val(0)[1]
    counts = [len(sample.classes) for sample in samples]
    faults = ["missing", "loose", "turned", *["wrong class"] * (len(dataset.names) > 1)]
    for draw in range(DRAWS):
        rng, kinds = np.random.default_rng(draw), np.full(sum(counts), "", object)
        count = round(SPOILED * len(kinds))
        kinds[rng.permutation(len(kinds))[:count]] = np.resize(faults, count)
        by_image = np.split(kinds, np.cumsum(counts)[:-1])
        bad = [spoiled(sample, own, len(dataset.names), rng) for sample, own in zip(samples, by_image, strict=True)]
        check(written(dataset, f"spoiled{draw}", val=bad), name=f"check{draw}", model=model)
        listed = list(csv.DictReader(Path(f"runs/obb/check{draw}/suspects.csv").read_text().splitlines()))[: 2 * count]
        for sample, own in zip(samples, by_image, strict=True):
            places = [
                (float(row["x"]), float(row["y"])) for row in listed if Path(row["image"]).name == sample.image.name
            ]
            for index in np.flatnonzero(own != ""):
                distances = np.linalg.norm(np.reshape(places, (-1, 2)) - sample.boxes[index, :2], axis=1)
                total[own[index]] += 1
                found[own[index]] += bool((distances < max(sample.boxes[index, 3] / 2, 2)).any())
    kinds = ", ".join(f"{kind} {found[kind]} of {count}" for kind, count in total.items())
    print(f"{found.total() / total.total():.0%} are in a list twice as long: {kinds}")


if __name__ == "__main__":
    audit(*sys.argv[1:])
