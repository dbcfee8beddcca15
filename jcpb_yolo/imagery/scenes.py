"""Images as scenes: anything that can hand out a window of 8-bit BGR pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from jcpb_yolo.config import Scaling
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.imagery.stretch import choose_bands, to_bgr, value_range

RASTER_SUFFIXES = {".tif", ".tiff", ".jp2"}  # read a window at a time
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp"} | RASTER_SUFFIXES
MOST_DECODED_PIXELS = 1 << 30  # OpenCV's own limit
_HEADER_READERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    WebPImagePlugin.WebPImageFile,
)
_EXIF_ORIENTATION = 0x0112

Window = tuple[int, int, int, int]  # x0, y0, x1, y1
Size = tuple[int, int]  # width, height


class Scene(ABC):
    size: Size
    dtype: str
    georeference: Any = None  # a rasters.Georeference, if the file has one

    @abstractmethod
    def read(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        """The pixels of `window`, by default the whole scene, resized to `size`."""

    @abstractmethod
    def sample_values(self) -> np.ndarray:
        """Valid raw values from across the scene, to measure a stretch on."""

    def close(self) -> None:  # noqa: B027 - most scenes hold nothing open
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ArrayScene(Scene):
    """Pixels in memory: (H, W) grey, (H, W, 3 or 4) in OpenCV's BGR order, or more bands in file order."""

    def __init__(self, pixels: np.ndarray, scaling: Scaling, name: object = "the array") -> None:
        if pixels.ndim not in {2, 3} or not pixels.size or pixels.dtype.kind not in "uif":
            raise InputError(f"{name} must be numbers of shape (H, W) or (H, W, bands); got {pixels.shape}")
        pixels, self._antialias = np.atleast_3d(pixels), scaling.antialias
        self.size, self.dtype = (pixels.shape[1], pixels.shape[0]), pixels.dtype.name
        if pixels.shape[2] == 3 and self.dtype == "uint8" and not (scaling.bands or scaling.stretch):
            self._raw = self._pixels = pixels
            return
        count = pixels.shape[2]
        file_order = [2, 1, 0, 3] if count in {3, 4} else list(range(count))
        self._raw = pixels[..., [file_order[band - 1] for band in choose_bands(scaling, count, name)]]
        self._pixels = to_bgr(self._raw, value_range(scaling, self.dtype, self.sample_values))

    def read(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        x0, y0, x1, y1 = window or (0, 0, *self.size)
        return resized(self._pixels[y0:y1, x0:x1], size, self._antialias)

    def sample_values(self) -> np.ndarray:
        step = max(max(self.size) // 1024, 1)
        values = self._raw[::step, ::step]
        return values[np.isfinite(values)]


def scaled_size(size: Size, gain: float) -> Size:
    return max(round(size[0] * gain), 1), max(round(size[1] * gain), 1)


def clipped_window(start: np.ndarray, stop: np.ndarray, size: Size) -> Window:
    """The part of `start` to `stop` inside a scene of `size`, never less than one pixel."""
    x0, y0 = np.clip(start, 0, np.subtract(size, 1)).astype(int).tolist()
    x1, y1 = np.clip(stop, (x0 + 1, y0 + 1), size).astype(int).tolist()
    return x0, y0, x1, y1


def resized(pixels: np.ndarray, size: Size | None, antialias: bool) -> np.ndarray:
    if size is None or size == (pixels.shape[1], pixels.shape[0]):
        return pixels
    if not antialias or size[0] > pixels.shape[1] or size[1] > pixels.shape[0]:
        return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
    if pixels.shape[1] > 2 * size[0]:  # averaging every pixel of a 4K photo would take seven times as long
        pixels = cv2.resize(pixels, scaled_size(size, 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def open_scene(path: Path, scaling: Scaling) -> Scene:
    """The image file at `path`, turned upright if its EXIF says so."""
    if path.suffix.lower() in RASTER_SUFFIXES:
        from jcpb_yolo.imagery.rasters import RasterScene

        with _reading(path):
            return RasterScene(path, scaling)
    return ArrayScene(decode_image(path), scaling, path)


def decode_image(path: Path) -> np.ndarray:
    """A JPEG, PNG, BMP or WebP file as BGR, at its own bit depth."""
    image_size(path)  # refuses what is too large before decoding it
    with _reading(path):
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise InputError(f"{path} is damaged or cut short")
    return pixels


def write_image(path: Path, pixels: np.ndarray) -> None:
    write_file(path, cv2.imencode(path.suffix, pixels)[1].data)  # cv2.imwrite hides a full disk


def image_size(path: Path) -> Size:
    """The size that `open_scene` will give, from the file's header alone."""
    with _reading(path):
        if path.suffix.lower() in RASTER_SUFFIXES:
            from jcpb_yolo.imagery.rasters import open_raster

            with open_raster(path) as raster:
                return raster.width, raster.height
        # Not Image.open: it refuses big scenes, and the engine patches it to install packages.
        for reader in _HEADER_READERS:
            with suppress(SyntaxError), reader(path) as image:
                exif = Image.Exif()
                exif.load(image.info.get("exif", b""))
                width, height = image.size
                if width * height > MOST_DECODED_PIXELS:
                    raise InputError(f"{path} is {width}x{height}, over 2^30 pixels; save it as a tiled GeoTIFF")
                return (height, width) if exif.get(_EXIF_ORIENTATION) in {5, 6, 7, 8} else (width, height)
    raise InputError(f"{path} is not a JPEG, PNG, BMP or WebP image")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if not path.stat().st_size:
            raise InputError(f"{path} is empty")
        yield
    except (OSError, MemoryError, cv2.error) as error:
        raise InputError(f"{path} can't be read: {getattr(error, 'strerror', None) or error}") from error
