"""GeoTIFF and JPEG 2000 scenes of any size, depth and band count, read a window at a time."""

import math
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio import warp
from rasterio.enums import ColorInterp, Interleaving, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from jcpb_yolo.config import Scaling
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.imagery.scenes import MOST_DECODED_PIXELS, RASTER_SUFFIXES, Scene, Size, Window, resized
from jcpb_yolo.imagery.stretch import choose_bands, to_bgr, value_range

MOST_RASTER_PIXELS = 1 << 38
_CACHE_BYTES = 256 << 20  # GDAL's default is 5% of the machine's memory
_MOST_NATIVE_PIXELS = 1 << 25  # a larger window is shrunk by GDAL as it reads
_SAMPLE_GRID, _SAMPLE_SIDE = 8, 128
_CRS_NAME = re.compile(r"(?:urn:ogc:def:crs:)?(EPSG|OGC|ESRI):(?:[\d.]*:)?(\w+)", re.IGNORECASE)


class Georeference(NamedTuple):
    crs: Any
    transform: Any  # from pixels to the CRS

    def longitude_latitude(self, points: np.ndarray) -> np.ndarray:
        """Of pixel positions (..., 2), on WGS 84."""
        x, y = _affine(self.transform, points.reshape(-1, 2)).T
        return np.column_stack(warp.transform(self.crs, "OGC:CRS84", x, y)).reshape(points.shape)


def _affine(t: Any, points: np.ndarray) -> np.ndarray:
    return points @ np.array([[t.a, t.d], [t.b, t.e]]) + (t.c, t.f)


def open_raster(path: Path) -> Any:
    # Naming the driver stops a VRT in disguise from pointing GDAL at other files or hosts.
    driver = "JP2OpenJPEG" if path.suffix.lower() == ".jp2" else "GTiff"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        raster = rasterio.open(path.absolute(), driver=driver)
    block = math.prod(raster.block_shapes[0]) * (raster.count if raster.interleaving == Interleaving.pixel else 1)
    if raster.width * raster.height > MOST_RASTER_PIXELS:
        problem = "over 2^38 pixels; cut it into several files"
    elif block > MOST_DECODED_PIXELS:
        problem = "in blocks of over 2^30 values; save it as a tiled GeoTIFF"
    else:
        return raster
    raster.close()
    raise InputError(f"{path} is {raster.width}x{raster.height}, {problem}")


def read_georeference(raster: Any) -> Georeference | None:
    is_mapped = raster.crs and (raster.crs.is_projected or raster.crs.is_geographic)
    has_position = not raster.transform.is_identity  # what GDAL gives for a file without a geotransform
    return Georeference(raster.crs, raster.transform) if is_mapped and has_position else None


def map_to_pixels(points: np.ndarray, crs_name: str, image: Path) -> np.ndarray:
    """Map positions (N, 2) as pixels of `image`."""
    georeference = None
    if image.suffix.lower() in RASTER_SUFFIXES:
        with open_raster(image) as raster:
            georeference = read_georeference(raster)
    if georeference is None:
        raise InputError(f"{image} has no coordinate system or position, so GeoJSON labels can't be placed on it")
    if not (code := _CRS_NAME.fullmatch(crs_name)):  # GDAL would also take a path or an address
        raise InputError(f"the labels of {image} have the crs '{crs_name}'; expected a code such as EPSG:32633")
    try:
        projected = warp.transform(f"{code[1].upper()}:{code[2]}", georeference.crs, *points.T)
    except Exception as error:  # GDAL's errors have no public base class
        raise InputError(f"the labels of {image} can't be moved from {crs_name} to its map: {error}") from error
    return _affine(~georeference.transform, np.column_stack(projected))


def copy_window(source: Path, window: Window, target: Path) -> None:
    """Write a part of a raster as a GeoTIFF, with all its bands, values and place on the map."""
    area = rasterio.windows.Window.from_slices(window[1::2], window[::2])
    with open_raster(source) as raster, warnings.catch_warnings(), rasterio.MemoryFile() as memory:
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        layout = {"driver": "GTiff", "width": area.width, "height": area.height, "compress": "deflate"}
        with memory.open(**raster.meta | layout | {"transform": raster.window_transform(area)}) as tile:
            tile.colorinterp = raster.colorinterp
            if raster.colorinterp[0] == ColorInterp.palette:
                tile.write_colormap(1, raster.colormap(1))
            tile.write(raster.read(window=area))
        write_file(target, memory.read())


class RasterScene(Scene):
    def __init__(self, path: Path, scaling: Scaling) -> None:
        self._path, self._raster = path, open_raster(path)
        raster = self._raster
        self.size, self.dtype = (raster.width, raster.height), raster.dtypes[0]
        self.georeference = read_georeference(raster)
        if "complex" in self.dtype:
            raise InputError(f"{path} holds complex values; save their amplitude instead")
        kinds, colours = raster.colorinterp, (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
        colour = tuple(kinds.index(kind) + 1 for kind in colours) if set(colours) <= set(kinds) else (1, 2, 3)
        self._bands = list(choose_bands(scaling, raster.count, path, colour))
        self._palette = None
        if kinds[0] == ColorInterp.palette:
            self._palette = np.array([entry[:3] for _, entry in sorted(raster.colormap(1).items())], np.uint8)
            self.dtype = "uint8"
        self._antialias = scaling.antialias
        self._stretch = value_range(scaling, self.dtype, self.sample_values)

    def read(self, window: Window | None = None, size: Size | None = None) -> np.ndarray:
        x0, y0, x1, y1 = window = window or (0, 0, *self.size)
        values = self._values(window, size if (x1 - x0) * (y1 - y0) > _MOST_NATIVE_PIXELS else None)
        pixels = to_bgr(values.data if self._palette is None else self._palette[values.data[..., 0]], self._stretch)
        if self.dtype != "uint8":  # in 8 bits, nodata is 0 or 255, which real shadows and glints also reach
            pixels[np.ma.getmaskarray(values).all(-1)] = 0
        return resized(pixels, size, self._antialias)

    def sample_values(self) -> np.ndarray:
        def spans(length: int) -> list[tuple[int, int]]:
            if length <= _SAMPLE_GRID * _SAMPLE_SIDE:
                return [(0, length)]
            starts = np.linspace(0, length - _SAMPLE_SIDE, _SAMPLE_GRID).astype(int).tolist()
            return [(start, start + _SAMPLE_SIDE) for start in starts]

        windows = [(x0, y0, x1, y1) for y0, y1 in spans(self.size[1]) for x0, x1 in spans(self.size[0])]
        values = np.concatenate([self._values(window).compressed() for window in windows])
        if not values.size:  # the grid fell on nodata only, as it can beside a narrow strip
            values = self._values((0, 0, *self.size), (1024, 1024)).compressed()
        return values[np.isfinite(values)]

    def close(self) -> None:
        self._raster.close()

    def _values(self, window: Window, size: Size | None = None) -> np.ma.MaskedArray:
        x0, y0, x1, y1 = window
        try:
            with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
                bands = self._raster.read(
                    self._bands,
                    window=((y0, y1), (x0, x1)),
                    out_shape=size and (len(self._bands), size[1], size[0]),
                    resampling=Resampling.nearest,
                    masked=self.dtype != "uint8",
                )
        except RasterioError as error:
            raise InputError(f"{self._path} is damaged or cut short: {error.__cause__ or error}") from error
        return np.ma.asarray(bands).transpose(1, 2, 0)
