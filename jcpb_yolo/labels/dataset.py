"""Reading a whole dataset. Labels are read afresh each time, and nothing is written beside them."""

import gc
import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jcpb_yolo.config import InputProfile, name_key
from jcpb_yolo.errors import InputError, bullet_list
from jcpb_yolo.labels.annotations import Annotation, Report, Sample
from jcpb_yolo.labels.binding import bind, discover_names
from jcpb_yolo.labels.description import SPLITS, Description, describe_data, read_class_list
from jcpb_yolo.labels.formats import UnknownFormat, dota, icdar, read_labels, yolo
from jcpb_yolo.labels.layout import ImageIndex, Layout, find_layout, is_among_labels
from jcpb_yolo.labels.splits import HELD_OUT_SHARE, hold_out, image_id
from jcpb_yolo.runtime import LOGGER

_UPRIGHT_SLOPE, _MANY_CLASSES, _FEWEST_TO_JUDGE = 1e-4, 20, 5
_PERCENT = 110  # boxes may run past the border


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

    def train_and_val(self, seed: int, held_out: Collection[str] = ()) -> tuple[list[Sample], list[Sample]]:
        """Without a val split, a labelled test split serves, or else images are held out: these, or a seeded fifth."""
        train = self.split("train")
        if "val" in self.splits:
            return train, self.split("val")
        if self.has("test"):
            LOGGER.info(f"{self.source} has no val split, so its test split serves as val.")
            return train, self.splits["test"]
        if len(train) == 1:
            LOGGER.warning(f"{self.source} has one image, so val scores the image that is trained on.")
            return train, train
        train, val = hold_out(train, seed, held_out)
        LOGGER.info(f"{self.source} has no val split: holding out {len(val)} of {len(self.splits['train'])} images.")
        return train, val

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
    before = deepcopy(report)
    annotations = _read_annotations(description, layout, report, among_icdar=False)
    formats = {annotation.format for annotation in annotations.values()}
    if icdar.NAME in formats and formats & {dota.NAME, yolo.NAME}:  # ICDAR files without a sign of it look like those
        report = before
        annotations = _read_annotations(description, layout, report, among_icdar=True)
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
        bare = [sample for sample in splits[split] if _is_unlabelled(sample, annotations.get(sample.image))]
        if len(bare) < len(splits[split]):
            splits[split] = _usable(splits[split], bare, split, description, report)
        elif not any(image in annotations for image in layout.splits[split]):
            unlabelled.add(split)
    if not annotations and not report.errors:
        report.errors.append(f"no label file matches any image, such as {layout.images[0]}")
    elif any(a.shapes for a in annotations.values()) and not report.errors and not _has_objects(splits):
        report.errors.append("no label lies on any image; are they in the same coordinate system?")
    elif not report.errors:
        _judge_boxes(splits, annotations, names, report)
    report.errors[:], report.warnings[:] = dict.fromkeys(report.errors), dict.fromkeys(report.warnings)
    return Dataset(description.source, description.root, names, splits, report, unlabelled)


def _is_unlabelled(sample: Sample, annotation: Annotation | None) -> bool:
    """A layer over several rasters says nothing of those that it doesn't reach."""
    return annotation is None or (annotation.is_shared and not len(sample.classes))


def _usable(
    samples: list[Sample], bare: list[Sample], split: str, description: Description, report: Report
) -> list[Sample]:
    """A split's `samples`, with or without the `bare` ones, which have no labels."""
    if description.unlabelled == "skip":
        skipped = {sample.image for sample in bare}
        return [sample for sample in samples if sample.image not in skipped]
    if description.unlabelled or not bare:
        return samples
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


def _judge_boxes(
    splits: dict[str, list[Sample]], annotations: dict[Path, Annotation], names: list[str], report: Report
) -> None:
    """Report what only the whole dataset shows: signs that its files were misread."""
    samples = [sample for own in splits.values() for sample in own if len(sample.classes)]
    if not samples:
        report.warnings.append("the dataset has no boxes at all: every label file is without objects")
        return
    corners = np.concatenate([sample.corners for sample in samples])
    edges = np.abs(corners - np.roll(corners, 1, axis=1))
    if (edges.min(-1) < _UPRIGHT_SLOPE * edges.max(-1)).all():
        report.warnings.append("every box is upright; if they were drawn turned, the export has lost their rotation")
    if len(names) > max(_MANY_CLASSES, len(corners) / 2):
        report.warnings.append(f"{len(corners)} boxes have {len(names)} classes; are those names or transcriptions?")
    in_pixels = [
        s for s in samples if (annotations[s.image].format, annotations[s.image].units) == (yolo.NAME, "pixels")
    ]
    are_large = len(corners) >= _FEWEST_TO_JUDGE and all(min(sample.size) > 2 * _PERCENT for sample in in_pixels)
    if in_pixels and are_large and all(sample.corners.max() <= _PERCENT for sample in in_pixels):
        report.errors.append(f"the YOLO rows, as of {in_pixels[0].image}, look like percent; give shares from 0 to 1")


def _has_objects(splits: dict[str, list[Sample]]) -> bool:
    return any(len(sample.classes) for samples in splits.values() for sample in samples)


def renumber_classes(
    samples: list[Sample], own: list[str], model_names: list[str], class_map: dict[str, str] | None = None
) -> list[Sample]:
    """`samples` with a model's class numbers. Classes pair up by name or `class_map`; by number only if unnamed."""
    index_of = {name_key(name): index for index, name in enumerate(model_names)}
    for name, model_name in (class_map or {}).items():
        if name_key(name) not in map(name_key, own) or name_key(model_name) not in index_of:
            raise InputError(f"class_map: '{name}: {model_name}' must pair one of {own} with one of {model_names}")
    renamed = {name_key(name): model_name for name, model_name in (class_map or {}).items()}
    mapping = np.array([index_of.get(name_key(renamed.get(name_key(name), name)), -1) for name in own], dtype=int)
    unknown = [name for name, index in zip(own, mapping, strict=True) if index < 0]
    if len(unknown) == len(own):
        if (_are_unnamed(own) and len(own) <= len(model_names)) or (
            _are_unnamed(model_names) and len(own) == len(model_names)
        ):
            return samples
        raise InputError(
            f"the dataset's classes {own} have nothing in common with the model's {model_names}; "
            f'pair them as class_map="{{{own[0]}: {model_names[0]}}}"'
        )
    if unknown:
        LOGGER.warning(f"Not scored, because the model has no such class (class_map= pairs them): {', '.join(unknown)}")
    return [sample.keep(mapping[sample.classes] >= 0, mapping[sample.classes]) for sample in samples]


def _are_unnamed(names: list[str]) -> bool:
    return names == [str(index) for index in range(len(names))]


def _read_annotations(
    description: Description, layout: Layout, report: Report, among_icdar: bool
) -> dict[Path, Annotation]:
    index, wanted = ImageIndex(layout.images), {image for images in layout.splits.values() for image in images}
    image_folders = {image.parent for image in layout.images}
    annotations: dict[Path, Annotation] = {}
    files: dict[Path, Path] = {}
    unknown: list[tuple[str, list[Path]]] = []
    for file in layout.label_files:
        namesakes = index.namesakes(file)
        if namesakes and wanted.isdisjoint(namesakes):
            continue
        if not namesakes and file.suffix.lower() == ".txt":
            if is_among_labels(file, image_folders):
                report.warnings.append(f"{file} has no image")
            continue
        try:
            found = read_labels(file, report, description.level, among_icdar)
        except UnknownFormat as error:
            unknown.append((str(error), namesakes))
            continue
        except (InputError, OSError) as error:
            is_plainly_labels = namesakes or is_among_labels(file, image_folders) or description.labels
            (report.errors if is_plainly_labels else report.warnings).append(str(error))
            continue
        for annotation in found:
            images = index.find(annotation.image_name, file) if annotation.image_name else namesakes
            if annotation.is_map_layer and not images:
                images, annotation.is_shared = index.rasters_under(file), True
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
    for message, namesakes in unknown:  # beside other labels, it may well be a camera's or a tool's own file
        if not annotations or (namesakes and annotations.keys().isdisjoint(namesakes)):
            report.errors.append(message)
        elif namesakes:
            report.warnings.append(message)
    return annotations
