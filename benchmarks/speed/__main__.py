"""Speed against stock Ultralytics at 640 px: the same weights, every core, and otherwise each side's defaults.

python benchmarks/speed WEIGHTS YOLO_DATASET VIDEO [JOB ...]

Each job runs in a new process, on the GPU if there is one. The sides take turns, and each one's best round counts.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3
PREDICTING = ("60-images", "195-images", "video", "array")
JOBS = (*PREDICTING, "host", "command", "first-command", "epoch", "loader")
GPU_JOBS = ("tuned-folder",)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def seconds(side, job, inputs, scratch):
    settings = {"YOLO_VERBOSE": "false", "YOLO_OFFLINE": "1", "XDG_CACHE_HOME": str(Path(scratch, "cache"))}
    if side != "ours":
        settings["OMP_NUM_THREADS"] = str(CORES)
    command = [sys.executable, Path(__file__).with_name("sides.py"), side, job.replace("-", "_"), *inputs]
    return float(subprocess.check_output(command, cwd=scratch, env=os.environ | settings).split()[-1])


def main(weights, data, video, *jobs):
    import torch

    on_gpu = torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(data, Path(scratch, "data"))  # stock writes caches beside the labels
        lines = (copy / "data.yaml").read_text().splitlines()
        (copy / "data.yaml").write_text("\n".join(line for line in lines if not line.startswith("path:")))
        inputs = os.path.abspath(weights), copy, os.path.abspath(video)
        for job in jobs or JOBS + GPU_JOBS * on_gpu:
            sides = ["ours", "stock", *["bare"] * (job in PREDICTING and not on_gpu)]
            rounds = [[seconds(side, job, inputs, scratch) for side in sides] for _ in range(ROUNDS)]
            ours, stock, *bare = map(min, zip(*rounds, strict=True))
            line = f"{job}: ours {ours:.3g} s, stock {stock:.3g} s, {stock / ours:.2f}x"
            print(line + "".join(f"; {ours / own:.2f}x the bare network's time" for own in bare), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
