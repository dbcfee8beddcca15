"""DOTA: `x1 y1 x2 y2 x3 y3 x4 y4 name [difficult]`, in pixels."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jcpb_yolo.data.formats.rows import Row
from jcpb_yolo.data.formats.values import difficulty, is_number, points
from jcpb_yolo.data.labels import Shape
from jcpb_yolo.errors import InputError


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


def one_word(name: str) -> str:
    """A class name as DOTA's space-separated files need it."""
    return re.sub(r'[\s,;|"]+', "-", name.strip())


def to_text(corners: np.ndarray, names: Sequence[str], difficult: np.ndarray) -> str:
    rows = zip(corners.reshape(-1, 8).round(3).tolist(), names, difficult.tolist(), strict=True)
    return "".join(f"{' '.join(f'{v:.10g}' for v in row)} {one_word(name)} {flag}\n" for row, name, flag in rows)
