"""Predict, val and training speed against stock Ultralytics: the same size, threads and thresholds, in one run.

Usage: python benchmarks/peers.py predict OURS.pt STOCK.pt FOLDER IMGSZ
       python benchmarks/peers.py val OURS.pt STOCK.pt DOTA_DATA IMGSZ TILE
       python benchmarks/peers.py train YOLO_DATA_YAML IMGSZ
       python benchmarks/peers.py crowd
       python benchmarks/peers.py video OURS.pt VIDEO IMGSZ
       python benchmarks/peers.py startup OURS.onnx IMAGE EDGE_VENV/bin/jcpb

STOCK.pt comes from `jcpb train model=yolo26n-obb.yaml`; it is rewritten here as a stock checkpoint.
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import cv2
import numpy as np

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

    import jcpb_yolo.engine  # noqa: F401 - keeps it from downloading a font

    ultralytics.utils.torch_utils.NUM_THREADS = CPU_THREADS  # it would leave a core idle
    return ultralytics


def as_stock(weights):
    import torch

    source = YOLO(weights).model
    model = stock_engine().nn.tasks.OBBModel("yolo26n-obb.yaml", nc=len(source.names), verbose=False)
    model.load_state_dict(source.state_dict())
    model.names = source.names
    torch.save({"model": model, "train_args": {"task": "obb"}}, "stock.pt")
    return stock_engine().YOLO("stock.pt")


def predict(ours, stock, folder, imgsz):
    models = YOLO(shutil.copy(ours, "ours.pt")), as_stock(stock)
    options = {"imgsz": int(imgsz), "conf": 0.25, "save": True, "save_txt": True, "stream": True, **THRESHOLDS}
    options |= {"project": Path.cwd(), "exist_ok": True, "verbose": False}
    for kind in ("PyTorch", "ONNX"):
        if kind == "ONNX":
            files = [model.export(format="onnx", imgsz=int(imgsz)) for model in models]
            models = YOLO(files[0]), stock_engine().YOLO(files[1])
        runs = (lambda m=m: seconds(lambda: deque(m.predict(folder, **options), maxlen=0)) for m in models)
        compare(f"predict a folder at {imgsz} px, {kind}", *runs)


def val(ours, stock, data, imgsz, tile):
    from jcpb_yolo.tools.split import split

    tiles = split(data, "tiles", int(tile), 0.2, to="yolo")
    tiles.write_text(tiles.read_text() + "val: images/train\n")
    options = {"data": tiles, "imgsz": int(imgsz), "conf": 0.01, "plots": False, "project": Path.cwd(), **THRESHOLDS}
    sides = (YOLO(ours), {"tile": int(tile)}), (as_stock(stock), {})
    runs = (lambda m=m, own=own: seconds(lambda: m.val(**options, **own)) for m, own in sides)
    compare(f"val on {tile} px tiles at {imgsz} px", *runs)


def train(data, imgsz):
    """Whole steps, from loading to the optimiser, each side with its own loader. The first epoch is the warm-up."""
    data = shutil.copytree(Path(data).parent, "data") + f"/{Path(data).name}"  # stock writes caches beside the labels
    options = {"data": data, "imgsz": int(imgsz), "epochs": 2, "fraction": 128, "val": False, "plots": False}
    options |= {"optimizer": "AdamW", "nbs": 16, "close_mosaic": 0, "degrees": 180, "project": Path.cwd()}

    class Done(Exception):
        pass

    def step_time(model, **more):
        ends = []

        def note(trainer):
            ends.append(time.perf_counter())
            if len(ends) == 2 * len(trainer.train_loader):
                raise Done

        model.add_callback("on_train_batch_end", note)
        try:
            model.train(**options, **more)
        except Done:
            return statistics.median(np.diff(ends[len(ends) // 2 :]))

    stock = step_time(stock_engine().YOLO("yolo26n-obb.yaml"))
    for amp in (False, True):
        ours = step_time(YOLO("jcpb-n.yaml"), amp=amp)
        print(f"training step at {imgsz} px, amp={amp}: ours {ours:.2f} s, stock {stock:.2f} s, {stock / ours:.2f}x")


def crowd(objects=None):
    """A float32 step on four 1024 px images, one of them with `objects`; each case in a process of its own."""
    if objects is None:
        runs = (subprocess.check_output([sys.executable, __file__, "crowd", count]) for count in ("10", "5000"))
        (sparse_time, sparse_memory), (time_, memory) = (map(float, run.split()) for run in runs)
        print(f"a step with 5,000 objects: {time_:.1f} s, {time_ / sparse_time:.2f}x a sparse step's time; ", end="")
        print(f"{memory:.1f} GB, {memory / sparse_memory:.2f}x its peak memory")
        return
    import torch
    from jcpb_yolo.engine.options import resolve, use_all_threads

    from jcpb_yolo.data.augment import Example, Objects
    from jcpb_yolo.data.batches import collate

    use_all_threads()
    rng, examples = np.random.default_rng(0), []
    for count in (int(objects), 10, 10, 10):
        boxes = rng.uniform([0, 0, 12, 5, -1.5], [1024, 1024, 40, 12, 1.5], (count, 5))
        image = rng.integers(0, 255, (1024, 1024, 3), np.uint8)
        examples.append(Example(image, Objects(boxes, rng.integers(15, size=count), np.empty((0, 5))), ""))
    batch, model = collate(examples), YOLO("jcpb-n.yaml").model.to(memory_format=torch.channels_last)
    batch["img"], model.args = batch["img"] / 255, resolve("train", {}, {}).namespace()
    best = min(seconds(lambda: model(batch)[0].sum().backward()) for _ in range(3))
    print(best, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def video(ours, file, imgsz):
    """The share of the wall time that the network's own thread spends outside the forward pass."""
    model, options = YOLO(ours), {"imgsz": int(imgsz), "tile": 0, "stream": True, "save_csv": True}
    deque(model.predict(cv2.VideoCapture(file).read()[1], **options), maxlen=0)
    network, marks = model.predictor.model.module, []
    network.register_forward_pre_hook(lambda *_: marks.append(time.perf_counter()))
    network.register_forward_hook(lambda *_: marks.append(time.perf_counter()))
    for save in (False, True):
        marks.clear()
        wall = seconds(lambda save=save: deque(model.predict(file, save=save, **options), maxlen=0))
        forward = sum(marks[1::2]) - sum(marks[::2])
        print(f"video at {imgsz} px, save={save}: {wall:.1f} s, {1 - forward / wall:.0%} outside the forward pass")


def startup(model, image, command):
    """`command` is the `jcpb` of an install without torch."""
    arguments = ["predict", f"model={model}", f"source={image}", f"project={Path.cwd()}", "save=True"]
    commands = ([command], [Path(sys.executable).with_name("yolo")])
    runs = (lambda c=c: seconds(lambda: subprocess.run([*c, *arguments], check=True)) for c in commands)
    compare("one image from ONNX, process start to exit", *runs, rounds=5)


if __name__ == "__main__":
    job, *values = sys.argv[1:]
    values = [os.path.abspath(value) if os.path.exists(value) else value for value in values]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        {f.__name__: f for f in (predict, val, train, crowd, video, startup)}[job](*values)
