"""Fine-tuning from the DOTA weights, against real stock `yolo train` at its defaults.

python benchmarks/fine_tuning DATASETS yolo26n-obb.pt [--only 'hrsc/*/seed0' ...]

DATASETS holds the folders vhr10, hrsc, hit-uav and ssdd. Finished runs are kept, and several processes share the work.
"""

import argparse
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from sets import FEW, LONG, SHORT

from runs import SIDES, Run

# Each row's side, and how its figure is read from a run's scores.
ROWS = {
    "Stock": ("stock", lambda scores: scores["mAP"]),
    "Stock's weights, with our NMS and merging": ("stock", lambda scores: scores["merged"]),
    "Stock with `nbs=16`": ("stock-nbs16", lambda scores: scores["mAP"]),
    "Stock's head, with our recipe and merging": ("stock-head", lambda scores: scores["mAP"]),
    "**jcpb**": ("jcpb", lambda scores: scores["mAP"]),
    "Stock, in four orientations": ("stock", lambda scores: np.mean(scores["turns"])),
    "**jcpb**, in four orientations": ("jcpb", lambda scores: np.mean(scores["turns"])),
    "Stock, AP50": ("stock", lambda scores: scores["AP50"]),
    "**jcpb**, AP50": ("jcpb", lambda scores: scores["AP50"]),
    "Stock, AP75": ("stock", lambda scores: scores["AP75"]),
    "**jcpb**, AP75": ("jcpb", lambda scores: scores["AP75"]),
}


def cell(values):
    if not values:
        return ""
    return f"{np.mean(values):.1f}" + (f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else "")


def table(runs):
    """Mean ± standard deviation over the finished seeds."""
    lines = [["", *(task.name for task in SHORT), "Mean", *(task.name for task in FEW + LONG)]]
    lines.append(["---"] * len(lines[0]))
    for title, (side, figure) in ROWS.items():
        scored = [run for run in runs if run.side == side and run.scores()]
        values = [[figure(run.scores()) for run in scored if run.task is task] for task in SHORT + FEW + LONG]
        short, others = values[: len(SHORT)], values[len(SHORT) :]
        mean = f"{np.mean([np.mean(seeds) for seeds in short]):.1f}" if all(short) else ""
        lines.append([title, *map(cell, short), mean, *map(cell, others)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--out", type=Path, default="runs/fine-tuning")
    parser.add_argument("--only", nargs="*", default=["*"], help="patterns of task/side/seedN to run")
    args = parser.parse_args()
    out = args.out.resolve()
    plan = [(task, side, seed) for task in SHORT + FEW + LONG for side in SIDES for seed in task.seeds]
    runs = [Run(task, side, seed, out) for task, side, seed in plan if task not in LONG or side in {"jcpb", "stock"}]
    for run in (run for pattern in args.only for run in runs if fnmatch(run.name, pattern)):
        with suppress(Timeout), FileLock(f"{run.folder}.lock", timeout=0):
            if not run.scores():
                run.finish(args.datasets, args.weights.resolve())
    print(table(runs))


if __name__ == "__main__":
    main()
