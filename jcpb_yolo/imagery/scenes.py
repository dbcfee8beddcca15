"""Images as scenes: anything that can hand out a window of 8-bit pixels, in the order of channels.py."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import cv2
import numpy as np
from typing_extensions import Self

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.bands import FileBands
from jcpb_yolo.imagery.channels import colour_of, in_parts
from jcpb_yolo.imagery.fill import blacken, untagged_fill
from jcpb_yolo.imagery.stretch import choose_stretch, measure_levels, to_channels
from jcpb_yolo.imagery.tiling import tile_windows
from jcpb_yolo.imagery.windows import Size, Window, scaled_size, window_size

if TYPE_CHECKING:
    from jcpb_yolo.imagery.georeference import Georeference

MOST_DECODED_PIXELS = 1 << 30  # OpenCV's own limit
_MOST_READ_PIXELS = 1 << 25
_SAMPLES_ACROSS = 4  # for each pixel of a shrunk window; `resized` looks at no more


class Scene(ABC):
    size: Size
    dtype: str
    has_fill = False  # if so, its fill is read as pure black, and nothing else is

    @property
    def georeference(self) -> "Georeference | None":
        return None

    def has_ground(self, window: Window) -> bool:
        """False only where it is known, without reading, that there is nothing to see."""
        return True

    def ground_windows(self, side: int) -> list[Window]:
        """Tiles that cover its ground, row by row."""
        return tile_windows(self.size, side, 0)

    def sample(self, window: Window, size: Size) -> np.ndarray:
        """Single pixels from across `window`, none mixed with another."""
        x0, y0, x1, y1 = window
        rows = ((np.arange(size[1]) + 0.5) * (y1 - y0) / size[1]).astype(int)
        columns = ((np.arange(size[0]) + 0.5) * (x1 - x0) / size[0]).astype(int)
        return self.read(window)[rows][:, columns]

    @abstractmethod
    def read(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        """The pixels of `window`, by default the whole scene, resized to `size`."""

    def picture(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        """As `read`, but only in colour."""
        return colour_of(self.read(window, size))

    @abstractmethod
    def sample_pixels(self) -> np.ndarray:
        """Raw values (N, bands) from across the scene, without its fill, to measure a stretch on."""

    def close(self) -> None:  # noqa: B027 - most scenes hold nothing open
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ArrayScene(Scene):
    """Pixels in memory: (H, W) grey, (H, W, 3 or 4) in OpenCV's BGR order, or more bands in file order."""

    def __init__(
        self,
        pixels: np.ndarray,
        scaling: PixelMapping,
        name: object = "the array",
        transparent: np.ndarray | None = None,
    ) -> None:
        if pixels.ndim not in {2, 3} or not pixels.size or pixels.dtype.kind not in "uif":
            raise InputError(f"{name} must be numbers of shape (H, W) or (H, W, bands); got {pixels.shape}")
        pixels = np.atleast_3d(pixels)
        self._antialias = scaling.antialias
        self._fill = transparent
        self.size = (pixels.shape[1], pixels.shape[0])
        self.dtype = pixels.dtype.name
        count = pixels.shape[2]
        if count == 3 and self.dtype == "uint8" and not (scaling.bands or scaling.stretch) and transparent is None:
            self._raw = self._pixels = pixels
            return
        file_order = [2, 1, 0, 3] if count in {3, 4} else list(range(count))
        self._raw = pixels[..., [file_order[band - 1] for band in FileBands.unnamed(count).choose(scaling, name)]]
        if self.dtype != "uint8":
            self._add_fill(~np.isfinite(self._raw).any(-1))
            if (value := untagged_fill(self.sample_pixels(), self._raw[[0, 0, -1, -1], [0, -1, 0, -1]])) is not None:
                self._add_fill((self._raw == value).all(-1))
        stretch = choose_stretch(scaling, self.dtype, lambda: measure_levels(self.sample_pixels()), name)
        self._pixels = to_channels(self._raw, stretch)
        if self._fill is not None:
            self.has_fill = True
            blacken(self._pixels, self._fill)

    @classmethod
    def of_image(cls, image: np.ndarray, antialias: bool) -> "ArrayScene":
        """For what another scene has read."""
        scene = cls(image[..., :3], PixelMapping(antialias=antialias))
        scene._pixels = image
        return scene

    def read(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        x0, y0, x1, y1 = window or (0, 0, *self.size)
        return resized(self._pixels[y0:y1, x0:x1], size, self._antialias)

    def sample_pixels(self) -> np.ndarray:
        step = max(max(self.size) // 1024, 1)
        values = self._raw[::step, ::step]
        return values.reshape(-1, values.shape[2]) if self._fill is None else values[~self._fill[::step, ::step]]

    def _add_fill(self, fill: np.ndarray) -> None:
        if fill.any():
            self._fill = fill if self._fill is None else self._fill | fill


def reading_size(window: Window, size: Size | None) -> Size:
    """How finely to read a window that will be resized to `size`."""
    native = window_size(window)
    if size is None:
        return native
    affordable = math.sqrt(_MOST_READ_PIXELS / math.prod(size))
    sampled = scaled_size(size, max(min(_SAMPLES_ACROSS, affordable), 1))
    return min(native, sampled, key=math.prod)


def resized(pixels: np.ndarray, size: Size | None, antialias: bool) -> np.ndarray:
    if size is None or size == (pixels.shape[1], pixels.shape[0]):
        return pixels
    return in_parts(lambda part: _resized(part, size, antialias), pixels)


def _resized(pixels: np.ndarray, size: Size, antialias: bool) -> np.ndarray:
    if not antialias or size[0] > pixels.shape[1] or size[1] > pixels.shape[0]:
        return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
    if pixels.shape[1] > 2 * size[0]:  # averaging every pixel of a 4K photo would take seven times as long
        pixels = cv2.resize(pixels, scaled_size(size, 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
