"""`jcpb convert`: a copy of a dataset in another format."""

from dataclasses import replace
from pathlib import Path

from jcpb_yolo.errors import InputError, bullet_list
from jcpb_yolo.imagery.opening import copy_image
from jcpb_yolo.labels.dataset import load_dataset, scan_dataset
from jcpb_yolo.labels.writing import DatasetWriter
from jcpb_yolo.runtime import LOGGER


def convert(data: str, to: str, out: str) -> Path:
    """Write `data` into the new folder `out` as yolo, dota or coco, with its images, and return its YAML."""
    dataset = load_dataset(data)
    writer = DatasetWriter(dataset, to, out)
    for split, samples in dataset.splits.items():
        moved = [replace(s, image=path) for s, path in zip(samples, writer.image_paths(split), strict=True)]
        for sample, copy in zip(samples, moved, strict=True):
            copy_image(sample.image, copy.image)
        writer.write_labels(split, moved)
    description = writer.write_description()

    written = scan_dataset(description)
    before, after = (sum(len(s.classes) for own in d.splits.values() for s in own) for d in (dataset, written))
    if after != before:
        raise InputError(f"only {after} of {before} boxes read back from {out}:{bullet_list(written.report.errors)}")
    LOGGER.info(f"Wrote {after} boxes and read them back: data={description}")
    return description
