"""The datasets and schedules of the comparison, and copies of the data that both trainers can read."""

import shutil
from dataclasses import dataclass, replace

import cv2
import numpy as np
import yaml
from filelock import FileLock

from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.writing import DatasetWriter


@dataclass
class Task:
    name: str
    dataset: str
    schedule: dict
    seeds: tuple = (0, 1)
    images: int | None = None  # train on so many, drawn anew for each seed


SHORT = [
    Task("vhr10", "vhr10", {"imgsz": 320, "epochs": 12, "close_mosaic": 3}),
    Task("hrsc", "hrsc", {"imgsz": 256, "epochs": 10, "close_mosaic": 3}),
    Task("hit-uav", "hit-uav", {"imgsz": 416, "epochs": 8, "close_mosaic": 2}),
    Task("ssdd", "ssdd", {"imgsz": 256, "epochs": 8, "close_mosaic": 2}),
]
FEW = [Task("hrsc-40", "hrsc", {"imgsz": 320, "epochs": 15, "batch": 8}, seeds=(0, 1, 2), images=40)]
LONG = [
    Task("hrsc-long", "hrsc", {"imgsz": 256, "epochs": 60}, seeds=(0,)),
    Task("hit-uav-long", "hit-uav", {"imgsz": 416, "epochs": 60}, seeds=(0,)),
]


def prepared(task, seed, datasets, out):
    """The YAML of a YOLO-OBB copy of the task's data. Stock reads no other format, and writes caches beside it."""
    folder = out / "data" / (f"{task.name}-draw{seed}" if task.images else task.dataset)
    with FileLock(f"{folder}.lock"):
        if not (folder / "data.yaml").exists():
            shutil.rmtree(folder, ignore_errors=True)
            dataset = load_dataset(datasets / task.dataset)
            train, val = dataset.train_and_val(0)
            if task.images:
                drawn = np.random.default_rng(seed).permutation(len(train))[: task.images]
                train = [train[index] for index in sorted(drawn)]
            write_copy(replace(dataset, splits={"train": train, "val": val}), folder)
    return folder / "data.yaml"


def turned(data, quarters):
    """The YAML of a copy of `data`'s val split, with every image turned anticlockwise by so many quarter turns."""
    if not quarters:
        return data
    folder = data.parent.with_name(f"{data.parent.name.partition('-draw')[0]}-turned{quarters}")
    with FileLock(f"{folder}.lock"):
        if not (folder / "data.yaml").exists():
            shutil.rmtree(folder, ignore_errors=True)
            dataset = load_dataset(data)
            writer = DatasetWriter(dataset, "yolo", folder)
            pairs = zip(dataset.splits["val"], writer.image_paths("val"), strict=True)
            writer.write_labels("val", [write_turned(sample, quarters, path) for sample, path in pairs])
            description = {"train": "images/val", "val": "images/val", "names": dataset.names}
            (folder / "data.yaml").write_text(yaml.safe_dump(description))
    return folder / "data.yaml"


def write_turned(sample, quarters, path):
    image, corners = cv2.imread(str(sample.image)), sample.corners
    for _ in range(quarters):
        corners = np.stack([corners[..., 1], image.shape[1] - corners[..., 0]], -1)
        image = np.rot90(image)
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path.with_suffix(".png")), image)
    return replace(sample, image=path.with_suffix(".png"), size=image.shape[1::-1], corners=corners)


def write_copy(dataset, folder):
    writer = DatasetWriter(dataset, "yolo", folder)
    for split, samples in dataset.splits.items():
        copies = [replace(sample, image=path) for sample, path in zip(samples, writer.image_paths(split), strict=True)]
        for sample, copy in zip(samples, copies, strict=True):
            copy.image.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sample.image, copy.image)
        writer.write_labels(split, copies)
    writer.write_description()
