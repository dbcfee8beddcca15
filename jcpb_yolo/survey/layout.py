"""A survey's rasters as the detector's requests. Each answers for its own ground, from its own pixels.

Neighbours of its visit only lend what lies beyond that ground, so that an object on the border is whole. What two
rasters both find is sorted out afterwards, on the map. A request is one raster, so it resumes like any other file.
"""

import hashlib
import math
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.detect.request import SceneRequest, Share, SharedWork
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.predict.filters import has_wanted_size
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.predict.progress import Stamps
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import PredictSettings
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.survey.areas import read_areas
from jcpb_yolo.survey.findings import Findings
from jcpb_yolo.survey.globe import Globe
from jcpb_yolo.survey.ground import seen_ground, windows_to_read, within_collar
from jcpb_yolo.survey.mosaic import Mosaic
from jcpb_yolo.survey.pairing import MOST_SHIFT
from jcpb_yolo.survey.rasters import MappedRaster, OpenRasters, read_mapped
from jcpb_yolo.survey.sites import Grid, Neighbourhood, Site, find_sites
from jcpb_yolo.survey.visits import find_visits

_MOST_PROBED_VISITS = 3
_MOST_TRIMMED_PIXELS = 1 << 25
_SLIVER = 1e-3  # of a raster
_BORDER = 4  # px, and a quarter of a box's width: how far two rasters may disagree on where its centre lies


class Survey:
    def __init__(self, sources: list[Source], scaling: PixelMapping, settings: PredictSettings) -> None:
        if others := [source.name for source in sources if source.kind not in {"image", "url"}]:
            raise InputError(f"layer= and aoi= need rasters on a map, and {others[0]} is not an image file")
        self._settings = settings
        self.scenes = OpenRasters(scaling)
        self._work = SharedWork()
        self._failures: dict[str, InputError] = {}
        self._by_name: dict[str, MappedRaster] = {}
        self._probed: dict[tuple[object, ...], list[Scene]] = {}
        sources = list({source.name: source for source in reversed(sources)}.values())[::-1]
        self._read_headers(sources)
        rasters = list(self._by_name.values())
        self.visits = find_visits(rasters, settings.visits)
        for number, visit in enumerate(self.visits, 1):
            for raster in visit.rasters:
                raster.visit = number
        self.everywhere = Neighbourhood(rasters)
        self.joins = settings.fuse is not False
        sites = list(find_sites(self.everywhere)) if self.joins else [Site([raster]) for raster in rasters]
        self._site_of = {raster: site for site in sites for raster in site.rasters}
        self.areas = read_areas(Path(settings.aoi), rasters[0].globe) if settings.aoi else None
        self.wanted = [raster for raster in rasters if not self.areas or len(self.areas.near(raster.footprint))]
        if not self.wanted:
            raise InputError(self._miss())
        self.has_faint_boxes = any(map(self._overlapping, self.wanted))  # they tell what is gone from what is doubtful
        self.sources = self._with_contexts(sources, sites)
        LOGGER.info(f"Rasters: {len(rasters)}, of which {len(self.wanted)} are to be looked at.")
        if len(self.visits) > 1:
            LOGGER.info(f"Visits, from the earliest: {', '.join(visit.name for visit in self.visits)}.")

    def requests(self, shards: dict[int, int]) -> Generator[SceneRequest, None, None]:
        for index, shard in shards.items():
            name = self.sources[index].name
            raster = self._by_name.get(name, self.wanted[0])  # one that failed needs some scene all the same
            site = self._site_of[raster]
            mosaic = Mosaic(site.grid_of(raster), site, raster.visit, self.scenes, raster, self.areas)
            share = self._share(mosaic, raster)
            yield SceneRequest(mosaic, name, index, shard=shard, share=share, failure=self._failures.get(name))

    def place(self, prediction: Prediction, thresholds: np.ndarray) -> Prediction:
        """From the boxes around a raster to its findings, and to its own objects in its own pixels."""
        mosaic = prediction.scene
        assert isinstance(mosaic, Mosaic)
        raster = self._by_name[prediction.source.name]
        found = prediction.detections
        centres = shapely.points(found.boxes[:, :2])
        found = found[shapely.dwithin(mosaic.footprint(raster), centres, _BORDER + found.boxes[:, 3] / 4)]
        outlines = raster.globe.outlines(mosaic.georeference.longitude_latitude(found.corners))
        moved = found.with_corners(mosaic.georeference.onto(raster.georeference, found.corners))
        alone = Grid(raster.georeference, raster.size, raster.gsd)
        scene = Mosaic(alone, Neighbourhood([raster]), raster.visit, self.scenes, raster, self.areas, True)
        prediction = replace(prediction, scene=scene, detections=moved, outlines=outlines)
        is_listed = (found.scores > thresholds[found.classes]) & has_wanted_size(prediction, self._settings)
        if self.areas:
            is_listed &= self.areas.holds(outlines.mean(1))
        ground = self._ground(raster)
        is_own = shapely.intersects_xy(ground, *outlines.mean(1).T)
        findings = Findings(outlines, found.scores, found.classes, found.heading_confidences, is_listed, is_own, ground)
        is_shown = is_listed & (is_own | ~self._lies_on_a_neighbour(raster, findings.centres))
        return replace(prediction, detections=moved[is_shown], outlines=outlines[is_shown], record=findings.to_bytes())

    def _read_headers(self, sources: list[Source]) -> None:
        for source in sources:
            try:
                self._by_name[source.name] = self._without_collar(read_mapped(source))
            except InputError as error:
                self._failures[source.name] = error
        if not self._by_name:
            raise next(iter(self._failures.values()))
        globe = Globe.around(np.array([raster.longitude for raster in self._by_name.values()]))
        for raster in self._by_name.values():
            raster.globe = globe

    def _without_collar(self, raster: MappedRaster) -> MappedRaster:
        """A collar must not move the tiles or change the zoom. Where only part is read, it is left to the mosaic."""
        is_small = isinstance(raster.file, Path) and math.prod(raster.size) <= _MOST_TRIMMED_PIXELS
        if is_small and not self._settings.aoi:
            raster.inner = within_collar(self.scenes[raster])
        return raster

    def _with_contexts(self, sources: list[Source], sites: list[Site]) -> list[Source]:
        """Those to look at. A raster's boxes depend on its whole site, which sets its zoom and its tiles."""
        stamps = Stamps()
        contexts = {}
        for site in sites:
            files = [(raster.name, raster.visit, stamps.of(raster.file)) for raster in site.rasters]
            near = [other.name for raster in site.rasters for other in self.everywhere.around(raster, MOST_SHIFT)]
            contexts[site] = hashlib.sha256(repr((files, near, self.has_faint_boxes)).encode()).hexdigest()
        by_name = {raster.name: contexts[self._site_of[raster]] for raster in self.wanted}
        by_name |= dict.fromkeys(self._failures, "")
        return [replace(source, context=by_name[source.name]) for source in sources if source.name in by_name]

    def _share(self, mosaic: Mosaic, raster: MappedRaster) -> Share:
        site = self._site_of[raster]
        kind = site, mosaic.grid.pixel
        if kind not in self._probed:
            first = next(other for other in site.rasters if other is raster or _has_like_pixels(other, raster))
            visits = sorted({other.visit for other in site.rasters})
            spread = np.unique(np.linspace(0, len(visits) - 1, _MOST_PROBED_VISITS).round().astype(int))
            grid = site.grid_of(first)
            self._probed[kind] = [Mosaic(grid, site, visits[i], self.scenes, None, self.areas, True) for i in spread]
        lattice = site, raster.visit, mosaic.grid.key
        return Share(mosaic.footprint(raster).bounds, self._work, self._probed[kind], lattice, mosaic.is_contested)

    def _overlapping(self, raster: MappedRaster) -> list[MappedRaster]:
        own = raster.footprint
        return [
            other
            for other in self.everywhere.around(raster, 0)
            if own.intersection(other.footprint).area > _SLIVER * min(own.area, other.footprint.area)
        ]

    def _ground(self, raster: MappedRaster) -> shapely.Geometry:
        """It is measured only where something depends on it."""
        if self.areas:
            shapes = self.areas.near(raster.footprint)
        else:
            shapes = np.array([other.footprint for other in self._overlapping(raster)], object)
        if not (windows := windows_to_read(raster, shapes)):
            return raster.footprint
        return seen_ground(raster, self.scenes[raster], windows)

    def _lies_on_a_neighbour(self, raster: MappedRaster, centres: np.ndarray) -> np.ndarray:
        neighbours = [other for other in self._site_of[raster].around(raster) if other.visit == raster.visit]
        return np.any([shapely.contains_xy(other.footprint, *centres.T) for other in neighbours], axis=0)

    def _miss(self) -> str:
        assert self.areas
        shapes = self.areas.polygons.geometries, [raster.footprint for raster in self.everywhere.rasters]
        own, theirs = (np.reshape(shapely.total_bounds(part), (2, 2)).mean(0).round(4).tolist() for part in shapes)
        aoi = self._settings.aoi
        return f"{aoi} misses the imagery: it lies at longitude and latitude {own}, and the rasters at {theirs}"


def _has_like_pixels(one: MappedRaster, other: MappedRaster) -> bool:
    a, b = one.georeference, other.georeference
    return a.crs == b.crs and np.allclose(a.matrix[:2, :2], b.matrix[:2, :2], rtol=1e-6, atol=0)
