"""YOLO-OBB: `class x1 y1 x2 y2 x3 y3 x4 y4`, as shares of the image's sides or in pixels.

A row `class x y w h` is an upright box.
"""

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.rows import Row
from jcpb_yolo.labels.formats.values import are_pixels, collect, is_boxlike, is_number, number, points, rectangle

NAME = "YOLO-OBB"
_UPRIGHT_COLUMNS = 5
_LOOKS_LIKE = {
    6: "class x y w h and an angle or score; write the four corners",
    10: "a prediction with its score, or DOTA with a number for a class name",
}


def recognises(file: LabelFile) -> bool:
    fields = file.first_fields
    if not fields:
        return any(len(row.fields) == _UPRIGHT_COLUMNS for row in file.rows)
    if len(fields) != 9 or not all(map(is_number, fields)):
        return False
    return not are_pixels(np.array([float(field) for field in fields[1:]])) or is_boxlike(fields[1:])


def read(file: LabelFile, report: Report) -> list[Annotation]:
    shapes = collect(file.rows, read_row, report)
    return [Annotation(shapes, units=units_of(shapes, report), format=NAME)]


def read_predicted(file: LabelFile, report: Report) -> list[Annotation]:
    """As `save_txt` writes it, where a score and a track id may follow the corners."""
    rows = [row._replace(fields=row.fields[:9]) for row in file.rows]
    return [Annotation(collect(rows, read_row, report), units="shares", format=NAME)]


def units_of(shapes: list[Shape], report: Report) -> str:
    in_pixels = [are_pixels(shape.points) for shape in shapes]
    if any(in_pixels) and not all(in_pixels):
        pixels, shares = (shapes[in_pixels.index(kind)].where for kind in (True, False))
        report.errors.append(f"{pixels}: these coordinates look like pixels, but those at {shares} like shares")
    return "pixels" if any(in_pixels) else "shares"


def refuse_row(row: Row) -> None:
    """Say what is wrong with a row of a text file that no format recognises."""
    read_row(row)
    raise InputError("these numbers are no box, whether the class comes first, as in YOLO-OBB, or last, as in DOTA")


def read_row(row: Row) -> Shape:
    if (count := len(row.fields)) not in {9, _UPRIGHT_COLUMNS}:
        guess = _LOOKS_LIKE.get(count, "a segmentation polygon" if count % 2 and count > 5 else None)
        raise InputError(
            f"found {count} columns; expected 9 for YOLO-OBB (class x1 y1 ... x4 y4), 5 for YOLO (class x y w h), "
            f"or DOTA's x1 y1 ... x4 y4 name difficult" + (f". This looks like {guess}" if guess else "")
        )
    category = number(row.fields[0], "class")
    corners = points(row.fields[1:])
    if category < 0 or not category.is_integer():
        raise InputError(f"the class is {row.fields[0]}; expected a whole number from 0")
    if count == _UPRIGHT_COLUMNS:
        return Shape(_upright_corners(*corners), int(category), 0, row.where, is_upright=True)
    return Shape(corners, int(category), 0, row.where)


def _upright_corners(centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    if are_pixels(np.append(centre, size)):
        raise InputError("five columns in pixels could mean a centre, a corner or two corners; give YOLO's shares")
    if (size < 0).any():
        raise InputError("the width or height is negative; expected class x y w h")
    return rectangle(*(centre - size / 2), *(centre + size / 2))


def to_text(corners: np.ndarray, classes: np.ndarray, size: Size, *extra_columns: np.ndarray) -> str:
    rows = np.column_stack([classes, (corners / size).reshape(-1, 8), *extra_columns])
    return "".join(" ".join(f"{value:.8g}" for value in row) + "\n" for row in rows.tolist())
