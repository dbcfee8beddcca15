"""Any detector's results: DOTA Task1 files, or one YOLO txt per image."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from jcpb_yolo.config import name_key
from jcpb_yolo.errors import InputError, bullet_list
from jcpb_yolo.evaluation.matching import Outlines
from jcpb_yolo.files import read_text
from jcpb_yolo.geometry import fit_boxes, rotated_nms
from jcpb_yolo.imagery.tiling import TILE_NAME
from jcpb_yolo.labels.annotations import Report, Sample
from jcpb_yolo.labels.formats import yolo
from jcpb_yolo.labels.formats.rows import Row, iterate_rows, read_label_text
from jcpb_yolo.labels.formats.values import are_pixels, collect, number
from jcpb_yolo.labels.layout import ImageIndex, walk
from jcpb_yolo.runtime import LOGGER

_LARGEST_ZOOM = 8


class _Batch(NamedTuple):
    """Detections under one image name in one file."""

    image_name: str
    file: Path
    detections: Outlines


def read_predictions(folder: Path, samples: list[Sample], names: list[str], merge_iou: float) -> list[Outlines]:
    """Each sample's detections. Those on tiles of a sample are moved into it, and merged by NMS at `merge_iou`."""
    if not folder.exists():
        raise InputError(f"predictions={folder}: no such folder")
    candidates = walk(folder) if folder.is_dir() else [folder]
    files = [file for file in candidates if file.suffix.lower() == ".txt"]
    report = Report()
    if task_files := [file for file in files if file.name.lower().startswith("task1_")]:
        batches = _task1_batches(task_files, names, report)
    else:
        root = folder if folder.is_dir() else folder.parent
        batches = [_yolo_batch(file, root, len(names), report) for file in files if file.name != "classes.txt"]
    if report.errors:
        raise InputError(f"{folder} has {len(report.errors)} problem(s):{bullet_list(report.errors)}")
    if not files:
        raise InputError(f"predictions={folder}: no Task1_<class>.txt or YOLO txt files found")
    for warning in dict.fromkeys(report.warnings):
        LOGGER.warning(warning)
    return _by_sample(batches, samples, merge_iou)


def _task1_batches(files: list[Path], names: list[str], report: Report) -> list[_Batch]:
    index_of = {name_key(name): index for index, name in enumerate(names)}
    by_class: dict[int, Path] = {}
    for file in files:
        name = unquote(file.stem[len("task1_") :])
        if name_key(name) not in index_of:
            report.warnings.append(f"{file} is not scored: the dataset has no class '{name}'")
        elif (first := by_class.setdefault(index_of[name_key(name)], file)) != file:
            raise InputError(f"both {first} and {file} hold the class '{name}'; point predictions= at one folder")
    if not by_class:
        raise InputError(f"no Task1 file, such as {files[0]}, is named for one of the classes {names}")
    batches = []
    for category, file in by_class.items():
        images, values = _task1_table(file, report)
        rows_of = defaultdict(list)
        for row, image in enumerate(images):
            rows_of[image].append(row)
        corners, scores = values[:, 1:].reshape(-1, 4, 2).copy(), values[:, 0].copy()  # `take` copies a strided array
        table = Outlines(corners, scores, np.full(len(values), category))
        batches += [_Batch(image, file, table.take(np.array(rows))) for image, rows in rows_of.items()]
    return batches


def _task1_table(file: Path, report: Report) -> tuple[list[str], np.ndarray]:
    """Image names, and (N, 9) score and corners."""
    lines = (text := read_text(file)).splitlines()
    if not any(map(str.strip, lines)):
        return [], np.empty((0, 9))
    try:  # the usual, machine-written file, ten times as fast
        table = np.loadtxt(lines, [("image", object), ("values", float, 9)], ndmin=1)
        if np.isfinite(table["values"]).all():
            return table["image"].tolist(), table["values"]
    except ValueError:
        pass

    def read_row(row: Row) -> tuple[str, list[float]]:
        if len(row.fields) < 10:
            raise InputError(f"found {len(row.fields)} columns; expected Task1's image score x1 y1 ... x4 y4")
        return " ".join(row.fields[:-9]), [number(field, "value") for field in row.fields[-9:]]

    rows = collect(iterate_rows(file, text), read_row, report)
    return [image for image, _ in rows], np.reshape([values for _, values in rows], (-1, 9))


def _yolo_batch(file: Path, root: Path, class_count: int, report: Report) -> _Batch:
    def read_row(row: Row) -> list[float]:
        if len(row.fields) not in {9, 10, 11}:
            raise InputError(f"found {len(row.fields)} columns; expected class x1 y1 ... x4 y4 score")
        shape = yolo.read_row(Row(row.fields[:9], row.where))
        if int(shape.category) >= class_count:
            raise InputError(f"class {shape.category} does not exist; the classes are 0 to {class_count - 1}")
        if len(row.fields) == 9:
            report.warnings.append(f"Some rows in {root} have no score, and count as 1; predict with save_conf=True.")
        return [*shape.points.flat, number(row.fields[9], "score") if len(row.fields) > 9 else 1, int(shape.category)]

    table = np.reshape(collect(iterate_rows(file, read_label_text(file)), read_row, report), (-1, 10))
    detections = Outlines(table[:, :8].reshape(-1, 4, 2), table[:, 8], table[:, 9].astype(int))
    return _Batch(file.relative_to(root).with_suffix("").as_posix(), file, detections)


def _in_scene(corners: np.ndarray, sample: Sample, tile: re.Match[str] | None, file: Path) -> np.ndarray:
    """Corners on the sample or on one of its tiles, as pixels or as shares, in the sample's pixels."""
    in_shares = len(corners) and not are_pixels(corners)
    if not tile:
        return corners * sample.size if in_shares else corners
    number_in_name = float(tile[2])
    origin = np.array([tile[3], tile[4]], int)
    is_zoom = number_in_name <= _LARGEST_ZOOM
    if in_shares and is_zoom:
        raise InputError(f"{file}: the tile's name doesn't give its side, so its boxes must be in pixels, not shares")
    if in_shares:
        corners = corners * np.minimum(number_in_name, sample.size)
    return (corners + origin) / (number_in_name if is_zoom and number_in_name else 1)


def _by_sample(batches: list[_Batch], samples: list[Sample], merge_iou: float) -> list[Outlines]:
    index = ImageIndex(sample.image for sample in samples)
    position = {s.image: i for i, s in enumerate(samples)}
    parts = [[Outlines(np.empty((0, 4, 2)), np.empty(0), np.empty(0, int))] for _ in samples]
    tiled = set()
    strangers = []
    for name, file, detections in batches:
        images = index.find(name, file)
        tile = None
        if not images and (tile := TILE_NAME.fullmatch(name)):
            images = index.find(tile[1], file)
        if len(images) > 1:
            raise InputError(f"{file}: '{name}' could be {images[0]} or {images[1]}")
        if not images:
            strangers.append(f"'{name}' in {file}")
            continue
        at = position[images[0]]
        corners = _in_scene(detections.corners, samples[at], tile, file)
        if tile:
            tiled.add(at)
        parts[at].append(detections._replace(corners=corners))
    if strangers and len(strangers) == len(batches):
        raise InputError(f"no prediction names an image of this split, such as {strangers[0]}; is split= right?")
    if strangers:
        LOGGER.warning(f"Predictions for images outside this split are not scored, such as {strangers[0]}")

    merged = [Outlines(*map(np.concatenate, zip(*own, strict=True))) for own in parts]
    for at in tiled:
        own = merged[at]
        merged[at] = own.take(rotated_nms(fit_boxes(own.corners), own.scores, merge_iou, own.classes))
    return merged
