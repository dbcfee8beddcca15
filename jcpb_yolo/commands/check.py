"""`jcpb check`: what is in a dataset, and everything that is wrong with it."""

from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.data.ground import hide_unlabelled
from jcpb_yolo.errors import InputError, bullet_list
from jcpb_yolo.files import claim_folder, replacing, write_file
from jcpb_yolo.geometry import polygon_area, polygon_overlaps
from jcpb_yolo.imagery.channels import grey_of
from jcpb_yolo.imagery.drawing import colour, draw_boxes
from jcpb_yolo.imagery.duplicates import THUMBNAIL_SIDE, find_duplicates
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.overlap import Overlaps
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.imagery.windows import scaled_size
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.dataset import Dataset, scan_dataset
from jcpb_yolo.labels.neighbours import find_neighbours
from jcpb_yolo.labels.splits import leaks
from jcpb_yolo.labels.subsets import bands_to_learn
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import ValSettings, check_keys, resolve
from jcpb_yolo.settings.modes import KNOWN_KEYS

_DRAWN_PER_SPLIT, _DRAWN_SIDE = 12, 2048
_LISTED_LEAKS = 3
_SAME_BOX_IOU = 0.95


def check(
    data: str,
    project: str = "runs/obb",
    name: str = "check",
    exist_ok: bool = False,
    bands: list[int] | str | None = None,
    model: str | None = None,
    labels: str | None = None,
    aoi: str | None = None,
    class_field: str | None = None,
    **keys: object,
) -> Dataset:
    """Print counts and problems, and write plots and drawn labels. Raises if a problem would stop a run.

    With a `model`, also list the labels that it disagrees with; `keys` are then predict's.
    """
    check_keys(keys, KNOWN_KEYS if model else ("data", "project", "name", "exist_ok", "bands", "model", "labels"))
    settings = resolve(ValSettings, {}, {"bands": bands, "labels": labels, "aoi": aoi, "class_field": class_field})
    dataset = scan_dataset(data, settings)
    scaling = PixelMapping(bands_to_learn(settings, dataset))
    report = dataset.report
    readable = _check_pixels(dataset, scaling)
    for sample in _distinct(dataset):
        report.warnings += _repeated_boxes(sample)
    report.warnings += _leaks(dataset)
    counts = _counts(dataset)
    unused = [name for name, total in zip(dataset.names, np.sum([*counts.values()], 0), strict=True) if not total]
    report.warnings += [f"no object has the class {', '.join(unused)}"] if unused else []

    folder = claim_folder(Path(project, name), exist_ok)
    _plot(dataset, counts, folder / "statistics.png")
    for split, samples in dataset.splits.items():
        usable = [sample for sample in samples if sample.image in readable]
        labelled = [sample for sample in usable if len(sample.classes)] or usable
        for i in np.unique(np.linspace(0, len(labelled) - 1, min(_DRAWN_PER_SPLIT, len(labelled))).astype(int)):
            file = folder / "labels" / split / f"{labelled[i].image.stem}.jpg"
            write_image(file, _drawn(labelled[i], dataset.names, scaling))
    problems = [f"error: {line}" for line in report.errors] + [f"warning: {line}" for line in report.warnings]
    write_file(folder / "problems.txt", "".join(f"{line}\n" for line in problems))

    LOGGER.info(_table(dataset, counts))
    LOGGER.info(f"\n{len(report.errors)} errors, {len(report.warnings)} warnings{bullet_list(problems, most=200)}")
    LOGGER.info(f"Plots, drawn labels and problems.txt are in {folder}")
    if report.errors:
        raise InputError(f"{dataset.source} has {len(report.errors)} error(s), listed above")
    if model:
        from jcpb_yolo.commands.audit import audit

        by_image = {
            sample.image: sample for split in filter(dataset.has, dataset.splits) for sample in dataset.splits[split]
        }
        audit(model, list(by_image.values()), dataset.names, folder, keys | {"bands": bands})
    return dataset


def _distinct(dataset: Dataset) -> list[Sample]:
    return list({sample.image: sample for samples in dataset.splits.values() for sample in samples}.values())


def _check_pixels(dataset: Dataset, scaling: PixelMapping) -> set[Path]:
    """Decode every image, and report those that are damaged or repeated. Returns the readable ones."""
    thumbnails = {}
    report = dataset.report
    for sample in tqdm(_distinct(dataset), desc="Reading images", leave=False, disable=None):
        try:
            with open_scene(sample.image, scaling) as scene:
                grey = grey_of(scene.read(size=_fitted(sample, _DRAWN_SIDE)))
            thumbnails[sample.image] = cv2.resize(grey, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        except InputError as error:
            report.errors.append(str(error))
    splits_of: dict[Path, list[str]] = {}
    for split, samples in dataset.splits.items():
        for sample in samples:
            splits_of.setdefault(sample.image, []).append(split)
    report.warnings += [f"{image} is in both {' and '.join(own)}" for image, own in splits_of.items() if len(own) > 1]
    for first, second in find_duplicates(thumbnails):
        a, b = splits_of[first][0], splits_of[second][0]
        leak = "" if a == b else ", which inflates the scores"
        report.warnings.append(f"{first} ({a}) and {second} ({b}) are the same picture{leak}")
    return set(thumbnails)


def _leaks(dataset: Dataset) -> list[str]:
    found = []
    overlaps = Overlaps()
    for split in (split for split in ("val", "test") if dataset.has(split)):
        train = dataset.splits.get("train", [])
        neighbours = find_neighbours(train + dataset.splits[split])
        pairs = {a.image: b.image for a, b in leaks(train, dataset.splits[split], overlaps, neighbours)}
        examples = ", ".join(f"{first} with {second}" for first, second in list(pairs.items())[:_LISTED_LEAKS])
        if pairs:
            found.append(f"{len(pairs)} train images share ground with {split}, which inflates the scores: {examples}")
    return found


def _repeated_boxes(sample: Sample) -> list[str]:
    i, j, shared = polygon_overlaps(sample.corners, sample.corners)
    areas = polygon_area(sample.corners)
    same = (i < j) & (shared > _SAME_BOX_IOU * (areas[i] + areas[j] - shared))
    return [
        f"{sample.image}: objects {a + 1} and {b + 1} are the same box" for a, b in zip(i[same], j[same], strict=True)
    ]


def _counts(dataset: Dataset) -> dict[str, np.ndarray]:
    return {
        split: np.bincount([c for sample in samples for c in sample.classes.tolist()], minlength=len(dataset.names))
        for split, samples in dataset.splits.items()
    }


def _table(dataset: Dataset, counts: dict[str, np.ndarray]) -> str:
    splits = dataset.splits.values()
    rows: list[tuple[str, list[object]]] = [
        ("", list(dataset.splits)),
        ("images", [len(samples) for samples in splits]),
        ("without objects", [sum(not len(sample.classes) for sample in samples) for samples in splits]),
        ("boxes", [own.sum() for own in counts.values()]),
        ("upright", [sum(np.count_nonzero(sample.slack) for sample in samples) for samples in splits]),
        ("difficult", [sum(np.count_nonzero(sample.difficult) for sample in samples) for samples in splits]),
        *((f"  {index} {name}", [own[index] for own in counts.values()]) for index, name in enumerate(dataset.names)),
    ]
    width = max(len(title) for title, _ in rows)
    return "\n".join(f"{title:<{width}}" + "".join(f"{value:>9}" for value in values) for title, values in rows)


def _fitted(sample: Sample, side: int) -> tuple[int, int]:
    return scaled_size(sample.size, min(side / max(sample.size), 1))


def _drawn(sample: Sample, names: list[str], scaling: PixelMapping) -> np.ndarray:
    size = _fitted(sample, _DRAWN_SIDE)
    classes = sample.classes.tolist()
    with open_scene(sample.image, scaling) as scene:
        image = scene.picture(size=size).copy()
    if sample.ground is not None:
        shown = image.copy()
        hide_unlabelled(shown, sample.ground, np.diag([*np.divide(size, sample.size), 0])[:2])
        image = cv2.addWeighted(image, 0.3, shown, 0.7, 0)
    labels = [names[c] + (" (difficult)" if flag else "") for c, flag in zip(classes, sample.difficult, strict=True)]
    return draw_boxes(image, sample.corners * size / sample.size, [colour(c) for c in classes], labels)


def _plot(dataset: Dataset, counts: dict[str, np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter, ScalarFormatter

    boxes = {
        split: np.concatenate([np.empty((0, 5)), *(s.boxes for s in own)]) for split, own in dataset.splits.items()
    }
    boxes = {split: own[own[:, 3] > 0] for split, own in boxes.items()}
    if not any(map(len, boxes.values())):
        return
    figure = Figure(figsize=(11, 8), layout="constrained")
    (by_class, by_size), (by_ratio, by_angle) = figure.subplots(2, 2)
    left = np.zeros(len(dataset.names))
    for split, own in counts.items():
        by_class.barh(range(len(own)), own, left=left, label=split)
        left += own
    by_class.set_yticks(range(len(left)), dataset.names, parse_math=False)
    by_class.set(title="Objects per class", ylim=(len(left) - 0.4, -0.6))
    by_class.legend()
    for axes, title, values in (
        (by_size, "Size: square root of the area, px", [np.sqrt(b[:, 2] * b[:, 3]) for b in boxes.values()]),
        (by_ratio, "Aspect ratio: long side over short", [b[:, 2] / b[:, 3] for b in boxes.values()]),
    ):
        low = np.concatenate(values).min() / 1.05
        high = np.concatenate(values).max() * 1.05
        axes.hist(values, np.geomspace(low, high, 40), stacked=True)
        axes.set(title=title, ylabel="objects")
        axes.set_xscale("log", base=2)
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    by_angle.hist([np.degrees(b[:, 4]) for b in boxes.values()], np.linspace(-90, 90, 37), stacked=True)
    by_angle.set(title="Angle of the long edge, degrees clockwise", xticks=range(-90, 91, 30), ylabel="objects")
    with replacing(path) as temporary:
        figure.savefig(temporary)
