"""A training step with the default optimiser, as a multiple of one with SGD.

python benchmarks/optimiser.py WEIGHTS DATASET SIZE ...
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import sys
import tempfile
import time
from contextlib import suppress

import numpy as np

from jcpb_yolo import YOLO

WARM_UP, STEPS, ROUNDS = 3, 8, 2


class Done(Exception):
    pass


def step_seconds(weights, data, imgsz, optimizer):
    starts = []

    def note(trainer):
        starts.append(time.perf_counter())
        if len(starts) > WARM_UP + STEPS:
            raise Done

    model = YOLO()
    model.add_callback("on_train_batch_start", note)
    with suppress(Done), tempfile.TemporaryDirectory() as scratch:
        model.train(data=data, pretrained=weights, imgsz=imgsz, optimizer=optimizer, plots=False, project=scratch)
    return np.median(np.diff(starts)[WARM_UP:])


def main(weights, data, *sizes):
    for size in map(int, sizes):
        rounds = [[step_seconds(weights, data, size, name) for name in ("auto", "SGD")] for _ in range(ROUNDS)]
        default, plain = np.min(rounds, axis=0)
        print(f"{size} px: {default:.3f} s, against {plain:.3f} s with SGD: {default / plain:.2f}x", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
