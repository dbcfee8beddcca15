"""Reading a whole dataset. Labels are read afresh each time, and nothing is written beside them."""

import gc
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jcpb_yolo.config import name_key
from jcpb_yolo.errors import InputError, bullet_list
from jcpb_yolo.labels.annotations import Annotation, Report, Sample
from jcpb_yolo.labels.binding import bind, discover_names
from jcpb_yolo.labels.description import SPLITS, Description, describe_data, read_class_list
from jcpb_yolo.labels.formats import read_labels
from jcpb_yolo.labels.layout import ImageIndex, Layout, find_layout, is_among_labels
from jcpb_yolo.runtime import LOGGER

_HELD_OUT_SHARE = 0.2


@dataclass
class Dataset:
    source: Path
    root: Path
    names: list[str]
    splits: dict[str, list[Sample]]
    report: Report
    unlabelled: set[str]  # splits without any label file

    def split(self, name: str) -> list[Sample]:
        if name not in self.splits:
            raise InputError(f"{self.source} has no {name} split; it has {', '.join(self.splits)}")
        if name in self.unlabelled:
            raise InputError(
                f"{self.source}: no label file matches any {name} image, such as {self.splits[name][0].image}"
            )
        return self.splits[name]

    def has(self, name: str) -> bool:
        return name in self.splits and name not in self.unlabelled

    def fingerprint(self) -> str:
        """Tells the same training images again, wherever they have moved."""
        listing = [(sample.image.name, sample.size) for sample in self.splits.get("train", [])]
        return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]

    def train_and_val(self, seed: int) -> tuple[list[Sample], list[Sample]]:
        """Without a val split, a labelled test split serves, or else a seeded fifth of train is held out."""
        train = self.split("train")
        if "val" in self.splits:
            return train, self.split("val")
        if self.has("test"):
            LOGGER.info(f"{self.source} has no val split, so its test split serves as val.")
            return train, self.splits["test"]
        if len(train) == 1:
            LOGGER.warning(f"{self.source} has one image, so val scores the image that is trained on.")
            return train, train
        count = max(round(len(train) * _HELD_OUT_SHARE), 1)
        held_out = set(np.random.default_rng(seed).permutation(len(train))[:count].tolist())
        LOGGER.info(f"{self.source} has no val split: holding out {count} of {len(train)} images, by seed={seed}.")
        return [s for i, s in enumerate(train) if i not in held_out], [train[i] for i in sorted(held_out)]


def load_dataset(data: str | Path) -> Dataset:
    """The dataset that `data` names. Any label that can't be read stops the run; the message lists them all."""
    dataset = scan_dataset(data)
    errors, warnings = dataset.report.errors, dataset.report.warnings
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
def scan_dataset(data: str | Path) -> Dataset:
    """Everything that can be read of a dataset, with the rest in its report."""
    description, report = describe_data(data), Report()
    layout = find_layout(description, report)
    annotations = _read_annotations(description, layout, report)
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
        bare = [image for image in layout.splits[split] if image not in annotations]
        if len(bare) == len(layout.splits[split]):
            unlabelled.add(split)
        elif bare:
            report.warnings.append(f"{len(bare)} {split} images have no label file and count as background: {bare[0]}")
    if not annotations and not report.errors:
        report.errors.append(f"no label file matches any image, such as {layout.images[0]}")
    elif any(a.shapes for a in annotations.values()) and not report.errors and not _has_objects(splits):
        report.errors.append("no label lies on any image; are they in the same coordinate system?")
    report.errors[:], report.warnings[:] = dict.fromkeys(report.errors), dict.fromkeys(report.warnings)
    return Dataset(description.source, description.root, names, splits, report, unlabelled)


def _has_objects(splits: dict[str, list[Sample]]) -> bool:
    return any(len(sample.classes) for samples in splits.values() for sample in samples)


def renumber_classes(samples: list[Sample], own: list[str], model_names: list[str]) -> list[Sample]:
    """`samples` with a model's class numbers. Classes pair up by name; by position only if no name says otherwise."""
    index_of = {name_key(name): index for index, name in enumerate(model_names)}
    mapping = np.array([index_of.get(name_key(name), -1) for name in own], dtype=int)
    unknown = [name for name, index in zip(own, mapping, strict=True) if index < 0]
    unnamed = own == [str(index) for index in range(len(own))]
    in_order = all(index in {-1, position} for position, index in enumerate(mapping))
    if unknown and in_order and (len(own) == len(model_names) or (unnamed and len(own) < len(model_names))):
        if not unnamed:
            LOGGER.warning(f"The model has no class called {', '.join(unknown)}; pairing classes by their number.")
        return samples
    if unknown and len(unknown) == len(own):
        raise InputError(f"the dataset's classes {own} have nothing in common with the model's {model_names}")
    if unknown:
        LOGGER.warning(f"Not scored, because the model has no such class: {', '.join(unknown)}")
    return [sample.keep(mapping[sample.classes] >= 0, mapping[sample.classes]) for sample in samples]


def _read_annotations(description: Description, layout: Layout, report: Report) -> dict[Path, Annotation]:
    index, wanted = ImageIndex(layout.images), {image for images in layout.splits.values() for image in images}
    image_folders = {image.parent for image in layout.images}
    annotations: dict[Path, Annotation] = {}
    files: dict[Path, Path] = {}
    for file in layout.label_files:
        namesakes = index.namesakes(file)
        if namesakes and wanted.isdisjoint(namesakes):
            continue
        if not namesakes and file.suffix.lower() == ".txt":
            if is_among_labels(file, image_folders):
                report.warnings.append(f"{file} has no image")
            continue
        try:
            found = read_labels(file, report, description.level)
        except (InputError, OSError) as error:
            is_plainly_labels = namesakes or is_among_labels(file, image_folders) or description.labels
            (report.errors if is_plainly_labels else report.warnings).append(str(error))
            continue
        if found is None and namesakes:
            report.warnings.append(f"{file} is named like an image, but is in no known label format")
        for annotation in found or []:
            images = index.find(annotation.image_name, file) if annotation.image_name else namesakes
            if annotation.is_map_layer and not images:
                images = index.rasters_under(file)
            elif len(images) > 1:
                report.errors.append(f"{file} could label {images[0]} or {images[1]}; rename one of them")
                continue
            if not images:
                report.warnings.append(f"{file} has no image {annotation.image_name or ''}".rstrip())
            for image in images:
                if image in annotations:
                    report.errors.append(
                        f"{image} is labelled by both {files[image]} and {file}; "
                        "name the folder or file to use with 'labels:' in a dataset YAML"
                    )
                annotations[image], files[image] = annotation, file
    return annotations
