"""The ground that is labelled. What lies outside it is neither object nor background."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.opening import image_georeference
from jcpb_yolo.labels.annotations import Sample

_CELLS = 4  # along a side; labels in at most half of the cells leave the rest in doubt
_JOINED, _MARGIN = 2.0, 0.4  # of a usual object's length: gaps between labels, and the ground around them
_RIM = 2.0  # px
_FEWEST_FOR_BLOCKS, _MANY = 12, 80  # objects


def within_areas(samples: list[Sample], aoi: Path) -> list[Sample]:
    """Those that the polygons of `aoi` reach, with the objects whose centres they hold."""
    from jcpb_yolo.labels.vectors import read_vector

    layer = read_vector(aoi)
    layer.require_polygons()
    kept = []
    for sample in samples:
        if (georeference := image_georeference(sample.image)) is None:
            raise InputError(f"aoi={aoi} needs images on a map, and {sample.image} is on none")
        areas = shapely.transform(layer.in_crs(georeference.crs.to_wkt()), georeference.of_places)
        whole = shapely.box(0, 0, *sample.size)
        ground = shapely.union_all(shapely.make_valid(areas[shapely.intersects(areas, whole)])).intersection(whole)
        if ground.area:
            kept.append(on_ground(sample, ground))
    return kept


def around_labels(sample: Sample) -> Sample:
    """Only the ground among its labels, if they leave most of the scene untouched."""
    cells = np.unique((sample.boxes[:, :2] / sample.size * _CELLS).astype(int), axis=0)
    if not len(cells) or 2 * len(cells) > _CELLS**2:
        return sample
    length = float(np.median(sample.boxes[:, 2]))
    joined = shapely.union_all(
        shapely.buffer(shapely.convex_hull(shapely.multipoints(sample.corners)), _JOINED * length)
    )
    return on_ground(sample, joined.buffer((_MARGIN - _JOINED) * length).intersection(shapely.box(0, 0, *sample.size)))


def on_ground(sample: Sample, ground: shapely.Geometry) -> Sample:
    """An object on the border belongs where its centre lies, and all of it goes there."""
    is_kept = shapely.intersects_xy(ground, *sample.boxes[:, :2].T)
    outlines = shapely.convex_hull(shapely.multipoints(sample.corners)) if len(is_kept) else np.empty(0, object)
    is_crossing = shapely.intersects(ground.boundary, outlines)
    ground = ground.difference(shapely.union_all(outlines[is_crossing & ~is_kept]))
    ground = shapely.union_all([ground, *shapely.buffer(outlines[is_crossing & is_kept], _RIM, quad_segs=1)])
    return replace(sample.keep(is_kept), ground=ground)


def in_blocks(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Train and val parts of the same scenes. Val is about a fifth, in whole blocks, and the same for every run."""
    train = []
    val = []
    for sample in samples:
        if len(sample.classes) < _FEWEST_FOR_BLOCKS:
            train.append(sample)
            continue
        whole = shapely.box(0, 0, *sample.size)
        blocks = _blocks(sample.boxes[:, :2], whole.bounds, 4 if len(sample.classes) >= _MANY else 2)
        held = shapely.union_all(blocks[2::5])
        ground = whole if sample.ground is None else sample.ground
        train.append(on_ground(sample, ground.difference(held)))
        val.append(on_ground(sample, ground.intersection(held)))
    return train, val


def _blocks(centres: np.ndarray, bounds: tuple[float, ...], depth: int) -> list[shapely.Geometry]:
    """Rectangles that hold as many objects each."""
    if not depth or len(centres) < 2:
        return [shapely.box(*bounds)]
    axis = int(np.ptp(centres, axis=0).argmax())
    ordered = centres[centres[:, axis].argsort()]
    half = len(ordered) // 2
    cut = float(ordered[half - 1 : half + 1, axis].mean()) + 1e-3  # so that no centre lies on it
    before = tuple(cut if index == axis + 2 else value for index, value in enumerate(bounds))
    after = tuple(cut if index == axis else value for index, value in enumerate(bounds))
    return _blocks(ordered[:half], before, depth - 1) + _blocks(ordered[half:], after, depth - 1)
