"""A survey: rasters that are looked at as surfaces, each answering for the objects whose centres it holds.

A raster's job runs the surface's own tiles around it, so the boxes are those that one large file would give. Jobs stay
one a raster, which lets them resume and be shared out like any others.
"""

import hashlib
from collections.abc import Generator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.detect.request import SceneRequest, Share, SharedWork
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document, stamp
from jcpb_yolo.geometry import fit_boxes
from jcpb_yolo.geometry.headings import fronts_of
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.stretch import choose_stretch, measure_levels
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import PredictSettings
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.survey.areas import densified, read_areas
from jcpb_yolo.survey.mosaic import MappedRaster, Mosaic
from jcpb_yolo.survey.visits import find_visits, read_mapped

_OPEN_RASTERS = 32
_MEASURED_RASTERS = 16


class Survey:
    def __init__(self, sources: list[Source], scaling: PixelMapping, settings: PredictSettings) -> None:
        if others := [source.name for source in sources if source.kind != "image"]:
            raise InputError(f"layer= and aoi= need rasters on a map, and {others[0]} is not an image file")
        self._areas = read_areas(Path(settings.aoi)) if settings.aoi else None
        self._open = lru_cache(_OPEN_RASTERS)(open_scene)
        self._work = SharedWork()
        self._failures: dict[Path, InputError] = {}
        rasters = []
        for path in dict.fromkeys(source.location for source in sources):
            try:
                rasters.append(read_mapped(path))
            except InputError as error:
                self._failures[path] = error
        if not rasters:
            raise next(iter(self._failures.values()))
        self._places: dict[Path, tuple[Mosaic, int]] = {}
        self._wanted: dict[Mosaic, Mosaic] = {}
        notes = self._lay_out(rasters, scaling, settings.fuse)
        if not notes:
            raise InputError(self._miss(str(settings.aoi), rasters))
        once = {source.location: source for source in reversed(sources)}
        self.sources = [
            replace(source, **notes.get(source.location, {}))
            for source in sources
            if once[source.location] is source and (source.location in notes or source.location in self._failures)
        ]

    def requests(self, shards: dict[int, int]) -> Generator[SceneRequest, None, None]:
        for index, shard in shards.items():
            source = self.sources[index]
            if failure := self._failures.get(source.location):
                yield SceneRequest(
                    next(iter(self._places.values()))[0], source.name, index, shard=shard, failure=failure
                )
                continue
            surface, member = self._places[source.location]
            share = Share(surface.footprints.geometries[member].bounds, self._work, self._wanted[surface])
            yield SceneRequest(surface, source.name, index, shard=shard, share=share)

    def place(self, prediction: Prediction) -> Prediction:
        """From the surface's boxes around a raster to its own, in its own pixels."""
        surface, member = self._places[prediction.source.location]
        raster = surface.rasters[member]
        found = prediction.detections
        found = found[surface.owners(found.boxes[:, :2]) == member]
        outlines = surface.grid.outlines(found.corners)
        if self._areas:
            inside = np.unique(self._areas.holding(outlines)[0])
            found, outlines = found[inside], outlines[inside]
        scene = self._clipped(Mosaic([raster], self._open, surface.scaling))
        return replace(prediction, scene=scene, detections=_moved(found, surface, raster), outlines=outlines)

    def _lay_out(self, rasters: list[MappedRaster], scaling: PixelMapping, fuse: bool | None) -> dict[Path, Document]:
        """Build the surfaces. Returns what the sources of the wanted rasters must say of them."""
        notes: dict[Path, dict[str, object]] = {}
        visits = find_visits(rasters, scaling, fuse)
        for visit in visits:
            if not (wanted := [raster for raster in visit.rasters if self._is_wanted(raster)]):
                continue
            shared = self._with_one_stretch(visit.rasters, scaling)
            surface = Mosaic(visit.rasters, self._open, shared)
            self._wanted[surface] = self._clipped(copy(surface))
            self._places |= {raster.path: (surface, member) for member, raster in enumerate(visit.rasters)}
            stamps = hashlib.sha256(repr([(r.path, stamp(r.path)) for r in visit.rasters]).encode()).hexdigest()
            notes |= {raster.path: {"visit": visit.number, "date": raster.date, "context": stamps} for raster in wanted}
        LOGGER.info(f"Rasters: {len(rasters)}, of which {len(notes)} are to be looked at. Surfaces: {len(visits)}.")
        if again := [visit.rasters[0].path for visit in visits if visit.number > 1]:
            LOGGER.warning(f"{again[0]} shows a place again, so it is counted as another visit; fuse=True joins them.")
        return notes

    def _is_wanted(self, raster: MappedRaster) -> bool:
        return not self._areas or len(self._areas.polygons.query(raster.footprint, "intersects")) > 0

    def _clipped(self, surface: Mosaic) -> Mosaic:
        if self._areas:
            # Far from its own zone a projection fails, so the areas are cut to the surface first.
            extent = shapely.box(*shapely.total_bounds([raster.footprint for raster in surface.rasters]))
            near = self._areas.polygons.geometries[self._areas.polygons.query(extent, "intersects")]
            parts = densified(shapely.intersection(near, extent.buffer(extent.length / 100)))
            in_pixels = shapely.transform(parts, lambda points: surface.grid.pixels(points, "OGC:CRS84"))
            surface.area = shapely.union_all(shapely.make_valid(in_pixels))
            shapely.prepare(surface.area)
        return surface

    def _with_one_stretch(self, rasters: list[MappedRaster], scaling: PixelMapping) -> PixelMapping:
        """Stretches of their own would draw the rasters' borders into the picture."""
        with suppress(InputError):  # it is reported in its turn
            scenes = [self._open(raster.path, scaling) for raster in rasters[:: len(rasters) // _MEASURED_RASTERS + 1]]
            if len(scenes) > 1 and (dtype := scenes[0].dtype) != "uint8":
                values = np.concatenate([scene.sample_pixels() for scene in scenes if scene.dtype == dtype])
                stretch = choose_stretch(scaling, dtype, lambda: measure_levels(values), rasters[0].path)
                return replace(scaling, stretch=None, band_stretches=stretch, dtype=dtype, is_given=True)
        return scaling

    def _miss(self, aoi: str, rasters: list[MappedRaster]) -> str:
        assert self._areas
        shapes = self._areas.polygons.geometries, [raster.footprint for raster in rasters]
        own, theirs = (np.reshape(shapely.total_bounds(part), (2, 2)).mean(0).round(4).tolist() for part in shapes)
        return f"{aoi} misses the imagery: it lies at longitude and latitude {own}, and the rasters at {theirs}"


def _moved(found: Detections, surface: Mosaic, raster: MappedRaster) -> Detections:
    if not len(found):
        return found
    corners = surface.grid.onto(raster.georeference, found.corners)
    headings = None if found.headings is None else fronts_of(corners) * found.heading_confidences[:, None]
    return replace(found, boxes=fit_boxes(corners), headings=headings)
