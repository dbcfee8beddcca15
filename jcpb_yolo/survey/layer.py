"""The fields of a survey's map layer."""

from pathlib import Path

import pyarrow as pa
from pyproj import CRS

from jcpb_yolo.imagery.measures import Measures
from jcpb_yolo.predict.layer_file import LayerFile
from jcpb_yolo.survey.inventory import Objects
from jcpb_yolo.survey.visits import Visit

_FIELDS = {"class": pa.string()} | dict.fromkeys(("score", "length_m", "width_m", "bearing"), pa.float64())
_SOURCE_FIELDS = {"source": pa.string(), "date": pa.string(), "visit": pa.int32()}
_CHANGE_FIELDS = {"visit_name": pa.string(), "change": pa.string()}


class Layer(LayerFile):
    def __init__(self, folder: Path, crs: CRS, visits: list[Visit], names: dict[int, str], has_headings: bool) -> None:
        self._visits = visits
        self._names = names
        fields = _FIELDS | ({"heading_conf": pa.float64()} if has_headings else {}) | _SOURCE_FIELDS
        fields |= _CHANGE_FIELDS if len(visits) > 1 else {}
        super().__init__(folder, crs, fields, "Polygon")

    def add_objects(self, objects: Objects) -> None:
        if not len(kept := objects.kept):
            return
        raster = objects.raster
        found = objects.findings
        outlines = found.outlines[kept]
        length, width, bearing = Measures.of(outlines, found.heading_conf[kept, None])
        columns = {
            "class": [self._names[index] for index in found.classes[kept].tolist()],
            "score": found.scores[kept].round(5),
            "length_m": length,
            "width_m": width,
            "bearing": bearing.round(2),
            "heading_conf": found.heading_conf[kept].round(3),
            "change": objects.changes,
        }
        shared = {"source": _as_utf8(raster.name), "date": raster.date or None, "visit": raster.visit}
        shared["visit_name"] = _as_utf8(self._visits[raster.visit - 1].name)
        columns |= {key: [value] * len(kept) for key, value in shared.items()}
        self.add(outlines, columns, raster.name)


def _as_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
