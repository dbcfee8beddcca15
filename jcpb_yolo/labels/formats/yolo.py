"""YOLO-OBB: `class x1 y1 x2 y2 x3 y3 x4 y4`, as shares of the image's sides."""

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.scenes import Size
from jcpb_yolo.labels.annotations import Shape
from jcpb_yolo.labels.formats.rows import Row
from jcpb_yolo.labels.formats.values import number, points

_FARTHEST_SHARE = 3  # a box may run past the border, but not by images
_LOOKS_LIKE = {
    5: "an upright YOLO box (class x y w h)",
    6: "class x y w h and an angle or score; write the four corners",
    10: "a prediction with its score, or DOTA with a number for a class name",
}


def read_row(row: Row) -> Shape:
    if (count := len(row.fields)) != 9:
        guess = _LOOKS_LIKE.get(count, "a segmentation polygon" if count % 2 and count > 5 else None)
        raise InputError(
            f"found {count} columns; expected 9 for YOLO-OBB (class x1 y1 ... x4 y4), or DOTA's "
            f"x1 y1 ... x4 y4 name difficult" + (f". This looks like {guess}" if guess else "")
        )
    category, corners = number(row.fields[0], "class"), points(row.fields[1:])
    if category < 0 or not category.is_integer():
        raise InputError(f"the class is {row.fields[0]}; expected a whole number from 0")
    if np.abs(corners).max() > _FARTHEST_SHARE:
        raise InputError("these coordinates look like pixels; YOLO-OBB gives them as shares of the image, from 0 to 1")
    return Shape(corners, int(category), 0, row.where)


def to_text(corners: np.ndarray, classes: np.ndarray, size: Size, *extra_columns: np.ndarray) -> str:
    rows = np.column_stack([classes, (corners / size).reshape(-1, 8), *extra_columns])
    return "".join(" ".join(f"{value:.8g}" for value in row) + "\n" for row in rows.tolist())
