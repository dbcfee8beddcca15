"""Which rasters form one surface, and which show the same place at another time."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from difflib import SequenceMatcher
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.gdal import open_raster
from jcpb_yolo.imagery.georeference import METRES_PER_DEGREE
from jcpb_yolo.imagery.opening import image_georeference, image_size, open_scene
from jcpb_yolo.imagery.windows import clipped_window, scaled_size, window_size
from jcpb_yolo.survey.mosaic import MappedRaster, Mosaic

_DATE = re.compile(r"(?<!\d)(19[6-9]\d|20\d\d)([-_]?)(\d\d)\2(\d\d)(?:\d{6})?(?!\d)")
_DATE_TAGS = ("ACQUISITIONDATETIME", "ACQUISITION_DATE", "NITF_IDATIM")  # TIFF's own date is that of saving
_TOUCHING = 2  # px
_SLIVER, _SAME_PLACE = 0.02, 0.5  # shares of the smaller raster
_COMPARED_SIDE = 1024
_COMPARED_PATCH = 8
_MOST_DIFFERENCE = 16  # px, px and grey levels


class Visit(NamedTuple):
    rasters: list[MappedRaster]  # one surface; the one with the best grid comes first
    number: int  # from 1; surfaces that show one place have different numbers


def read_mapped(path: Path) -> MappedRaster:
    size = image_size(path)
    georeference = image_georeference(path)
    if georeference is None or (gsd := georeference.gsd(size)) is None:
        raise InputError(f"{path} has no coordinate system or position, so it can't be part of a survey")
    with open_raster(path) as raster:
        tags = raster.tags() | raster.tags(ns="IMAGERY")
    texts = [*(tags.get(tag, "") for tag in _DATE_TAGS), path.name, path.parent.name]
    return MappedRaster(path, size, georeference, gsd, next(filter(None, map(_date_in, texts)), ""))


def find_visits(rasters: Sequence[MappedRaster], scaling: PixelMapping, fuse: bool | None) -> list[Visit]:
    """`fuse` joins all rasters that touch, or none. Unset, it joins those that are not of one place at two times."""
    pairs = _touching(rasters)
    rivals: dict[MappedRaster, set[MappedRaster]] = defaultdict(set)
    for one, other in pairs if fuse is None else ():
        if _is_revisit(one, other, scaling):
            rivals[one].add(other)
            rivals[other].add(one)
    group_of = {raster: {raster} for raster in rasters}
    for one, other in [] if fuse is False else sorted(pairs, key=_likeness, reverse=True) if rivals else pairs:
        small, large = sorted((group_of[one], group_of[other]), key=len)
        if small is not large and all(large.isdisjoint(rivals.get(raster, ())) for raster in small):
            large |= small
            group_of |= dict.fromkeys(small, large)
    visits = []
    number_of: dict[MappedRaster, int] = {}
    for raster in sorted(rasters, key=lambda raster: (raster.date, raster.path)):
        if raster not in number_of:
            group = group_of[raster]
            taken = {number_of.get(rival) for member in group for rival in rivals.get(member, ())}
            visits.append(Visit(sorted(group, key=_grid_rank), next(n for n in count(1) if n not in taken)))
            number_of |= dict.fromkeys(group, visits[-1].number)
    return visits


def _date_in(text: str) -> str:
    for year, _, month, day in _DATE.findall(text):
        with suppress(ValueError):
            return date(int(year), int(month), int(day)).isoformat()
    return ""


def _touching(rasters: Sequence[MappedRaster]) -> list[tuple[MappedRaster, MappedRaster]]:
    footprints = np.array([raster.footprint for raster in rasters], object)
    reaches = [_TOUCHING * raster.gsd / METRES_PER_DEGREE for raster in rasters]
    found = shapely.STRtree(footprints).query(footprints, "dwithin", reaches)
    return [(rasters[i], rasters[j]) for i, j in sorted({(min(pair), max(pair)) for pair in found.T.tolist()}) if i < j]


def _likeness(pair: tuple[MappedRaster, MappedRaster]) -> tuple[bool, bool, float]:
    """Of a raster's neighbours from two visits, this picks its own."""
    one, other = pair
    by_name = SequenceMatcher(None, one.path.name, other.path.name).ratio()
    return one.date == other.date, one.path.parent == other.path.parent, by_name


def _grid_rank(raster: MappedRaster) -> tuple[bool, float, Path]:
    """Degrees make pixels that are not square."""
    return raster.georeference.crs.is_geographic, float(f"{raster.gsd:.2g}"), raster.path


def _is_revisit(one: MappedRaster, other: MappedRaster, scaling: PixelMapping) -> bool:
    shared = one.footprint.intersection(other.footprint)
    share = shared.area / min(one.footprint.area, other.footprint.area)
    if one.date and other.date and one.date != other.date:
        return bool(share > _SLIVER)
    with suppress(InputError):  # it is reported in its turn
        return share > _SAME_PLACE and _look_different(one, other, scaling)
    return True


def _look_different(one: MappedRaster, other: MappedRaster, scaling: PixelMapping) -> bool:
    """Whether any patch that both show differs. Cuts of one picture agree, but for resampling and compression."""
    coarse, fine = sorted((one, other), key=lambda raster: -raster.gsd)
    places = fine.georeference.onto(coarse.georeference, fine.border)
    window = clipped_window(places.min(0), places.max(0), coarse.size)
    size = scaled_size(window_size(window), min(_COMPARED_SIDE / max(window_size(window)), 1))
    images = []
    for raster in (coarse, fine):
        surface = Mosaic([raster], open_scene, scaling, coarse.georeference)
        (x0, y0), (x1, y1) = coarse.georeference.onto(surface.grid, np.reshape(window, (2, 2))).round().astype(int)
        images.append(surface.read((x0, y0, x1, y1), size).mean(-1, dtype=np.float32))
    patch = (_COMPARED_PATCH, _COMPARED_PATCH)
    is_shared = cv2.erode(np.uint8(np.minimum(*images) > 0), np.ones((2 * _COMPARED_PATCH + 1,) * 2)) > 0
    return bool((np.abs(cv2.blur(images[0] - images[1], patch))[is_shared] > _MOST_DIFFERENCE).any())
