"""Opening an image file of any type. GDAL is imported only for the files that need it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import replacing
from jcpb_yolo.imagery.bands import FileBands
from jcpb_yolo.imagery.pictures import PICTURE_SUFFIXES, decode_picture, read_header
from jcpb_yolo.imagery.scenes import ArrayScene, Scene
from jcpb_yolo.imagery.windows import Size

if TYPE_CHECKING:
    from jcpb_yolo.imagery.georeference import Georeference

# Those that are looked for in folders. A file that is named is given to GDAL whatever its suffix.
RASTER_SUFFIXES = {".tif", ".tiff", ".jp2", ".j2k", ".vrt", ".ntf", ".nitf", ".img", ".pix", ".bil", ".bip", ".bsq"}
IMAGE_SUFFIXES = PICTURE_SUFFIXES | RASTER_SUFFIXES


def is_raster(path: Path) -> bool:
    """Whether GDAL reads the file, a window at a time."""
    return path.suffix.lower() not in PICTURE_SUFFIXES


def may_be_mapped(path: Path) -> bool:
    """A picture is on a map only if a file beside it names a coordinate system."""
    stem = os.path.splitext(path)[0]
    return is_raster(path) or any(map(os.path.exists, (f"{path}.aux.xml", f"{stem}.prj", f"{stem}.PRJ")))


class PictureScene(ArrayScene):
    def __init__(self, path: Path, scaling: PixelMapping) -> None:
        self._path = path
        pixels = decode_image(path)
        transparent = None
        if pixels.shape[2] == 4 and 4 not in (scaling.bands or ()):
            transparent = None if pixels[..., 3].all() else pixels[..., 3] == 0
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR)
        super().__init__(pixels, scaling, path, transparent)

    @cached_property
    def georeference(self) -> "Georeference | None":
        return image_georeference(self._path)


def open_scene(path: Path, scaling: PixelMapping) -> Scene:
    """The image file at `path`, turned as a viewer would show it."""
    with _reading(path):
        if not is_raster(path):
            return PictureScene(path, scaling)
        from jcpb_yolo.imagery.rasters import RasterScene

        return RasterScene(path, scaling)


def open_encoded(content: bytes, name: str, scaling: PixelMapping) -> Scene:
    """An image file's bytes, read as that file would be."""
    suffix = ".tif" if content.startswith((b"II", b"MM")) else ".png"  # pictures are told apart by their content
    folder = Path(tempfile.mkdtemp())
    file = folder / f"image{suffix}"
    try:
        file.write_bytes(content)
        scene = open_scene(file, scaling)
    except InputError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise InputError(str(error).replace(str(file), f"the bytes given as {name}")) from None
    weakref.finalize(scene, shutil.rmtree, folder, ignore_errors=True)  # a raster is read a window at a time
    return scene


def decode_image(path: Path) -> np.ndarray:
    with _reading(path):
        return decode_picture(path)


def image_size(path: Path, may_be_drawn: bool = True) -> Size:
    """The size that `open_scene` will give, from the file's header alone."""
    with _reading(path):
        if not is_raster(path):
            header = read_header(path)
            if header.is_drawn and not may_be_drawn:
                raise InputError(f"{path} has predicted boxes drawn on it; use the image that it was made from")
            return header.size
        from jcpb_yolo.imagery.gdal import open_raster, stored_turn

        with open_raster(path) as raster:
            return stored_turn(raster).size((raster.width, raster.height))


def image_bands(path: Path) -> FileBands:
    with _reading(path):
        if not is_raster(path):
            return FileBands.unnamed(3 + read_header(path).has_alpha)
        from jcpb_yolo.imagery.gdal import file_bands, further_pages, open_raster

        with open_raster(path) as raster:
            return file_bands([raster, *further_pages(raster)])


def image_georeference(path: Path) -> "Georeference | None":
    if not may_be_mapped(path):
        return None
    with _reading(path):
        from jcpb_yolo.imagery.gdal import open_raster, stored_turn
        from jcpb_yolo.imagery.georeference import read_georeference

        with open_raster(path) as raster:
            return read_georeference(raster, stored_turn(raster))


def copy_image(source: Path, target: Path) -> None:
    """With the files that belong to it, such as its header, mask or world file."""
    companions = []
    if may_be_mapped(source):
        from jcpb_yolo.imagery.gdal import companion_files, copy_virtual

        if source.suffix.lower() == ".vrt":
            return copy_virtual(source, target)
        companions = companion_files(source)
    for file in [source, *companions]:
        with replacing(target.with_name(file.name)) as temporary:
            shutil.copyfile(file, temporary)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if not path.stat().st_size:
            raise InputError(f"{path} is empty")
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{path} needs the package {error.name}: pip install rasterio pyproj") from None
    except MemoryError:
        raise InputError(f"{path} is too large for this machine's memory") from None
    except (OSError, cv2.error) as error:
        raise InputError(f"{path} can't be read: {getattr(error, 'strerror', None) or error}") from error
