"""Reading a whole dataset. Labels are read afresh each time, and nothing is written beside them."""

import gc
import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jcpb_yolo.config import InputProfile
from jcpb_yolo.errors import InputError, bullet_list
from jcpb_yolo.labels.annotations import Annotation, Report, Sample
from jcpb_yolo.labels.binding import bind, discover_names
from jcpb_yolo.labels.class_fields import NO_CLASSES
from jcpb_yolo.labels.description import SPLITS, Description, describe_data, read_class_list
from jcpb_yolo.labels.ground import around_labels, in_blocks, within_areas
from jcpb_yolo.labels.kinds import with_kinds
from jcpb_yolo.labels.layout import find_layout
from jcpb_yolo.labels.plausibility import report_implausible
from jcpb_yolo.labels.reading import read_annotations
from jcpb_yolo.labels.splits import HELD_OUT_SHARE, hold_out, image_id
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import DatasetSettings

_FEW_SCENES = 4
_SMALLEST_SCENE, _LARGE_SCENE = 512, 1500  # px


@dataclass
class Dataset:
    source: Path
    root: Path
    names: list[str]
    splits: dict[str, list[Sample]]
    report: Report
    unlabelled: set[str]  # splits without any label file
    channels: int = 3  # as its YAML states

    def split(self, name: str) -> list[Sample]:
        if name not in self.splits:
            raise InputError(f"{self.source} has no {name} split; it has {', '.join(self.splits)}")
        if name in self.unlabelled:
            example = self.splits[name][0].image
            raise InputError(
                f"{self.source}: no label file matches any {name} image, or reaches one, such as {example}"
            )
        return self.splits[name]

    def has(self, name: str) -> bool:
        return name in self.splits and name not in self.unlabelled

    def fingerprint(self) -> str:
        """Tells the same training images again, wherever they have moved."""
        listing = [(sample.image.name, sample.size) for sample in self.splits.get("train", [])]
        return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]

    def train_and_val(self, seed: int, held_out: Collection[str] = ()) -> tuple[list[Sample], list[Sample]]:
        """Without a val split, a labelled test split serves, or else images are held out: these, or a seeded fifth."""
        train = self.split("train")
        if "val" in self.splits:
            return train, self.split("val")
        if self.has("test"):
            LOGGER.info(f"{self.source} has no val split, so its test split serves as val.")
            return train, self.splits["test"]
        if blocks := self.blocks():
            LOGGER.info(f"{self.source} has no val split: holding out blocks of the labelled ground.")
            return blocks
        if len(train) == 1:
            LOGGER.warning(f"{self.source} has one image and few labels, so val scores the image that is trained on.")
            return train, train
        train, val = hold_out(train, seed, held_out)
        LOGGER.info(f"{self.source} has no val split: holding out {len(val)} of {len(self.splits['train'])} images.")
        return train, val

    def blocks(self) -> tuple[list[Sample], list[Sample]] | None:
        """Train and val parts of the same scenes, where there are too few to hold out whole ones."""
        scenes = self.split("train")
        is_partly_labelled = any(sample.ground is not None for sample in scenes)
        if len(scenes) > (_FEW_SCENES if is_partly_labelled else 1):
            return None
        train, val = in_blocks(scenes)
        return (train, val) if val else None

    @property
    def needs_holding_out(self) -> bool:
        return "val" not in self.splits and not self.has("test")

    def held_out_by(self, profile: InputProfile) -> Collection[str]:
        """The ids of the images that a model was validated on. Version 0.1.0 stored only the seed that drew them."""
        if profile.held_out or profile.dataset != self.fingerprint():
            return profile.held_out
        train = self.splits["train"]
        count = max(round(len(train) * HELD_OUT_SHARE), 1)
        return [image_id(train[index]) for index in np.random.default_rng(profile.seed).permutation(len(train))[:count]]


def load_dataset(data: str | Path, settings: DatasetSettings | None = None) -> Dataset:
    """The dataset that `data` names. Any label that can't be read stops the run; the message lists them all."""
    try:
        dataset = scan_dataset(data, settings)
    except MemoryError:
        raise InputError(f"{data} has too many labels for this machine's memory") from None
    errors = dataset.report.errors
    warnings = dataset.report.warnings
    if errors:
        raise InputError(f"{dataset.source} has {len(errors)} problem(s):{bullet_list(errors + warnings[:3])}")
    if warnings:
        LOGGER.warning(f"{dataset.source}:{bullet_list(warnings, most=5)}")
    return dataset


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Labels are many small objects without cycles; scanning them again and again only slows the read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def scan_dataset(data: str | Path, settings: DatasetSettings | None = None) -> Dataset:
    """Everything that can be read of a dataset, with the rest in its report."""
    description = _described(data, settings)
    report = Report()
    for name in description.left_out:
        report.warnings.append(f"{description.source}: the subset '{name}' is left out; list it under train or val")
    layout = find_layout(description, report)
    annotations = read_annotations(description, layout, report)
    layout.splits = _stated_splits(layout.splits, annotations)
    names = description.names or (layout.class_list and read_class_list(layout.class_list))
    names = names or discover_names(annotations.values())
    splits: dict[str, list[Sample]] = {}
    unlabelled = set()
    for split in (split for split in SPLITS if layout.splits.get(split)):
        splits[split] = []
        for image in layout.splits[split]:
            try:
                splits[split].append(bind(image, annotations.get(image), names, report))
            except InputError as error:
                report.errors.append(str(error))
        if description.aoi:
            splits[split] = within_areas(splits[split], description.aoi)
            continue
        bare = [sample for sample in splits[split] if sample.image not in annotations]
        if len(bare) < len(splits[split]):
            splits[split] = _usable(splits[split], bare, split, description, annotations, report)
        else:
            unlabelled.add(split)
    if description.aoi and not (splits := {split: samples for split, samples in splits.items() if samples}):
        report.errors.append(f"aoi={description.aoi} lies on no image; are they in the same coordinate system?")
    if not (description.aoi or description.unlabelled == "background"):
        splits = _around_labels(splits, annotations, report)
    splits = with_kinds(splits, annotations, description.kind, report)
    if not annotations and not report.errors:
        report.errors.append(f"no label file matches any image, such as {layout.images[0]}")
    elif any(a.shapes for a in annotations.values()) and not report.errors and not _has_objects(splits):
        place = "inside aoi=" if description.aoi else "on any image"
        report.errors.append(f"no label lies {place}; are they in the same coordinate system?")
    elif not report.errors:
        report_implausible(splits, annotations, names, report)
    report.errors[:] = dict.fromkeys(report.errors)
    report.warnings[:] = dict.fromkeys(report.warnings)
    return Dataset(description.source, description.root, names, splits, report, unlabelled, description.channels)


def _described(data: str | Path, settings: DatasetSettings | None) -> Description:
    description = describe_data(data)
    if settings is None:
        return description
    aoi = Path(os.path.abspath(settings.aoi)) if settings.aoi else description.aoi
    field = settings.class_field or description.class_field or (NO_CLASSES if settings.single_cls else None)
    return replace(description, kind=settings.labels or description.kind, aoi=aoi, class_field=field)


def _stated_splits(splits: dict[str, list[Path]], annotations: dict[Path, Annotation]) -> dict[str, list[Path]]:
    """With each image in the split that its label file names, if it names one."""
    stated: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for split, images in splits.items():
        for image in images:
            named = annotations[image].split if image in annotations else ""
            stated[named if named in SPLITS else split].append(image)
    return stated


def _around_labels(
    splits: dict[str, list[Sample]], annotations: dict[Path, Annotation], report: Report
) -> dict[str, list[Sample]]:
    """A scene may be labelled in one corner only. Many images of a size to label whole are taken as they are."""

    def is_scene(sample: Sample) -> bool:
        if sample.image not in annotations or not annotations[sample.image].is_map_layer:
            return len(annotations) == 1 and max(sample.size) > _LARGE_SCENE
        return max(sample.size) > (_SMALLEST_SCENE if len(annotations) <= _FEW_SCENES else _LARGE_SCENE)

    result = {split: [around_labels(s) if is_scene(s) else s for s in samples] for split, samples in splits.items()}
    for sample in (sample for samples in result.values() for sample in samples):
        if sample.ground is not None:
            report.warnings.append(
                f"{sample.image} has labels in a small part only, so just the ground among them is used: "
                f"{sample.ground.area / np.prod(sample.size):.1%} of it. Give the labelled ground as aoi=, or write "
                "'unlabelled: background' in the dataset's YAML if the rest truly holds no objects"
            )
    return result


def _usable(
    samples: list[Sample],
    bare: list[Sample],
    split: str,
    description: Description,
    annotations: dict[Path, Annotation],
    report: Report,
) -> list[Sample]:
    """A split's `samples`, with or without the `bare` ones, which have no labels."""
    if description.unlabelled == "background" or not bare:
        return samples
    labelled = [sample for sample in samples if sample.image in annotations]
    if description.unlabelled == "skip":
        return labelled
    # A file that lists its images lists the empty ones too, and a map layer says nothing of other ground.
    if all(annotations[own.image].image_name or annotations[own.image].is_map_layer for own in labelled):
        report.warnings.append(
            f"{len(bare)} {split} images have no labels and are left out, such as {bare[0].image}. "
            "If they truly hold no objects, write 'unlabelled: background' in the dataset's YAML"
        )
        return labelled
    if 2 * len(bare) > len(samples):
        report.errors.append(
            f"{len(bare)} of {len(samples)} {split} images have no labels, such as {bare[0].image}. In the dataset's "
            "YAML, or a new data.yaml in its folder, write 'unlabelled: skip' to leave them out, or "
            "'unlabelled: background' if they truly hold no objects"
        )
    else:
        report.warnings.append(
            f"{len(bare)} {split} images have no label file and count as background: {bare[0].image}"
        )
    return samples


def _has_objects(splits: dict[str, list[Sample]]) -> bool:
    return any(len(sample.classes) for samples in splits.values() for sample in samples)
