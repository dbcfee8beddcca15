"""From the pixels of the frame that was drawn on to places on the ground."""

import csv
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_text
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.measures import geodesics

_HEADERS = (("x", "y", "east", "north"), ("x", "y", "lon", "lat"))
_MOST_MISFIT = 0.03  # of the points' extent


class Ground(NamedTuple):
    matrix: np.ndarray  # (3, 3) to east and north; without control points, north is the frame's up
    is_metric: bool

    @classmethod
    def by_gsd(cls, gsd: float | None) -> "Ground":
        return cls(np.diag([gsd or 1.0, -(gsd or 1.0), 1]), bool(gsd))

    @classmethod
    def by_control_points(cls, path: Path) -> "Ground":
        """Two or three points fix a view from straight above; four or more, an oblique one too."""
        pixels, metres = _read_points(path)
        matrix = None
        if len(pixels) >= 4:
            matrix = cv2.findHomography(pixels, metres)[0]
        elif (similarity := cv2.estimateAffinePartial2D(pixels * (1, -1), metres, method=cv2.LMEDS)[0]) is not None:
            matrix = np.vstack([similarity * (1, -1, 1), [0, 0, 1]])
        if matrix is None or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 3:
            raise InputError(f"{path}: the points coincide or lie on one line, so they don't fix the ground")
        depths = pixels @ matrix[2, :2] + matrix[2, 2]
        misfit = np.linalg.norm(projected(matrix, pixels) - metres, axis=1).max()
        if misfit > _MOST_MISFIT * np.linalg.norm(np.ptp(metres, axis=0)) or depths.min() * depths.max() <= 0:
            raise InputError(f"{path}: no flat ground fits these points (off by {misfit:.1f} m); check their order")
        return cls(matrix, True)


def _read_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Pixels, and metres east and north of the first."""
    if not path.is_file():
        raise InputError(f"control_points={path}: no such file")
    lines = [(number, line) for number, line in enumerate(read_text(path, 1).splitlines(), 1) if line.strip(" \t,;")]
    delimiter = max(",;\t", key=lines[0][1].count) if lines else ","
    rows = list(csv.reader((line for _, line in lines), delimiter=delimiter))
    titles = [title.strip().lower() for title in rows[0]] if rows else []
    if not (header := next((header for header in _HEADERS if set(header) <= set(titles)), None)):
        raise InputError(f"{path}:1: expected the header x,y,east,north (in metres) or x,y,lon,lat")
    points = []
    for (number, _), row in zip(lines[1:], rows[1:], strict=True):
        try:
            points.append([float(row[titles.index(title)].replace(",", ".")) for title in header])
            np.asarray_chkfinite(points[-1])
        except (ValueError, IndexError):
            raise InputError(f"{path}:{number}: expected a number for each of {', '.join(header)}") from None
    if len(points) < 2:
        raise InputError(f"{path} needs at least two points, and four for an oblique view")
    pixels, places = np.hsplit(np.array(points), 2)
    if "east" in header:
        return pixels, places - places[0]
    metres, bearings = geodesics(np.broadcast_to(places[0], places.shape), places)
    return pixels, metres[:, None] * np.column_stack([np.sin(np.radians(bearings)), np.cos(np.radians(bearings))])
