"""What every reader needs: checked numbers, and going on past a bad object to report them all."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import box_corners, polygon_area
from jcpb_yolo.labels.annotations import Report

_DIFFICULTY = {"": 0, "none": 0, "unspecified": 0, "false": 0, "true": 1}
_DIFFICULTY |= {text: level for level in (0, 1, 2) for text in (f"{level}", f"{level}.0")}
_FARTHEST_SHARE = 3
_LARGEST = 1e9  # no pixel or map coordinate comes near


class Located(Protocol):
    @property
    def where(self) -> str: ...


Item = TypeVar("Item", bound=Located)
Result = TypeVar("Result")


def collect(items: Iterable[Item], read: Callable[[Item], Result | None], report: Report) -> list[Result]:
    """`read` of each item, leaving out those it skips with None and reporting those it can't read."""
    results = []
    for item in items:
        try:
            if (result := read(item)) is not None:
                results.append(result)
        except InputError as error:
            report.errors.append(f"{item.where}: {error}")
    return results


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return "_" not in text  # Python reads 1_0 as 10


def number(value: Any, what: str = "coordinate") -> float:
    try:
        result = math.nan if isinstance(value, bool) or (isinstance(value, str) and "_" in value) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) < _LARGEST:
        raise InputError(f"the {what} {value!r} is not a usable number")
    return result


def points(values: Sequence[object]) -> np.ndarray:
    """x1, y1, x2, y2... as (K, 2)."""
    if not isinstance(values, list | tuple) or len(values) % 2:
        raise InputError("coordinates must be a list of x, y pairs")
    try:  # all at once, which is several times as fast; one by one only to name a bad value
        numbers = list(map(float, values))
        if "_" not in "".join(values) and sum(map(abs, numbers)) < _LARGEST:
            return np.array(numbers).reshape(-1, 2)
    except (TypeError, ValueError, OverflowError):
        pass
    return np.array([number(value) for value in values]).reshape(-1, 2)


def point_pairs(pairs: object) -> np.ndarray:
    """[[x, y], ...] as (K, 2); a third value, a height, is dropped."""
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) >= 2 for pair in pairs):
        raise InputError("points must be a list of [x, y]")
    return points([value for pair in pairs for value in pair[:2]])


def polygon(outline: np.ndarray) -> np.ndarray:
    if len(outline) < 3:
        raise InputError(f"a polygon needs at least 3 points; found {len(outline)}")
    return outline


def rectangle(x0: float, y0: float, x1: float, y1: float, angle: float = 0.0) -> np.ndarray:
    """The corners of an upright rectangle, turned clockwise about its centre."""
    return box_corners(np.array([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, angle]))


def are_pixels(corners: np.ndarray) -> bool:
    """As opposed to shares of the image's sides. A box may run past the border, but not by images."""
    return bool(np.abs(corners).max(initial=0) > _FARTHEST_SHARE)


def is_boxlike(fields: Sequence[str]) -> bool:
    """Whether eight numbers are nearly a parallelogram's corners. Read one column off, they almost never are."""
    corners = np.array([float(field) for field in fields]).reshape(4, 2)
    if not (np.abs(corners) < _LARGEST).all():
        return False
    return bool(np.linalg.norm(corners[0] - corners[1] + corners[2] - corners[3]) < 0.3 * polygon_area(corners) ** 0.5)


def difficulty(value: object) -> int:
    word = str(value).strip().lower()
    if word not in _DIFFICULTY:
        raise InputError(f"difficult is {value!r}; expected 0, 1 or 2")
    return _DIFFICULTY[word]
