"""The ground that a raster really shows: its footprint, less its fill and any black or white collar."""

from collections.abc import Iterator

import cv2
import numpy as np
import shapely
from rasterio import Affine, features
from shapely.geometry import shape

from jcpb_yolo.imagery.fill import ground_of
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.windows import Window, scaled_size, window_size
from jcpb_yolo.survey.rasters import MappedRaster

_STEP = 4  # px between samples
_SIDE = 2048  # px, of what is read at once


def seen_ground(raster: MappedRaster, scene: Scene, wanted: list[Window]) -> shapely.Geometry:
    """In longitude and latitude. Only the `wanted` windows are read, and the rest counts as seen."""
    fill: list[shapely.Geometry] = []
    blank: list[shapely.Geometry] = []
    for window in wanted:
        samples = scene.sample(window, scaled_size(window_size(window), 1 / _STEP))
        is_fill = samples[..., 0] == 0 if scene.has_fill else np.zeros(samples.shape[:2], bool)
        fill += _outlines(is_fill, window)
        blank += _outlines(~ground_of(np.maximum(samples, 1), 1 / _STEP), window)
    whole = shapely.box(*raster.inner or (0, 0, *raster.size))
    # A black lake or a white roof within the picture is no collar.
    patches = shapely.get_parts(shapely.union_all(blank))
    unread = whole.difference(shapely.union_all([shapely.box(*window) for window in wanted]))
    collars = patches[shapely.intersects(patches, shapely.union_all([whole.boundary, unread]))]
    if not fill and not len(collars):
        return raster.footprint
    ground = whole.difference(shapely.union_all([*fill, *collars])).simplify(_STEP / 2)
    if ground.is_empty:
        return ground
    return shapely.make_valid(shapely.transform(ground.segmentize(_SIDE), raster.on_globe))


def within_collar(scene: Scene) -> Window | None:
    """The scene without the rows and columns along its edges that are all fill, black or white."""
    width, height = scene.size
    edges = [(0, 0, width, 1), (0, height - 1, width, height), (0, 0, 1, height), (width - 1, 0, width, height)]
    if not any(_is_blank(scene.picture(edge)).all() for edge in edges):
        return None
    is_blank = _is_blank(scene.picture())
    columns = np.flatnonzero(~is_blank.all(0))
    rows = np.flatnonzero(~is_blank.all(1))
    return (int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1) if len(rows) else None


def _is_blank(pixels: np.ndarray) -> np.ndarray:
    return (cv2.inRange(pixels, (0, 0, 0), (1, 1, 1)) | cv2.inRange(pixels, (255,) * 3, (255,) * 3)) > 0


def windows_to_read(raster: MappedRaster, shapes: np.ndarray) -> list[Window]:
    """Parts of the raster, none overlapping another, that cover what it has of `shapes`."""
    parts = shapely.get_parts(shapely.clip_by_rect(shapes, *raster.footprint.bounds))
    if not len(parts):
        return []
    tree = shapely.STRtree(shapely.envelope(shapely.transform(parts, raster.georeference.of_degrees)))
    width, height = raster.size
    windows = []
    for top in range(0, height, _SIDE):
        for left in range(0, width, _SIDE):
            cell = np.array([[left, top], [min(left + _SIDE, width), min(top + _SIDE, height)]])
            if len(hits := tree.query(shapely.box(*cell.flat))):
                bounds = shapely.total_bounds(tree.geometries[hits]).reshape(2, 2)
                x0, y0, x1, y1 = np.clip(bounds + np.array([[-_STEP], [_STEP]]), *cell).astype(int).ravel().tolist()
                windows.append((x0, y0, x1, y1))
    return windows


def _outlines(mask: np.ndarray, window: Window) -> Iterator[shapely.Geometry]:
    if not mask.any():
        return
    width, height = np.divide(window_size(window), mask.shape[::-1])
    transform = Affine(width, 0, window[0], 0, height, window[1])
    for outline, _ in features.shapes(mask.view(np.uint8), mask, transform=transform):
        yield shapely.set_precision(shape(outline), 0.01)
