"""DOTA: `x1 y1 x2 y2 x3 y3 x4 y4 name [difficult]`, in pixels."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Shape
from jcpb_yolo.labels.formats.rows import Row
from jcpb_yolo.labels.formats.values import difficulty, is_number, points

_MACHINE_WRITTEN = re.compile(
    r"((?:(?:imagesource|gsd):.*\n)*+)(?:(?:-?\d{1,8}+(?:\.\d++)?+ ){8}[A-Za-z][\w-]*+ [012](?:\r?\n|\Z))++"
)


def recognises(fields: list[str], path: Path) -> bool:
    if len(fields) < 9 or not all(map(is_number, fields[:8])):
        return False
    # A class called "7" looks like a coordinate, so there the folder's name decides.
    in_dota_folder = path.parent.name.lower().startswith("labeltxt")
    return not is_number(fields[8]) or (in_dota_folder and len(fields) <= 10 and max(map(float, fields[1:8])) > 3)


def read_row(row: Row) -> Shape:
    if len(row.fields) < 9:
        raise InputError(f"found {len(row.fields)} columns; expected DOTA's x1 y1 ... x4 y4 name difficult")
    corners, words = points(row.fields[:8]), row.fields[8:]
    has_flag = len(words) > 1 and (is_number(words[-1]) or words[-1].lower() in {"true", "false"})
    difficult = difficulty(words.pop()) if has_flag else 0
    if len(words) > 1 and (is_number(words[0]) or is_number(words[-1])):
        raise InputError(f"found {len(row.fields)} columns; expected DOTA's x1 y1 ... x4 y4 name difficult")
    return Shape(corners, " ".join(words), difficult, row.where)


def read_machine_written(path: Path, text: str) -> list[Shape] | None:
    """A file exactly as DOTA's tools write it, all rows at once; None for any other, which is read row by row."""
    if not (header := _MACHINE_WRITTEN.fullmatch(text)):
        return None
    first_line, fields = header[1].count("\n") + 1, text[header.end(1) :].split()
    corners = np.array([list(map(float, fields[column::10])) for column in range(8)]).T.reshape(-1, 4, 2)
    places = (f"{name}:{line}" for name in [str(path)] for line in itertools.count(first_line))
    return list(map(Shape, corners, fields[8::10], map(int, fields[9::10]), places))


def one_word(name: str) -> str:
    """A class name as DOTA's space-separated files need it."""
    return re.sub(r'[\s,;|"]+', "-", name.strip())


def to_text(corners: np.ndarray, names: Sequence[str], difficult: np.ndarray) -> str:
    rows = zip(corners.reshape(-1, 8).round(3).tolist(), names, difficult.tolist(), strict=True)
    return "".join(f"{' '.join(f'{v:.10g}' for v in row)} {one_word(name)} {flag}\n" for row, name, flag in rows)
