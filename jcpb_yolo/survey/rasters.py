"""A survey's rasters: what their headers say, and keeping a few of them open."""

import math
import re
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path, PurePath

import numpy as np
import shapely

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.gdal import open_raster, stored_turn
from jcpb_yolo.imagery.georeference import Georeference, read_georeference
from jcpb_yolo.imagery.opening import image_georeference, image_size, open_scene
from jcpb_yolo.imagery.rasters import RasterScene
from jcpb_yolo.imagery.remote import RemoteFile
from jcpb_yolo.imagery.scenes import ArrayScene, Scene
from jcpb_yolo.imagery.windows import Size, Window
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.survey.globe import Globe

_DATE = re.compile(r"(?<!\d)(19[6-9]\d|20\d\d)([-_]?)(\d\d)\2(\d\d)(?:\d{6})?(?!\d)")
_DATE_TAGS = ("ACQUISITIONDATETIME", "ACQUISITION_DATE", "NITF_IDATIM")  # TIFF's own date is that of saving
_POINTS_PER_SIDE = 8  # of a footprint, whose sides bend in another coordinate system
_MOST_OPEN = 64
_MOST_DECODED_PIXELS = 1 << 28  # of pictures, which are held whole


@dataclass(eq=False)
class MappedRaster:
    name: str  # its source's
    file: Path | RemoteFile
    size: Size
    georeference: Georeference
    gsd: float
    date: str
    globe: Globe = Globe(0.0)  # noqa: RUF009 - a tuple
    visit: int = 1
    inner: Window | None = None  # its pixels within a straight collar

    @property
    def path(self) -> PurePath:
        return PurePath(self.name)

    @cached_property
    def border(self) -> np.ndarray:
        """Points around it, in its pixels."""
        outline = shapely.box(*self.inner or (0, 0, *self.size)).segmentize(max(self.size) / _POINTS_PER_SIDE)
        return shapely.get_coordinates(outline)

    @cached_property
    def footprint(self) -> shapely.Polygon:
        return shapely.Polygon(self.on_globe(self.border))

    @property
    def longitude(self) -> float:
        return float(self.georeference.longitude_latitude(np.divide([self.size], 2))[0, 0])

    def on_globe(self, points: np.ndarray) -> np.ndarray:
        """The longitude and latitude of positions (N, 2) in its pixels."""
        return self.globe.outlines(self.georeference.longitude_latitude(points)[None])[0]


def read_mapped(source: Source) -> MappedRaster:
    file = RemoteFile.at(source.location, source.name) if source.kind == "url" else source.location
    if isinstance(file, Path):
        size = image_size(file)
        georeference = image_georeference(file)
    else:
        with open_raster(file) as raster:
            size = raster.width, raster.height
            georeference = read_georeference(raster, stored_turn(raster))
    if georeference is None or (gsd := georeference.gsd(size)) is None:
        raise InputError(f"{source.name} has no coordinate system or position, so it can't be part of a survey")
    with open_raster(file) as raster:
        tags = raster.tags() | raster.tags(ns="IMAGERY")
    path = PurePath(source.name)
    texts = [*(tags.get(tag, "") for tag in _DATE_TAGS), path.name, path.parent.name]
    return MappedRaster(source.name, file, size, georeference, gsd, next(filter(None, map(_date_in, texts)), ""))


def _date_in(text: str) -> str:
    for year, _, month, day in _DATE.findall(text):
        with suppress(ValueError):
            return date(int(year), int(month), int(day)).isoformat()
    return ""


class OpenRasters:
    """The scenes used last, each with its own stretch. One that is dropped closes when its last reader is done."""

    def __init__(self, scaling: PixelMapping) -> None:
        self.scaling = scaling
        self._scenes: OrderedDict[MappedRaster, Scene] = OrderedDict()
        self._lock = threading.Lock()

    def __getitem__(self, raster: MappedRaster) -> Scene:
        with self._lock:
            if raster not in self._scenes:
                self._make_room()
                opener = open_scene if isinstance(raster.file, Path) else RasterScene
                self._scenes[raster] = opener(raster.file, self.scaling)  # type: ignore[arg-type]
            self._scenes.move_to_end(raster)
            return self._scenes[raster]

    def _make_room(self) -> None:
        while len(self._scenes) >= _MOST_OPEN or self._decoded_pixels() > _MOST_DECODED_PIXELS:
            self._scenes.popitem(last=False)

    def _decoded_pixels(self) -> int:
        return sum(math.prod(scene.size) for scene in self._scenes.values() if isinstance(scene, ArrayScene))
