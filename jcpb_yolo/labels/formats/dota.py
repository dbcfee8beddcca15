"""DOTA: `x1 y1 x2 y2 x3 y3 x4 y4 name [difficult]`, in pixels."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.rows import Row
from jcpb_yolo.labels.formats.values import are_pixels, collect, difficulty, is_boxlike, is_number, points

NAME = "DOTA"
_FLAGS = {"0", "1", "2"}
_GSD = re.compile(r"^gsd: *(\d+\.?\d*)\s", re.IGNORECASE | re.MULTILINE)
_HEADER = re.compile(r"(?:(?:imagesource|gsd):.*\n){0,2}")
_MACHINE_ROW = re.compile(r"^(?:-?\d{1,8}(?:\.\d+)? ){8}[A-Za-z][\w-]* [012](?:\r?\n|\Z)", re.MULTILINE)


def recognises(file: LabelFile) -> bool:
    fields = file.first_fields
    if not fields or not all(map(is_number, fields[:8])):
        return False
    if not is_number(fields[8]):
        return True
    # A class called "7" looks like a coordinate, so the corners' shape or the folder's name decides.
    if len(fields) > 11 or not are_pixels(np.array([float(field) for field in fields[1:8]])):
        return False
    in_dota_folder = file.path.parent.name.lower().startswith(("labeltxt", "annfiles"))
    return is_boxlike(fields[:8]) or (in_dota_folder and not is_boxlike(fields[1:9]))


def read(file: LabelFile, report: Report) -> list[Annotation]:
    shapes = read_machine_written(file.path, file.text) or collect(file.rows, read_row, report)
    has_pixels = not shapes or any(are_pixels(shape.points) for shape in shapes)
    return [Annotation(shapes, units="pixels" if has_pixels else "shares", format=NAME, gsd=_stated_gsd(file.text))]


def _stated_gsd(text: str) -> float | None:
    header = _GSD.search(text, 0, 300)
    return (float(header[1]) or None) if header else None


def read_row(row: Row) -> Shape:
    if len(row.fields) < 9:
        raise InputError(f"found {len(row.fields)} columns; expected DOTA's x1 y1 ... x4 y4 name difficult")
    corners = points(row.fields[:8])
    words = row.fields[8:]
    if len(words) > 2 and words[-2] in _FLAGS and words[-1] not in _FLAGS and is_number(words[-1]):
        words.pop()  # a heading or an id; the corners already hold the rotation
    has_flag = len(words) > 1 and (is_number(words[-1]) or words[-1].lower() in {"true", "false"})
    difficult = difficulty(words.pop()) if has_flag else 0
    if len(words) > 1 and (is_number(words[0]) or is_number(words[-1])):
        raise InputError(f"found {len(row.fields)} columns; expected DOTA's x1 y1 ... x4 y4 name difficult")
    return Shape(corners, " ".join(words), difficult, row.where)


def read_machine_written(path: Path, text: str) -> list[Shape] | None:
    """A file exactly as DOTA's tools write it, all rows at once; None for any other, which is read row by row."""
    body = _HEADER.sub("", text, count=1)
    if not body or _MACHINE_ROW.sub("", body):
        return None
    first_line = text.count("\n", 0, len(text) - len(body)) + 1
    fields = body.split()
    corners = np.array([list(map(float, fields[column::10])) for column in range(8)]).T.reshape(-1, 4, 2)
    places = (f"{name}:{line}" for name in [str(path)] for line in itertools.count(first_line))
    return list(map(Shape, corners, fields[8::10], map(int, fields[9::10]), places))


def one_word(name: str) -> str:
    """A class name as DOTA's space-separated files need it."""
    return re.sub(r'[\s,;|"]+', "-", name.strip())


def to_text(corners: np.ndarray, names: Sequence[str], difficult: np.ndarray) -> str:
    rows = zip(corners.reshape(-1, 8).round(3).tolist(), names, difficult.tolist(), strict=True)
    return "".join(f"{' '.join(f'{v:.10g}' for v in row)} {one_word(name)} {flag}\n" for row, name, flag in rows)
