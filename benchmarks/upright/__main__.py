"""Training from upright labels, scored on the true oriented val boxes.

python benchmarks/upright DATASETS yolo26n-obb.pt 'hrsc/upright/0' 'shelves/*/*' ...

A run is named set/labels/seed. The labels are upright, oriented, or mixed: upright but for every twentieth image.
Finished runs are kept. On hrsc, the model then orients the upright train labels, as `jcpb label` does.
"""

import json
import os
import shutil
import sys
from fnmatch import fnmatch
from itertools import product
from pathlib import Path

import numpy as np
import yaml
from shelves import write_shelves

from jcpb_yolo import YOLO
from jcpb_yolo.commands.label import label
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.formats import yolo

OUT = Path("runs/upright").absolute()
SCHEDULES = {
    "hrsc": {"imgsz": 256, "epochs": 10, "close_mosaic": 3},
    "vhr10": {"imgsz": 320, "epochs": 12, "close_mosaic": 3},
    "hit-uav": {"imgsz": 416, "epochs": 8, "close_mosaic": 2},
    "ssdd": {"imgsz": 256, "epochs": 8, "close_mosaic": 2},
    "shelves": {"imgsz": 256, "epochs": 15, "tile": 0},
}
ORIENTED_EVERY = {"upright": None, "mixed": 20, "oriented": 1}


def upright_text(sample):
    corners = sample.corners.clip(0, sample.size) / sample.size
    rows = np.column_stack([sample.classes, (corners.min(1) + corners.max(1)) / 2, np.ptp(corners, axis=1)])
    return "".join(f"{row[0]:.0f} {' '.join(f'{value:.6f}' for value in row[1:])}\n" for row in rows)


def write_copy(dataset, every, folder):
    shutil.rmtree(folder, ignore_errors=True)
    for split, samples in zip(("train", "val"), dataset.train_and_val(0), strict=True):
        (folder / split).mkdir(parents=True)
        for index, sample in enumerate(samples):
            os.symlink(sample.image, folder / split / sample.image.name)
            is_oriented = split == "val" or (every and index % every == 0)
            text = yolo.to_text(sample.corners, sample.classes, sample.size) if is_oriented else upright_text(sample)
            (folder / split / f"{sample.image.stem}.txt").write_text(text)
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "train", "val": "val", "names": dataset.names}))


def converted_iou(dataset, folder):
    shutil.rmtree(folder / "oriented", ignore_errors=True)
    label(str(folder / "weights/last.pt"), data=str(folder / "data"), out=str(folder / "oriented"))
    true = {sample.image.name: sample.boxes for sample in dataset.split("train")}
    samples = load_dataset(folder / "oriented").split("train")
    return float(np.concatenate([rotated_iou(own.boxes, true[own.image.name], aligned=True) for own in samples]).mean())


def finish(datasets, weights, name, kind, seed, folder):
    source = OUT / name / "source" if name == "shelves" else datasets / name
    if not source.exists():
        write_shelves(source)
    dataset = load_dataset(source)
    write_copy(dataset, ORIENTED_EVERY[kind], folder / "data")
    keys = {"seed": int(seed), "val": False, "plots": False, "save_dir": folder} | SCHEDULES[name]
    figures = YOLO().train(data=folder / "data", pretrained=weights, **keys).card.as_dict()
    scores = {key: round(100 * figures[key], 1) for key in ("AP50", "AP75", "mAP")}
    if (name, kind) == ("hrsc", "upright"):
        scores["IoU of the converted labels"] = round(converted_iou(dataset, folder), 3)
    (folder / "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    for run in map("/".join, product(SCHEDULES, ORIENTED_EVERY, "01")):
        if any(fnmatch(run, pattern) for pattern in sys.argv[3:]) and not (OUT / run / "scores.json").exists():
            finish(Path(sys.argv[1]).absolute(), sys.argv[2], *run.split("/"), OUT / run)
    for file in sorted(OUT.glob("*/*/*/scores.json")):
        print(file.parent.relative_to(OUT), file.read_text())
