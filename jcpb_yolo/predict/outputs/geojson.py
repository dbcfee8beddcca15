"""Map layers: RFC 7946 GeoJSON, one file per georeferenced scene."""

import json

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.imagery.measures import Measures
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import SourceSettings

_DECIMALS = 8  # about a millimetre


def map_columns(found: Detections, outlines: np.ndarray) -> dict[str, np.ndarray]:
    length, width, bearing = Measures.of(outlines, found.headings)
    columns = {"score": found.scores.round(5), "length_m": length, "width_m": width, "bearing": bearing.round(2)}
    return columns if found.headings is None else columns | {"heading_conf": found.heading_confidences.round(3)}


class GeoJson(Output[SourceSettings]):
    def write(self, prediction: Prediction) -> None:
        found = prediction.detections
        outlines = prediction.on_the_map
        if outlines is None:
            raise InputError(f"{prediction.source.name} has no coordinate system or position, so it gets no GeoJSON")
        columns = map_columns(found, outlines)
        features = []
        for index, category in enumerate(found.classes.tolist()):
            properties = {"class": self.names[category]} | {key: values[index] for key, values in columns.items()}
            feature = {"type": "Feature", "geometry": _geometry(outlines[index]), "properties": properties}
            features.append(json.dumps(feature, ensure_ascii=False))
        text = '{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "\n]}\n"
        write_file(self.folder / f"{prediction.output}.geojson", text)


def _geometry(outline: np.ndarray) -> dict[str, object]:
    """Counter-clockwise, and cut in two where it crosses the antimeridian, as the RFC asks."""
    outline = outline.copy()
    outline[:, 0] = (outline[:, 0] + 180) % 360 - 180
    if np.ptp(outline[:, 0]) < 180:
        return {"type": "Polygon", "coordinates": _rings(outline)}
    outline[:, 0] %= 360
    west, east = list[np.ndarray](), list[np.ndarray]()
    for point, following in zip(outline, np.roll(outline, -1, 0), strict=True):
        (west if point[0] < 180 else east).append(point)
        if (point[0] < 180) != (following[0] < 180):
            crossing = point + (following - point) * (180 - point[0]) / (following[0] - point[0])
            west.append(crossing)
            east.append(crossing)
    return {"type": "MultiPolygon", "coordinates": [_rings(np.array(west)), _rings(np.array(east) - (360, 0))]}


def _rings(outline: np.ndarray) -> list[object]:
    x, y = (outline - outline[0]).T
    ring = outline if (x * np.roll(y, -1) - y * np.roll(x, -1)).sum() > 0 else outline[::-1]
    return [np.vstack([ring, ring[:1]]).round(_DECIMALS).tolist()]
