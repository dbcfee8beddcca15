"""Neighbouring rasters as one scene, whatever their coordinate systems and resolutions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
import shapely

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.imagery.channels import in_parts
from jcpb_yolo.imagery.georeference import Georeference
from jcpb_yolo.imagery.scenes import Scene, reading_size, resized
from jcpb_yolo.imagery.windows import Size, Window, clipped_window, scaled_size, window_size

_POINTS_PER_SIDE = 8  # of a footprint, whose sides bend in another coordinate system
_SAME_PIXEL = 1e-3  # px


@dataclass(frozen=True, eq=False)
class MappedRaster:
    """What a file's header says of its place."""

    path: Path
    size: Size
    georeference: Georeference
    gsd: float
    date: str = ""

    @cached_property
    def border(self) -> np.ndarray:
        """Points around it, in its pixels."""
        outline = shapely.box(0, 0, *self.size).segmentize(max(self.size) / _POINTS_PER_SIDE)
        return shapely.get_coordinates(outline)

    @cached_property
    def footprint(self) -> shapely.Polygon:
        """In longitude and latitude."""
        return shapely.Polygon(self.georeference.outlines(self.border[None])[0])


class Mosaic(Scene):
    """Its grid is by default the first raster's. Where rasters overlap, the earlier is seen; between them is fill."""

    has_fill = True
    dtype = "uint8"

    def __init__(
        self,
        rasters: Sequence[MappedRaster],
        open_raster: Callable[[Path, PixelMapping], Scene],
        scaling: PixelMapping,
        grid: Georeference | None = None,
    ) -> None:
        self.rasters = rasters
        self.scaling = scaling
        self._open = open_raster
        self.area: shapely.Geometry | None = None  # if set, nothing is read beyond its bounds in a window
        grid = grid or rasters[0].georeference
        borders = [raster.georeference.onto(grid, raster.border) for raster in rasters]
        points = np.concatenate(borders)
        start = np.floor(points.min(0) + _SAME_PIXEL)
        stop = np.ceil(points.max(0) - _SAME_PIXEL)
        self.size = int(stop[0] - start[0]), int(stop[1] - start[1])
        self.grid = grid.from_pixel(start)
        self.footprints = shapely.STRtree([shapely.Polygon(border - start) for border in borders])

    @property
    def georeference(self) -> Georeference:
        return self.grid

    def has_ground(self, window: Window) -> bool:
        box = shapely.box(*window)
        is_wanted = self.area is None or self.area.intersects(box)
        return is_wanted and len(self.footprints.query(box, "intersects")) > 0

    def owners(self, points: np.ndarray) -> np.ndarray:
        """For each point (N, 2), the first of the nearest rasters."""
        point, raster = self.footprints.query_nearest(shapely.points(points), all_matches=True)
        owners = np.full(len(points), len(self.rasters))
        np.minimum.at(owners, point, raster)
        return owners

    def read(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        window = window or (0, 0, *self.size)
        native = window_size(window)
        width, height = reading_size(window, size)
        canvas = np.zeros((height, width, self.scaling.channels), np.uint8)
        gain = np.divide((width, height), native)
        wanted = shapely.box(*window)
        if self.area is not None:
            wanted = wanted.intersection(self.area).envelope
        for index in sorted(self.footprints.query(wanted, "intersects"), reverse=True):
            part = wanted.intersection(self.footprints.geometries[index])
            if part.area < _SAME_PIXEL * part.length:
                continue
            start, stop = (np.reshape(part.bounds, (2, 2)) - window[:2]) * gain
            x0, y0, x1, y1 = clipped_window(start + _SAME_PIXEL, np.ceil(stop - _SAME_PIXEL), (width, height))
            corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]) / gain + window[:2]
            self._paint(canvas[y0:y1, x0:x1], corners, self.rasters[index])
        return resized(canvas, size, self.scaling.antialias)

    def sample_pixels(self) -> np.ndarray:
        return self._open(self.rasters[0].path, self.scaling).sample_pixels()

    def _paint(self, canvas: np.ndarray, corners: np.ndarray, raster: MappedRaster) -> None:
        """Put a raster's ground on `canvas`, which has those `corners` on the surface."""
        scene = self._open(raster.path, self.scaling)
        (height, width) = canvas.shape[:2]
        own = np.array([[0, 0], [width, 0], [width, height], [0, height]])
        places = self.grid.onto(raster.georeference, corners)
        is_aligned = np.abs(places - own - places[0].round()).max() < _SAME_PIXEL
        margin = -_SAME_PIXEL if is_aligned else 1  # for interpolation
        window = clipped_window(places.min(0) - margin, np.ceil(places.max(0) + margin), scene.size)
        shrinking = min(width / math.dist(places[0], places[1]), 1.0)
        pixels = scene.read(window, scaled_size(window_size(window), shrinking))
        if not scene.has_fill:
            pixels = np.maximum(pixels, 1)
        is_ground = cv2.extractChannel(pixels, 0)
        if not (is_aligned and pixels.shape == canvas.shape):
            places = (places - window[:2]) * pixels.shape[1::-1] / window_size(window)
            # Across a tile, a change of projection is a homography to far less than a pixel.
            matrix = cv2.getPerspectiveTransform(np.float32(places - 0.5), np.float32(own - 0.5))
            is_ground = cv2.warpPerspective(is_ground, matrix, (width, height), flags=cv2.INTER_NEAREST)
            warp = partial(cv2.warpPerspective, M=matrix, dsize=(width, height), borderMode=cv2.BORDER_REPLICATE)
            pixels = in_parts(warp, pixels)
        cv2.copyTo(pixels, is_ground, canvas)
