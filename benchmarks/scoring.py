"""Scoring 100,000 Task1 detections, against the plain shapely scorer of the tests, in one run.

Usage: python -m benchmarks.scoring
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import tempfile
import time
from pathlib import Path

import numpy as np

from jcpb_yolo.commands.scoring import score_predictions
from jcpb_yolo.evaluation.matching import THRESHOLDS
from jcpb_yolo.files import write_file
from jcpb_yolo.geometry import box_corners
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.labels.formats import dota
from tests.evaluation.reference import voc_ap

SCENES, OBJECTS, DETECTIONS = 50, 500, 2000


def write_case():
    rng, lines = np.random.default_rng(0), []
    for scene in range(SCENES):
        boxes = rng.uniform([50, 50, 25, 8, -1.5], [1150, 1150, 70, 22, 1.5], (OBJECTS, 5))
        labels = box_corners(boxes) + rng.normal(0, 0.5, (OBJECTS, 4, 2))
        write_image(Path(f"set/images/P{scene}.png"), np.zeros((1200, 1200), np.uint8))
        text = dota.to_text(labels, ["ship"] * OBJECTS, (rng.random(OBJECTS) < 0.05).astype(int))
        write_file(Path(f"set/labelTxt/P{scene}.txt"), text)
        error = rng.uniform(0, 3, (DETECTIONS, 1))
        guesses = boxes[rng.integers(OBJECTS, size=DETECTIONS)] + error * rng.normal(
            0, [2, 2, 2, 1, 0.05], (DETECTIONS, 5)
        )
        rows = np.column_stack([1 / (1 + error + rng.random((DETECTIONS, 1))), box_corners(guesses).reshape(-1, 8)])
        lines += [f"P{scene} {row[0]:.9f} {' '.join(f'{value:.2f}' for value in row[1:])}\n" for row in rows]
    write_file(Path("results/Task1_ship.txt"), "".join(lines))


def with_shapely(thresholds):
    def table(file):
        return [line.split() for line in file.read_text().splitlines()]

    def corners(fields):
        return np.array(fields, float).reshape(4, 2)

    truths = {f.stem: [(corners(r[:8]), r[9] == "1") for r in table(f)] for f in Path("set/labelTxt").iterdir()}
    detections = [(r[0], float(r[1]), corners(r[2:])) for r in table(Path("results/Task1_ship.txt"))]
    return voc_ap(detections, truths, thresholds, eleven_points=True)


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def with_ours():
    return score_predictions(data="set", predictions="results", protocol="dota", plots=False).classes[0].ap


def main():
    write_case()
    with_ours()  # loads the compiled kernels
    before = [timed(with_ours) for _ in range(3)]
    expected, theirs = timed(lambda: with_shapely(THRESHOLDS))
    runs = before + [timed(with_ours) for _ in range(3)]
    ours = np.median([seconds for _, seconds in runs])
    print(f"From files to AP at ten thresholds: ours {ours:.2f} s, shapely {theirs:.1f} s, {theirs / ours:.0f}x")
    print(f"AP50 {expected[0]:.4f}; the largest difference is {np.abs(runs[0][0] - expected).max():.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
