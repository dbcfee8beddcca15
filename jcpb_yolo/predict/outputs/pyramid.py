"""A scene's pixels as the viewer's tiles, in a folder beside its page."""

import math
from pathlib import Path, PurePath

import cv2
import numpy as np

from jcpb_yolo.files import Document
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.imagery.scenes import Scene, resized
from jcpb_yolo.imagery.windows import Size, scaled_size
from jcpb_yolo.pages.viewer import link
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import SourceSettings
from jcpb_yolo.sources.finding import Source

TILE, PREVIEW = 1024, 256


class Pyramids(Output[SourceSettings]):
    def write(self, prediction: Prediction) -> None:
        scene = prediction.scene
        folder = self.folder / tiles_of(prediction.source)
        for stale in folder.glob("*_*_*.jpg"):
            stale.unlink()
        if (top := _write_tile(scene, folder, _top_level(scene.size), 0, 0)) is not None:
            size = scaled_size(scene.size, PREVIEW / max(scene.size))
            write_image(folder / "preview.jpg", resized(top, size, antialias=True))


def tiles_of(source: Source) -> PurePath:
    return PurePath(f"{source.output}_tiles")


def described(source: Source, size: Size, folder: Path, page: PurePath, grid: np.ndarray) -> Document:
    """For the viewer. `grid` (K, K, 2) has the places on the page of evenly spread points of the scene."""
    tiles = sorted(file.stem for file in (folder / tiles_of(source)).glob("*_*_*.jpg"))
    where = {"name": source.name, "folder": link(page, tiles_of(source)), "grid": grid.round(2).tolist()}
    return where | {"size": size, "top": _top_level(size), "tiles": tiles, "visit": 0}


def grid_over(size: Size, points: int) -> np.ndarray:
    return np.stack(np.meshgrid(*(np.linspace(0, side, points) for side in size)), -1)


def _top_level(size: Size) -> int:
    return max(math.ceil(math.log2(max(size) / TILE)), 0)


def _write_tile(scene: Scene, folder: Path, level: int, column: int, row: int) -> np.ndarray | None:
    """Write a tile and all below it. Each is made from its four children, so the scene is read once."""
    span = TILE << level
    x0, y0 = column * span, row * span
    x1 = min(x0 + span, scene.size[0])
    y1 = min(y0 + span, scene.size[1])
    if x1 <= x0 or y1 <= y0 or not scene.has_ground((x0, y0, x1, y1)):
        return None
    if level:
        pixels = np.zeros((math.ceil((y1 - y0) / 2**level), math.ceil((x1 - x0) / 2**level), 3), np.uint8)
        for down, right in np.ndindex(2, 2):
            if (child := _write_tile(scene, folder, level - 1, 2 * column + right, 2 * row + down)) is not None:
                place = pixels[down * TILE // 2 :, right * TILE // 2 :][: TILE // 2, : TILE // 2]
                place[:] = cv2.resize(child, place.shape[1::-1], interpolation=cv2.INTER_AREA)
    else:
        pixels = scene.picture((x0, y0, x1, y1))
    write_image(folder / f"{level}_{column}_{row}.jpg", pixels)
    return pixels
