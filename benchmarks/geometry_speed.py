"""Exact IoU and NMS against Ultralytics' ProbIoU versions, in one run: on the GPU, or on one thread.

Usage: python benchmarks/geometry_speed.py
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import resource
import statistics
import time
from functools import partial
from itertools import product

import numpy as np

from jcpb_yolo.geometry import rotated_iou, rotated_nms


def scattered(count, side, rng):
    """Boxes 10 to 100 px long, with aspect ratios of 1 to 6, spread over a square."""
    length = rng.uniform(10, 100, count)
    centres = rng.uniform(0, side, (count, 2))
    columns = [centres, length, length / rng.uniform(1, 6, count), rng.uniform(-np.pi / 2, np.pi / 2, count)]
    return np.column_stack(columns).astype(np.float32)


def clustered(count, side, rng):
    """What a detector emits: ten jittered candidates for each object."""
    boxes = np.repeat(scattered(count // 10, side, rng), 10, axis=0)
    return (boxes + rng.normal(0, [1.5, 1.5, 1, 0.3, 0.03], boxes.shape)).astype(np.float32)


def compare(name, ours, stock, rounds=7):
    """Alternate the two, so that a busy machine slows both alike, and print the medians."""
    times = {ours: [], stock: []}
    for _ in range(rounds + 1):
        for function, seconds in times.items():
            start = time.perf_counter()
            function().sum().item()  # waits for the device
            seconds.append(time.perf_counter() - start)
    our_time, stock_time = (statistics.median(seconds[1:]) for seconds in times.values())
    print(f"{name:<48}{our_time * 1e3:9.2f} ms{stock_time * 1e3:9.2f} ms{stock_time / our_time:8.1f}x")
    return stock_time / our_time


def nms_memory(rng):
    boxes, scores = scattered(100_000, 4096, rng), rng.random(100_000)
    rotated_nms(boxes[:10], scores[:10], 0.3)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    rotated_nms(boxes, scores, 0.3)
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"NMS on 100,000 boxes adds {added:.0f} MB to the peak\n")


def main():
    rng = np.random.default_rng(0)
    nms_memory(rng)  # first, before torch and the N x N matrices raise the peak

    import torch
    from ultralytics.utils.metrics import batch_probiou
    from ultralytics.utils.nms import TorchNMS

    torch.set_num_threads(1)
    device, ratios = "cuda" if torch.cuda.is_available() else "cpu", []
    print(f"{device:<48}{'exact':>12}{'Ultralytics':>12}{'ratio':>9}")
    for count in (300, 2000, 8000) if device == "cuda" else (2000,):
        for layout, side in (("scattered over 1024 px", 1024), ("all overlapping", 5)):
            pair = [torch.tensor(scattered(count, side, rng), device=device) for _ in range(2)]
            sides = partial(rotated_iou, *pair), partial(batch_probiou, *pair)
            ratios.append(compare(f"IoU {count:,} x {count:,}, {layout}", *sides))
    for count in (300, 5000, 20_000) if device == "cuda" else (5000,):
        for layout, iou in product((clustered, scattered), (0.3, 0.7)):
            boxes = torch.tensor(layout(count, 1024, rng), device=device)
            job = boxes, torch.tensor(rng.random(count, np.float32), device=device), iou
            sides = partial(rotated_nms, *job), partial(TorchNMS.fast_nms, *job, iou_func=batch_probiou)
            ratios.append(compare(f"NMS {count:,}, {layout.__name__} over 1024 px, iou={iou}", *sides))
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x")


if __name__ == "__main__":
    main()
