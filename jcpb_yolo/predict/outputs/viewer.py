"""A page for each scene that opens from disk, with the scene's pixels as a pyramid of tiles beside it."""

import json
import math
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.imagery.drawing import colour
from jcpb_yolo.imagery.measures import Measures
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import SourceSettings

_TILE = 1024


class Viewer(Output[SourceSettings]):
    def write(self, prediction: Prediction) -> None:
        if prediction.frame:
            raise InputError(f"save_html=True shows still images, and {prediction.source.name} is a video")
        scene = prediction.scene
        found = prediction.detections
        tiles = self.folder / f"{prediction.output}_tiles"
        top = max(math.ceil(math.log2(max(scene.size) / _TILE)), 0)
        _write_tile(scene, tiles, top, 0, 0)
        content = {
            "title": Path(prediction.source.name).name,
            "size": scene.size,
            "tiles": {"folder": tiles.name, "side": _TILE, "top": top},
            "classes": [{"name": name, "rgb": colour(index)[::-1]} for index, name in self.names.items()],
            "corners": found.corners.round(1).ravel().tolist(),
            "scores": found.scores.round(4).tolist(),
            "categories": found.classes.tolist(),
            "fronts": np.isfinite(found.heading_angles).astype(int).tolist(),
            "measures": {title: values.round(2).tolist() for title, values in self._measures(prediction).items()},
        }
        page = files("jcpb_yolo.predict.outputs").joinpath("viewer.html").read_text("utf-8")
        text = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")  # or a name could end the script
        write_file(self.folder / f"{prediction.output}.html", page.replace("CONTENT", text))

    def _measures(self, prediction: Prediction) -> dict[str, np.ndarray]:
        boxes, gsd = prediction.detections.boxes, self.options.gsd
        if not gsd and (outlines := prediction.on_the_map) is not None:
            length, width, bearing = Measures.of(outlines, prediction.detections.headings)
            return {"Length, m": length, "Width, m": width, "Bearing, °": bearing}
        unit = "m" if gsd else "px"
        (length, width) = boxes[:, 2:4].T * (gsd or 1)
        return {f"Length, {unit}": length, f"Width, {unit}": width, "Angle, °": np.degrees(boxes[:, 4])}


def _write_tile(scene: Scene, folder: Path, level: int, column: int, row: int) -> np.ndarray | None:
    """Write a tile and all below it. Each is made from its four children, so the scene is read once."""
    span = _TILE << level
    x0, y0 = column * span, row * span
    x1 = min(x0 + span, scene.size[0])
    y1 = min(y0 + span, scene.size[1])
    if x1 <= x0 or y1 <= y0 or not scene.has_ground((x0, y0, x1, y1)):
        return None
    if level:
        pixels = np.zeros((math.ceil((y1 - y0) / 2**level), math.ceil((x1 - x0) / 2**level), 3), np.uint8)
        for down, right in np.ndindex(2, 2):
            if (child := _write_tile(scene, folder, level - 1, 2 * column + right, 2 * row + down)) is not None:
                place = pixels[down * _TILE // 2 :, right * _TILE // 2 :][: _TILE // 2, : _TILE // 2]
                place[:] = cv2.resize(child, place.shape[1::-1], interpolation=cv2.INTER_AREA)
    else:
        pixels = scene.picture((x0, y0, x1, y1))
    write_image(folder / f"{level}_{column}_{row}.jpg", pixels)
    return pixels
