"""Reading a scene on another grid of pixels, such as one that is square on the ground."""

import math
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import cv2
import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.channels import in_parts
from jcpb_yolo.imagery.scenes import Scene, reading_size, resized
from jcpb_yolo.imagery.windows import Size, Window, clipped_window, corners_of, window_size

if TYPE_CHECKING:
    from jcpb_yolo.imagery.georeference import Georeference

SAME_PIXEL = 1e-3  # px
_REACH = 2  # px, of cubic interpolation


def warped(scene: Scene, places: np.ndarray, size: Size) -> np.ndarray:
    """An image of `size` whose corners lie at `places` (4, 2) in the scene. Fill, and nothing else, is pure black."""
    own = corners_of((0, 0, *size))
    is_aligned = np.abs(places - own - places[0].round()).max() < SAME_PIXEL
    margin = -SAME_PIXEL if is_aligned else _REACH
    window = clipped_window(places.min(0) - margin, np.ceil(places.max(0) + margin), scene.size)
    to_image = cv2.getAffineTransform(np.float32(places[:3] - places[0]), np.float32(own[:3]))[:, :2]
    gains = np.minimum(np.linalg.norm(to_image, axis=0) + SAME_PIXEL, 1.0)
    width, height = np.maximum(np.round(gains * window_size(window)), 1).astype(int).tolist()
    pixels = scene.read(window, window_size(window) if is_aligned else (width, height))
    if not scene.has_fill:
        pixels = np.maximum(pixels, 1)
    if is_aligned and pixels.shape[1::-1] == size:
        return pixels
    in_pixels = (places - window[:2]) * pixels.shape[1::-1] / window_size(window)
    # Across a tile, a change of projection is a homography to far less than a pixel.
    matrix = cv2.getPerspectiveTransform(np.float32(in_pixels - 0.5), np.float32(own - 0.5))
    is_ground = cv2.warpPerspective(cv2.extractChannel(pixels, 0), matrix, size, flags=cv2.INTER_NEAREST)
    warp = partial(cv2.warpPerspective, M=matrix, dsize=size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    image = np.maximum(in_parts(warp, pixels), 1)
    image[is_ground == 0] = 0
    return image


def squaring(georeference: "Georeference | None", size: Size) -> tuple[np.ndarray, Size] | None:
    """The matrix from a scene's pixels to square ones, and its size in those. None if they are square already."""
    linear = georeference.squaring(size) if georeference else None
    return None if linear is None else placed(linear, size)


def placed(linear: np.ndarray, size: Size) -> tuple[np.ndarray, Size]:
    """The matrix that maps a scene by `linear` (2, 2) and moves it to the origin, and the size that then holds it."""
    corners = corners_of((0, 0, *size)) @ linear.T
    matrix = np.vstack([np.column_stack([linear, -corners.min(0)]), [0, 0, 1]])
    width, height = np.ptp(corners, axis=0)
    return matrix, (math.ceil(width), math.ceil(height))


class WarpedScene(Scene):
    has_fill = True

    def __init__(self, scene: Scene, matrix: np.ndarray, size: Size, antialias: bool) -> None:
        """`matrix` leads from the pixels of `scene` to this one's."""
        self.matrix = matrix
        self.size = size
        self.dtype = scene.dtype
        self._scene = scene
        self._back = np.linalg.inv(matrix)
        self._antialias = antialias

    @property
    def georeference(self) -> "Georeference | None":
        own = self._scene.georeference
        return own._replace(matrix=own.matrix @ self._back) if own else None

    def in_source(self, points: np.ndarray) -> np.ndarray:
        return projected(self._back, points.reshape(-1, 2)).reshape(points.shape)

    def read(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        window = window or (0, 0, *self.size)
        image = warped(self._scene, self.in_source(corners_of(window)), reading_size(window, size))
        return resized(image, size, self._antialias)

    def sample_pixels(self) -> np.ndarray:
        return self._scene.sample_pixels()


def squared(scene: Scene, antialias: bool) -> Scene:
    """The scene in square ground pixels. In degrees at 60° north, a raster's own are twice as tall as wide."""
    with suppress(InputError):  # a bad coordinate system is reported by whatever needs the map
        if found := squaring(scene.georeference, scene.size):
            return WarpedScene(scene, *found, antialias)
    return scene
