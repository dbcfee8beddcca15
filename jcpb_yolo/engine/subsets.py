"""The part of a dataset that a run's arguments select."""

from typing import Any

import numpy as np

from jcpb_yolo.data.dataset import Dataset, load_dataset
from jcpb_yolo.data.description import SPLITS
from jcpb_yolo.data.labels import Sample
from jcpb_yolo.errors import InputError


def dataset_of(args: dict[str, Any]) -> Dataset:
    if not isinstance(args["data"], str):
        raise InputError(f"{args['mode']} needs data=: one dataset folder or YAML")
    if args["split"] not in SPLITS:
        raise InputError(f"split={args['split']}: expected {', '.join(SPLITS)}")
    return load_dataset(args["data"])


def select(samples: list[Sample], split: str, args: dict[str, Any]) -> list[Sample]:
    """Apply `fraction=`, `classes=` and `single_cls=`."""
    fraction = args["fraction"]
    shares = dict(zip(SPLITS, fraction, strict=False)) if isinstance(fraction, list) else {"train": fraction}
    share = shares.get(split, 1.0)
    samples = samples[: share if isinstance(share, int) else max(round(len(samples) * share), 1)]
    if args["classes"] is not None:
        samples = [sample.keep(np.isin(sample.classes, args["classes"])) for sample in samples]
    if args["single_cls"]:
        samples = [sample.keep(sample.classes >= 0, np.zeros_like(sample.classes)) for sample in samples]
    return samples
