"""Exact IoU and NMS against Ultralytics' ProbIoU versions, on one thread, in one run.

Usage: python benchmarks/geometry_speed.py
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import resource
import statistics
import time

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
            function()
            seconds.append(time.perf_counter() - start)
    our_time, stock_time = (statistics.median(seconds[1:]) for seconds in times.values())
    print(f"{name:<48}{our_time * 1e3:9.2f} ms{stock_time * 1e3:9.1f} ms{stock_time / our_time:8.1f}x")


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
    print(f"{'':<48}{'exact':>12}{'Ultralytics':>12}{'ratio':>9}")
    for layout, side in (("scattered over 1024 px", 1024), ("all overlapping", 5)):
        a, b = (torch.from_numpy(scattered(2000, side, rng)) for _ in range(2))
        compare(
            f"IoU 2,000 x 2,000, {layout}", lambda a=a, b=b: rotated_iou(a, b), lambda a=a, b=b: batch_probiou(a, b)
        )
    for layout in (clustered, scattered):
        boxes, scores = torch.from_numpy(layout(5000, 1024, rng)), torch.from_numpy(rng.random(5000, np.float32))
        for iou in (0.3, 0.7):
            compare(
                f"NMS 5,000, {layout.__name__} over 1024 px, iou={iou}",
                lambda b=boxes, s=scores, t=iou: rotated_nms(b, s, t),
                lambda b=boxes, s=scores, t=iou: TorchNMS.fast_nms(b, s, t, iou_func=batch_probiou),
            )


if __name__ == "__main__":
    main()
