"""From the pixels of the frame that was drawn on to places on the ground."""

import csv
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_text
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.measures import geodesics
from jcpb_yolo.imagery.windows import Size

if TYPE_CHECKING:
    from pyproj import Transformer

View = Callable[[np.ndarray, np.ndarray], np.ndarray]  # fits a matrix from pixels to metres

_HEADERS = (("x", "y", "east", "north"), ("x", "y", "lon", "lat"))
_CLICK = 1.0  # px: how exactly a point is picked
_GOOD_FIT, _WORST_FIT = 2.0, 0.02  # px; and as a share of the points' extent
_MOST_SCALE_ERROR = 0.05
_THINNEST = 0.05  # of points that span a plane: their spread across over that along
_FINEST = 1e-3  # metres a pixel
_TRIALS = 64


class Ground(NamedTuple):
    matrix: np.ndarray  # (3, 3) to east and north; without control points, north is the frame's up
    is_metric: bool
    calibration: str = ""  # how well it is known, as a sentence
    origin: tuple[float, float] = (0.0, 0.0)  # the longitude and latitude of east 0, north 0
    is_in_degrees: bool = False

    @classmethod
    def by_gsd(cls, gsd: float | None) -> "Ground":
        return cls(np.diag([gsd or 1.0, -(gsd or 1.0), 1]), bool(gsd))

    def degrees(self, places: np.ndarray, crs: str | int | None) -> np.ndarray:
        """The longitude and latitude of places (N, 2). `crs` is that of control points in metres."""
        if self.is_in_degrees:
            crs = f"+proj=aeqd +lon_0={self.origin[0]} +lat_0={self.origin[1]} +datum=WGS84"
        return np.column_stack(_to_degrees(crs).transform(*places.T))


class ControlPoints(NamedTuple):
    path: Path
    pixels: np.ndarray
    places: np.ndarray
    is_in_degrees: bool

    def ground(self, size: Size) -> Ground:
        """A view from straight above if that fits, and otherwise an oblique one, if the points support it."""
        pixels = self._in_frame(size)
        metres = self._metres()
        spread = np.linalg.svd(pixels - pixels.mean(0), compute_uv=False)
        if not spread[0] or not np.ptp(metres, axis=0).any() or (len(pixels) > 3 and spread[1] < _THINNEST * spread[0]):
            raise InputError(
                f"{self.path}: the points coincide or lie on one line, so they don't fix the ground. Add some far "
                "off that line; or give only two, if the camera looks straight down"
            )
        view = _from_above
        misfit = _misfit(view, pixels, metres)
        if misfit > _GOOD_FIT and len(pixels) > 3:
            view = _oblique
            misfit = _misfit(view, pixels, metres)
        matrix = view(pixels, metres)
        self._check(matrix, pixels, misfit / np.linalg.norm(np.ptp(pixels, axis=0)))
        error, scale_error = _errors(view, pixels, metres, max(misfit, _CLICK), size)
        if not scale_error < _MOST_SCALE_ERROR:
            raise InputError(
                f"{self.path}: with these points, speeds could be off by {scale_error:.0%}; spread them over the frame"
            )
        kind = "from straight above" if view is _from_above else "at a slant"
        calibration = (
            f"{len(pixels)} control points give a view {kind}. "
            f"Places are good to about {error:.2f} m, and speeds to {scale_error:.1%}."
        )
        if self.is_in_degrees:
            return Ground(matrix, True, calibration, tuple(self.places[0].tolist()), True)
        return Ground(
            np.array([[1, 0, self.places[0, 0]], [0, 1, self.places[0, 1]], [0, 0, 1]]) @ matrix, True, calibration
        )

    def _in_frame(self, size: Size) -> np.ndarray:
        pixels = self.pixels * (1, -1) if self.pixels[:, 1].max() <= 0 else self.pixels  # a GIS has y upward
        for x, y in pixels[((pixels < 0) | (pixels > size)).any(1)]:
            raise InputError(
                f"{self.path}: the point at x={x:g}, y={y:g} lies outside the frame of {size[0]}x{size[1]} px"
            )
        return pixels

    def _metres(self) -> np.ndarray:
        """East and north of the first point."""
        if not self.is_in_degrees:
            return self.places - self.places[0]
        if (np.abs(self.places) > (360, 90)).any():
            raise InputError(f"{self.path}: lon and lat must be degrees; are they swapped, or metres under east,north?")
        metres, bearings = geodesics(np.broadcast_to(self.places[0], self.places.shape), self.places)
        return metres[:, None] * np.column_stack([np.sin(np.radians(bearings)), np.cos(np.radians(bearings))])

    def _check(self, matrix: np.ndarray, pixels: np.ndarray, misfit: float) -> None:
        areas = _pixel_areas(matrix, pixels)
        if (areas > 0).all() and misfit < _WORST_FIT:
            if np.median(areas) < _FINEST**2:
                raise InputError(
                    f"{self.path}: a pixel would be under a millimetre. If these are degrees, write lon,lat"
                )
            return
        raise InputError(
            f"{self.path}: no flat ground fits these points; check their order, and that no two columns are swapped"
            + (". A view at a slant needs four points" if len(pixels) < 4 else "")
        )


@cache
def _to_degrees(crs: str | int | None) -> "Transformer":
    from pyproj import Transformer

    return Transformer.from_crs(crs, "OGC:CRS84", always_xy=True)


def _from_above(pixels: np.ndarray, metres: np.ndarray) -> np.ndarray:
    """By least squares. With y upward, a turn and a scale are one complex factor."""
    source = pixels @ (1, -1j)
    factor, shift = np.linalg.lstsq(np.column_stack([source, np.ones(len(source))]), metres @ (1, 1j), rcond=None)[0]
    return np.array([[factor.real, factor.imag, shift.real], [factor.imag, -factor.real, shift.imag], [0, 0, 1]])


def _oblique(pixels: np.ndarray, metres: np.ndarray) -> np.ndarray:
    matrix = cv2.findHomography(pixels, metres)[0]
    return np.full((3, 3), np.nan) if matrix is None else matrix


def _misfit(view: View, pixels: np.ndarray, metres: np.ndarray) -> float:
    """In pixels, from what the view's own numbers leave over."""
    matrix = view(pixels, metres)
    spare = len(pixels) - (2 if view is _from_above else 4)
    squares = ((projected(matrix, pixels) - metres) ** 2).sum(1) / np.abs(_pixel_areas(matrix, pixels))
    return math.sqrt(squares.sum() / (2 * spare)) if spare else 0.0


def _pixel_areas(matrix: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """In square metres; negative where the map is mirrored, or beyond the horizon."""
    with np.errstate(invalid="ignore"):
        return -np.linalg.det(matrix) / (pixels @ matrix[2, :2] + matrix[2, 2]) ** 3


def _errors(view: View, pixels: np.ndarray, metres: np.ndarray, noise: float, size: Size) -> tuple[float, float]:
    """How far places and speeds across the frame vary, at the median, if the points are off by `noise` pixels."""
    matrix = view(pixels, metres)
    grid = np.stack(np.meshgrid(*[np.linspace(0.1, 0.9, 7)] * 2), -1).reshape(-1, 2) * size
    grid = np.concatenate([grid[_pixel_areas(matrix, grid) > 0], pixels])
    crosses = grid[:, None] + [[0, 0], [1, 0], [0, 1]]
    shaken = pixels + np.random.default_rng(0).normal(0, noise, (_TRIALS, *pixels.shape))
    places = np.array([projected(view(own, metres), crosses) for own in shaken])
    scales = np.log(np.linalg.norm(places[:, :, 1:] - places[:, :, :1], axis=-1))
    return float(np.median(np.hypot(*places[:, :, 0].std(0).T))), float(np.median(scales.std(0).max(1)))


def read_control_points(path: Path) -> ControlPoints:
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
    return ControlPoints(path, pixels, places, "lon" in header)
