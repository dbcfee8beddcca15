"""The part of a dataset that a run's arguments select."""

from typing import NamedTuple

import numpy as np

from jcpb_yolo.config import InputProfile
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.opening import image_bands
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.classes import renumber_classes
from jcpb_yolo.labels.dataset import Dataset, load_dataset
from jcpb_yolo.labels.description import SPLITS
from jcpb_yolo.labels.ground import in_blocks
from jcpb_yolo.labels.splits import held_out_before, hold_out
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import DatasetSettings, ValSettings

HELD_OUT = "held-out"  # as a split: part of train, on which to choose settings without a look at val


class Scored(NamedTuple):
    samples: list[Sample]
    names: list[str]
    remark: str  # what a reader of the scores must know


def dataset_of(settings: DatasetSettings) -> Dataset:
    if settings.data is None:
        raise InputError(f"{settings.mode} needs data=: one dataset folder or YAML")
    if settings.split not in {*SPLITS, HELD_OUT}:
        raise InputError(f"split={settings.split}: expected {', '.join(SPLITS)} or {HELD_OUT}")
    return load_dataset(settings.data, settings)


def for_choosing(train: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """What is left to train on, and the split `HELD_OUT`. It is the same whatever a run's seed."""
    if len(train) == 1 and (blocks := in_blocks(train))[1]:
        return blocks
    if len(train) < 2:
        raise InputError(f"split={HELD_OUT} needs at least two train images")
    return hold_out(train, seed=0)


def bands_to_learn(settings: ValSettings, dataset: Dataset) -> tuple[int, ...] | None:
    """Those that `bands=` or the dataset's `channels:` asks for, if either does."""
    if isinstance(settings.bands, list):
        return tuple(settings.bands)
    samples = [sample for own in dataset.splits.values() for sample in own[:1]]
    if not samples or (settings.bands is None and dataset.channels in {1, 3}):
        return None
    bands = image_bands(samples[0].image).every
    if settings.bands is None and len(bands) != dataset.channels:
        raise InputError(
            f"{dataset.source}: channels is {dataset.channels}, but {samples[0].image} has {len(bands)} bands"
        )
    return bands


def scored_samples(
    settings: ValSettings, model_names: list[str] | None = None, profile: InputProfile | None = None
) -> Scored:
    """The samples that val scores, and their class names: the model's, if there is one.

    A dataset without splits is scored whole, unless the model was trained on it: then only the part held out.
    """
    dataset = dataset_of(settings)
    split = settings.split
    profile = profile or InputProfile()
    remark = ""
    if split == HELD_OUT:
        train, _ = dataset.train_and_val(profile.seed, dataset.held_out_by(profile))
        _, samples = for_choosing(train)
    elif split != "val" or "val" in dataset.splits:
        samples = dataset.split(split)
    elif dataset.has("test") and "train" not in dataset.splits:
        samples = dataset.split("test")
    elif dataset.has("test"):
        samples = dataset.train_and_val(profile.seed)[1]
    elif (blocks := dataset.blocks()) and (samples := held_out_before(blocks[1], profile.held_out)):
        LOGGER.info(f"{dataset.source} has no val split: scoring the blocks that training held out.")
    elif len(dataset.split("train")) > 1 and (
        samples := held_out_before(dataset.split("train"), dataset.held_out_by(profile))
    ):
        LOGGER.info(f"{dataset.source} has no val split: scoring the {len(samples)} images that training held out.")
    else:
        LOGGER.info(f"{dataset.source} has no val split, so all of it is scored.")
        samples = dataset.split("train")
        remark = "The dataset has no val split, so all of it is scored. A model that learned from it scores too well."
    if model_names and not settings.single_cls:
        samples = renumber_classes(samples, dataset.names, model_names, settings.class_map)
    return Scored(select(samples, split, settings), model_names or dataset.names, remark)


def select(samples: list[Sample], split: str, settings: DatasetSettings) -> list[Sample]:
    """Apply `fraction=`, `classes=` and `single_cls=`."""
    fraction = settings.fraction
    shares = dict(zip(SPLITS, fraction, strict=False)) if isinstance(fraction, list) else {"train": fraction}
    share = shares.get(split, 1.0)
    samples = samples[: share if isinstance(share, int) else max(round(len(samples) * share), 1)]
    if settings.classes is not None:
        samples = [sample.keep(np.isin(sample.classes, settings.classes)) for sample in samples]
    if settings.single_cls:
        samples = [sample.keep(sample.classes >= 0, np.zeros_like(sample.classes)) for sample in samples]
    return samples
