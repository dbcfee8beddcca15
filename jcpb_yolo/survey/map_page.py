"""`save_html=True` in a survey: all of its rasters and objects on one page, in the Mercator projection."""

from pathlib import Path, PurePath

import numpy as np

from jcpb_yolo.imagery.georeference import METRES_PER_DEGREE
from jcpb_yolo.pages import write_page
from jcpb_yolo.pages.viewer import INDEX, link, write_viewer
from jcpb_yolo.predict.outputs.pyramid import described, grid_over
from jcpb_yolo.predict.outputs.viewer import on_the_map, page_of, viewer_content
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.survey.inventory import Objects
from jcpb_yolo.survey.visits import Visit

_GRID_POINTS = 9
_SMALL = 2048  # px; a projection doesn't bend such a raster visibly


class MapPage:
    def __init__(self, sources: list[Source], visits: list[Visit], names: dict[int, str], is_partial: bool) -> None:
        self._sources = {source.name: source for source in sources}
        self._visits = visits
        self._names = names
        self._is_partial = is_partial
        self._parts: list[Objects] = []

    def add(self, objects: Objects) -> None:
        self._parts.append(objects)

    def write(self, folder: Path) -> None:
        if not self._parts:
            return
        rasters = [part.raster for part in self._parts]
        grids = []
        for raster in rasters:
            points = grid_over(raster.size, _GRID_POINTS if max(raster.size) > _SMALL else 2)
            grids.append(_mercator(raster.on_globe(points.reshape(-1, 2))).reshape(points.shape))
        every = np.concatenate([grid.reshape(-1, 2) for grid in grids])
        origin = every.min(0)
        pixel = min(own.gsd / np.cos(np.radians(own.footprint.centroid.y)) for own in rasters) / METRES_PER_DEGREE

        outlines, scores, classes, fronts = (
            np.concatenate([getattr(part.findings, field)[part.kept] for part in self._parts])
            for field in ("outlines", "scores", "classes", "heading_conf")
        )
        content = viewer_content(self._names, (_mercator(outlines) - origin) / pixel, scores, classes, fronts > 0)
        content |= on_the_map(outlines, fronts[:, None])
        content |= {"size": (np.ptp(every, axis=0) / pixel).tolist(), "is_partial": self._is_partial}
        content["visits"] = [visit.name for visit in self._visits]
        content["sources"] = [index for index, part in enumerate(self._parts) for _ in part.kept]
        if len(self._visits) > 1:
            content["changes"] = [change for part in self._parts for change in part.changes.tolist()]
        content["rasters"] = []
        for index, (raster, grid) in enumerate(zip(rasters, grids, strict=True)):
            source = self._sources[raster.name]
            own = described(source, raster.size, folder, PurePath(INDEX), (grid - origin) / pixel)
            content["rasters"].append(own | {"visit": raster.visit - 1})
            target = f"{link(page_of(source), PurePath(INDEX))}#{index}"
            write_page(folder / page_of(source), "redirect.html", title=raster.path.name, target=target)
        write_viewer(folder, PurePath(INDEX), folder.name, content)


def _mercator(degrees: np.ndarray) -> np.ndarray:
    """In degrees of the equator, with y downward."""
    return np.stack([degrees[..., 0], -np.degrees(np.arcsinh(np.tan(np.radians(degrees[..., 1]))))], -1)
