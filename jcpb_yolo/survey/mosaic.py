"""One visit's rasters as a scene, on one raster's grid. That raster is shown whole; the others lend what it lacks."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import shapely

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.fill import ground_of
from jcpb_yolo.imagery.georeference import Georeference
from jcpb_yolo.imagery.scenes import Scene, reading_size, resized
from jcpb_yolo.imagery.tiling import Bounds, tile_windows
from jcpb_yolo.imagery.warping import SAME_PIXEL, warped
from jcpb_yolo.imagery.windows import Size, Window, clipped_window, corners_of, window_size
from jcpb_yolo.survey.areas import Areas
from jcpb_yolo.survey.rasters import MappedRaster, OpenRasters
from jcpb_yolo.survey.sites import Grid, Neighbourhood, are_alike


@dataclass(eq=False)
class Mosaic(Scene):
    grid: Grid
    site: Neighbourhood
    visit: int
    scenes: OpenRasters
    own: MappedRaster | None = None
    areas: Areas | None = None  # outside them, it has no ground
    reads_only_areas: bool = False  # and otherwise whole windows, so that an object on their border is whole
    _footprints: dict[MappedRaster, shapely.Polygon] = field(default_factory=dict)

    has_fill = True
    dtype = "uint8"

    def __post_init__(self) -> None:
        self.size = self.grid.size

    @property
    def georeference(self) -> Georeference:
        return self.grid.georeference

    def footprint(self, raster: MappedRaster) -> shapely.Polygon:
        """In this scene's pixels."""
        if raster not in self._footprints:
            self._footprints[raster] = shapely.Polygon(raster.georeference.onto(self.georeference, raster.border))
        return self._footprints[raster]

    def has_ground(self, window: Window) -> bool:
        shape = self._on_globe(window)
        return bool(self._rasters_under(shape)) and (self.areas is None or len(self.areas.near(shape)) > 0)

    def ground_windows(self, side: int) -> list[Window]:
        """Raster by raster, since a site may be a thin line across its grid."""
        windows: dict[Window, None] = {}
        for raster in filter(self._is_shown, self.site.rasters):
            if bounds := self._wanted_bounds(raster.footprint, self.footprint(raster)):
                windows |= dict.fromkeys(tile_windows(self.size, side, 0, bounds))
        return sorted(filter(self.has_ground, windows), key=lambda window: (window[1], window[0]))

    def is_contested(self, window: Window) -> bool:
        """Whether its own raster overlaps another there, so that the other's mosaic may look different."""
        if self.own is None:
            return False
        part = shapely.box(*window).intersection(self.footprint(self.own))
        others = (raster for raster in self._rasters_under(self._on_globe(window)) if raster is not self.own)
        return any(_has_area(part.intersection(self.footprint(raster))) for raster in others)

    def read(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        window = window or (0, 0, *self.size)
        width, height = reading_size(window, size)
        canvas = np.zeros((height, width, self.scenes.scaling.channels), np.uint8)
        is_ground = np.zeros((height, width), bool)
        shape = self._on_globe(window)
        wanted = self._wanted_bounds(shape, shapely.box(*window)) if self.reads_only_areas else window
        rasters = self._rasters_under(shape) if wanted else []
        parts = [shapely.clip_by_rect(self.footprint(raster), *wanted or window) for raster in rasters]
        for raster, part in zip(rasters, parts, strict=True):
            if not _has_area(part):
                continue
            is_overlapped = sum(_has_area(overlap) for overlap in shapely.intersection(part, parts)) > 1
            if raster is self.own:
                self._paint(canvas, is_ground, window, raster, part.bounds, is_overlapped)
                continue
            with suppress(InputError):  # it is reported in its turn
                self._paint(canvas, is_ground, window, raster, part.bounds, is_overlapped)
        return resized(canvas, size, self.scenes.scaling.antialias)

    def sample_pixels(self) -> np.ndarray:
        return self.scenes[self.own or self.site.rasters[0]].sample_pixels()

    def _paint(
        self,
        canvas: np.ndarray,
        is_ground: np.ndarray,
        window: Window,
        raster: MappedRaster,
        bounds: Bounds,
        is_overlapped: bool,
    ) -> None:
        """Where the canvas has no ground yet. A collar stays only until another raster has ground there."""
        gain = np.divide(canvas.shape[1::-1], window_size(window))
        start, stop = (np.reshape(bounds, (2, 2)) - window[:2]) * gain
        x0, y0, x1, y1 = clipped_window(start + SAME_PIXEL, np.ceil(stop - SAME_PIXEL), canvas.shape[1::-1])
        had_ground = is_ground[y0:y1, x0:x1]
        if had_ground.all():
            return
        places = self.georeference.onto(raster.georeference, corners_of((x0, y0, x1, y1)) / gain + window[:2])
        pixels = warped(self.scenes[raster], places, (x1 - x0, y1 - y0))
        is_free = (pixels[..., 0] > 0) & ~had_ground
        if is_free.all():
            canvas[y0:y1, x0:x1] = pixels
        else:
            np.copyto(canvas[y0:y1, x0:x1], pixels, where=is_free[..., None])
        had_ground |= ground_of(pixels, gain.mean()) if is_overlapped else is_free

    def _rasters_under(self, shape: shapely.Geometry) -> list[MappedRaster]:
        """Its own first, and then the finest."""
        rasters = filter(self._is_shown, self.site.under(shape))
        return sorted(rasters, key=lambda raster: (raster is not self.own, float(f"{raster.gsd:.2g}")))

    def _is_shown(self, raster: MappedRaster) -> bool:
        return raster.visit == self.visit and are_alike(raster.gsd, self.grid.gsd)

    def _on_globe(self, window: Window) -> shapely.Polygon:
        outline = self.georeference.longitude_latitude(corners_of(window))
        return shapely.Polygon(self.site.rasters[0].globe.outlines(outline[None])[0])

    def _wanted_bounds(self, on_globe: shapely.Geometry, in_pixels: shapely.Geometry) -> Bounds | None:
        """Of the areas within a shape, which is given both ways."""
        if self.areas is None:
            return in_pixels.bounds
        parts = shapely.clip_by_rect(self.areas.near(on_globe), *on_globe.bounds)
        if not len(points := shapely.get_coordinates(parts)):
            return None
        wanted = shapely.multipoints(self.georeference.of_degrees(points)).envelope.intersection(in_pixels)
        return wanted.bounds if wanted.area else None


def _has_area(shape: shapely.Geometry) -> bool:
    return bool(shape.area > 10 * SAME_PIXEL * shape.length)
