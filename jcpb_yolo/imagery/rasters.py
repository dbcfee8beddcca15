"""Rasters of any size, depth and band count, read a window at a time."""

import threading
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import stamp, write_file
from jcpb_yolo.imagery.fill import blacken, untagged_fill, without_glints
from jcpb_yolo.imagery.gdal import environment, file_bands, further_pages, open_raster, stored_turn
from jcpb_yolo.imagery.georeference import Georeference, read_georeference
from jcpb_yolo.imagery.remote import RemoteFile, retried
from jcpb_yolo.imagery.scenes import Scene, reading_size, resized
from jcpb_yolo.imagery.stretch import Levels, choose_stretch, measure_levels, to_channels
from jcpb_yolo.imagery.turns import Turn
from jcpb_yolo.imagery.windows import Size, Window, scaled_size, window_size

_SAMPLE_GRID, _SAMPLE_SIDE = 8, 128
_MOST_REMEMBERED = 4096
_measured: dict[tuple[object, ...], tuple[float | None, list[Levels]]] = {}  # training opens a scene for every window


class RasterScene(Scene):
    def __init__(self, path: Path | RemoteFile, scaling: PixelMapping) -> None:
        with environment(path):
            self._open(path, scaling)

    def _open(self, path: Path | RemoteFile, scaling: PixelMapping) -> None:
        self._path = path
        self._raster = open_raster(path)
        raster, self._lock = self._raster, threading.Lock()  # GDAL lets one thread at a time use a dataset
        self._turn = stored_turn(raster)
        self._stored_size = (raster.width, raster.height)
        self.size = self._turn.size(self._stored_size)
        self.dtype = raster.dtypes[0]
        if "complex" in self.dtype:
            raise InputError(f"{path} holds complex values; save their amplitude instead")
        self._pages = [raster, *further_pages(raster)]
        kinds = raster.colorinterp
        if len(self._pages) > 1 and not scaling.bands:
            raise InputError(f"{path} has {len(self._pages)} pages; if they are bands of one image, set bands=")
        self._places = [(page, band) for page in self._pages for band in page.indexes]
        self._bands = list(file_bands(self._pages).choose(scaling, path))
        self._first_page_bands = [band for band in self._bands if band <= raster.count] or [1]
        self.dtype = self._dtype_of(self._bands)
        self._palette = None
        if kinds[0] == ColorInterp.palette:
            self._palette = np.array([entry[:3] for _, entry in sorted(raster.colormap(1).items())], np.uint8)
            self.dtype = "uint8"
        self._is_inverted = self._palette is None and "MINISWHITE" in raster.tags(ns="IMAGE_STRUCTURE")

        # GDAL's own masks know alpha only as the second of two bands or the fourth of four.
        alphas = [band for band, kind in enumerate(kinds, 1) if kind == ColorInterp.alpha and band not in self._bands]
        self._alpha = next(iter(alphas), None)
        self._mask_flags = raster.mask_flag_enums[self._first_page_bands[0] - 1]
        self._has_mask = {MaskFlags.all_valid, MaskFlags.alpha}.isdisjoint(self._mask_flags)
        self._fill_value: float | None = None
        if self.dtype != "uint8":
            self._fill_value = self._measure()[0]
        is_tagged = self._has_mask or self._alpha is not None
        self.has_fill = is_tagged or self._fill_value is not None or "float" in self.dtype

        self._antialias = scaling.antialias
        self._stretch = choose_stretch(scaling, self.dtype, lambda: self._measure()[1], path)

    @cached_property
    def georeference(self) -> Georeference | None:
        return read_georeference(self._raster, self._turn)

    def read(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        window = window or (0, 0, *self.size)
        return resized(self.sample(window, reading_size(window, size)), size, self._antialias)

    def sample(self, window: Window, size: Size) -> np.ndarray:
        values, fill = self._values(self._turn.stored_window(window, self._stored_size), self._turn.size(size))
        pixels = to_channels(values if self._palette is None else self._palette[values[..., 0]], self._stretch)
        if self._is_inverted:
            pixels = 255 - pixels
        if self.has_fill:
            blacken(pixels, fill)
        return self._turn.pixels(pixels)

    def sample_pixels(self) -> np.ndarray:
        columns, rows = map(_sample_spans, self._stored_size)
        windows = [(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]
        if isinstance(self._path, RemoteFile) and self._raster.overviews(1):  # far fewer bytes
            windows = []
        parts = [self._values(window) for window in windows]
        if all(fill.all() for _, fill in parts):  # the grid can miss a narrow strip of ground
            parts = [
                self._values((0, 0, *self._stored_size), scaled_size(self._stored_size, min(1024 / max(self.size), 1)))
            ]
        values = np.concatenate([values[~fill] for values, fill in parts])
        nodata = self._raster.nodata  # some bands can lack a pixel that others have
        return values if nodata is None else np.where(values == nodata, np.nan, values)

    def copy_window(self, window: Window, target: Path) -> None:
        """Write a part as a GeoTIFF, with all its bands, values, fill and place on the map."""
        raster = self._raster
        (width, height) = window_size(window)
        x0, y0, x1, y1 = self._turn.stored_window(window, self._stored_size)
        every = list(range(1, len(self._places) + 1))
        layout = raster.meta | {"count": len(every), "dtype": self._dtype_of(every)}
        layout |= {"driver": "GTiff", "width": width, "height": height, "compress": "deflate"}
        to_stored = np.linalg.inv(self._turn.matrix(self._stored_size)) @ [
            [1, 0, window[0]],
            [0, 1, window[1]],
            [0, 0, 1],
        ]
        layout["transform"] = None
        if not raster.transform.is_identity:
            layout["transform"] = rasterio.Affine(*(np.reshape(tuple(raster.transform), (3, 3)) @ to_stored).flat[:6])
        if self.georeference:
            layout["crs"] = self.georeference.crs
        if self._fill_value is not None and raster.nodata is None:
            layout["nodata"] = self._fill_value
        if self._is_inverted:
            layout["photometric"] = "miniswhite"
        with environment(), warnings.catch_warnings(), rasterio.MemoryFile() as memory:
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with memory.open(**layout) as tile:
                tile.descriptions = [page.descriptions[band - 1] for page, band in self._places]
                if not self._is_inverted and len(self._pages) == 1:
                    tile.colorinterp = raster.colorinterp
                if self._palette is not None:
                    tile.write_colormap(1, raster.colormap(1))
                tile.write(_turned(self._read(every, window=((y0, y1), (x0, x1))), self._turn))
                if self._has_mask and MaskFlags.nodata not in self._mask_flags:
                    tile.write_mask(_turned(raster.read_masks([1], window=((y0, y1), (x0, x1))), self._turn)[0])
            write_file(target, memory.read())

    def close(self) -> None:
        for page in self._pages:
            page.close()

    def _dtype_of(self, bands: list[int]) -> str:
        return np.result_type(*(page.dtypes[own - 1] for page, own in (self._places[band - 1] for band in bands))).name

    def _read(self, bands: list[int], **area: object) -> np.ndarray:
        if len(self._pages) == 1 and len(set(self._raster.dtypes)) == 1:
            return self._raster.read(bands, **area)
        return np.stack([page.read(own, **area) for page, own in (self._places[band - 1] for band in bands)])

    def _fetched(self, read: Callable[[], tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        try:
            return read()
        except RasterioError:
            self._raster.close()  # or GDAL would go on giving the half of a range that it got
            self._raster = open_raster(self._path)
            self._pages = [self._raster]
            raise

    def _measure(self) -> tuple[float | None, list[Levels]]:
        """The value of any untagged fill, and the levels of the ground."""
        file = self._path
        key = (file if isinstance(file, RemoteFile) else (file.absolute(), stamp(file)), *self._bands)
        if found := _measured.get(key):
            return found
        values = self.sample_pixels()
        (width, height) = self._stored_size
        corners = [self._values((x, y, x + 1, y + 1))[0] for x in (0, width - 1) for y in (0, height - 1)]
        fill_value = untagged_fill(values, np.array(corners))
        if len(_measured) > _MOST_REMEMBERED:
            _measured.clear()
        ground = values if fill_value is None else np.where(values == fill_value, np.nan, values)
        _measured[key] = found = fill_value, measure_levels(ground)
        return found

    def _values(self, window: Window, size: Size | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The chosen bands (H, W, bands) as they are stored, and where they are fill."""
        read = partial(self._stored_values, window, size)
        is_remote = isinstance(self._path, RemoteFile)
        try:
            with self._lock, environment(self._path):
                values, fill = retried(partial(self._fetched, read), RasterioError) if is_remote else read()
        except RasterioError as error:
            cause = error.__cause__ or error
            if isinstance(self._path, RemoteFile):
                raise InputError(self._path.without_secrets(f"{self._path} can't be fetched: {cause}")) from None
            raise InputError(f"{self._path} is damaged or cut short: {cause}") from error
        if self._fill_value is not None:
            fill |= (values == self._fill_value).all(0)
        if values.dtype.kind == "f":
            fill |= np.isnan(values).all(0)
        return values.transpose(1, 2, 0), fill

    def _stored_values(self, window: Window, size: Size | None) -> tuple[np.ndarray, np.ndarray]:
        """The values (bands, H, W), and the fill that the file declares."""
        x0, y0, x1, y1 = window
        area = {"window": ((y0, y1), (x0, x1)), "out_shape": size and size[::-1], "resampling": Resampling.nearest}
        values = self._read(self._bands, **area)
        fill = np.zeros(values.shape[1:], bool)
        if self._has_mask:
            fill = ~self._raster.read_masks(self._first_page_bands, **area).any(0)
        if self.dtype == "uint8" and MaskFlags.nodata in self._mask_flags and fill.any():
            fill = without_glints(fill)
        if self._alpha:
            fill |= self._raster.read(self._alpha, **area) == 0
        return values, fill


def _sample_spans(length: int) -> list[tuple[int, int]]:
    if length <= _SAMPLE_GRID * _SAMPLE_SIDE:
        return [(0, length)]
    starts = np.linspace(0, length - _SAMPLE_SIDE, _SAMPLE_GRID).astype(int).tolist()
    return [(start, start + _SAMPLE_SIDE) for start in starts]


def _turned(bands: np.ndarray, turn: Turn) -> np.ndarray:
    """Of shape (bands, H, W) and any type, which OpenCV doesn't take."""
    bands = bands[:, :: -1 if turn.mirror_y else 1, :: -1 if turn.mirror_x else 1]
    return bands.transpose(0, 2, 1) if turn.transpose else bands
