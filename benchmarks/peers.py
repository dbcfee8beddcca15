"""Val and start-up against stock Ultralytics, and a crowded training step against a sparse one.

Usage: python benchmarks/peers.py val WEIGHTS DOTA_DATA IMGSZ TILE
       python benchmarks/peers.py crowd
       python benchmarks/peers.py startup OURS.onnx IMAGE EDGE_VENV/bin/jcpb
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from jobs import run_named

from jcpb_yolo import YOLO
from jcpb_yolo.runtime import CPU_THREADS

THRESHOLDS = {"iou": 0.3, "max_det": 3000}


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def compare(name, ours, stock, rounds=3):
    """Alternate the two after a warm-up, and print the medians."""
    times = [(ours(), stock()) for _ in range(rounds + 1)][1:]
    our_time, stock_time = map(statistics.median, zip(*times, strict=True))
    print(f"{name}: ours {our_time:.3f} s, stock {stock_time:.3f} s, {stock_time / our_time:.2f}x as fast", flush=True)


def stock_engine():
    import ultralytics

    import jcpb_yolo.compat  # noqa: F401 - keeps it from downloading a font

    ultralytics.utils.torch_utils.NUM_THREADS = CPU_THREADS  # it would leave a core idle
    return ultralytics


def val(weights, data, imgsz, tile):
    from jcpb_yolo.commands.split import split

    tiles = split(data, "tiles", int(tile), 0.2, to="yolo")
    tiles.write_text(tiles.read_text() + "val: images/train\n")
    options = {"data": tiles, "imgsz": int(imgsz), "conf": 0.01, "plots": False, "project": Path.cwd(), **THRESHOLDS}
    sides = (YOLO(weights), {"tile": int(tile)}), (stock_engine().YOLO(weights), {})
    runs = (lambda m=m, own=own: seconds(lambda: m.val(**options, **own)) for m, own in sides)
    compare(f"val on {tile} px tiles at {imgsz} px", *runs)


def crowd(objects=None):
    """A float32 step on four 1024 px images, one of them with `objects`; each case in a process of its own."""
    if objects is None:
        runs = (subprocess.check_output([sys.executable, __file__, "crowd", count]) for count in ("10", "5000"))
        (sparse_time, sparse_memory), (time_, memory) = (map(float, run.split()) for run in runs)
        print(f"a step with 5,000 objects: {time_:.1f} s, {time_ / sparse_time:.2f}x a sparse step's time; ", end="")
        print(f"{memory:.1f} GB, {memory / sparse_memory:.2f}x its peak memory")
        return
    import torch

    from jcpb_yolo.data.batches import collate
    from jcpb_yolo.data.objects import Example, Objects
    from jcpb_yolo.settings import TrainSettings, resolve

    torch.set_num_threads(CPU_THREADS)
    rng, examples = np.random.default_rng(0), []
    for count in (int(objects), 10, 10, 10):
        boxes = rng.uniform([0, 0, 12, 5, -1.5], [1024, 1024, 40, 12, 1.5], (count, 5))
        image = rng.integers(0, 255, (1024, 1024, 3), np.uint8)
        examples.append(Example(image, Objects(boxes, rng.integers(15, size=count), np.empty((0, 5))), ""))
    batch, model = collate(examples), YOLO("jcpb-n.yaml").model.to(memory_format=torch.channels_last)
    batch["img"], model.args = batch["img"] / 255, resolve(TrainSettings, {}, {})
    best = min(seconds(lambda: model(batch)[0].sum().backward()) for _ in range(3))
    print(best, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def startup(model, image, command):
    """`command` is the `jcpb` of an install without torch."""
    arguments = ["predict", f"model={model}", f"source={image}", f"project={Path.cwd()}", "save=True"]
    commands = ([command], [Path(sys.executable).with_name("yolo")])
    runs = (lambda c=c: seconds(lambda: subprocess.run([*c, *arguments], check=True)) for c in commands)
    compare("one image from ONNX, process start to exit", *runs, rounds=5)


if __name__ == "__main__":
    run_named(val, crowd, startup)
