"""Opening rasters with GDAL, which left alone would follow a file's links to any host."""

import math
import re
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp, Interleaving
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_bytes, replacing
from jcpb_yolo.imagery.bands import FileBands
from jcpb_yolo.imagery.pictures import read_header
from jcpb_yolo.imagery.remote import RemoteFile, retried
from jcpb_yolo.imagery.scenes import MOST_DECODED_PIXELS
from jcpb_yolo.imagery.turns import EXIF_ORIENTATION, Turn

MOST_RASTER_PIXELS = 1 << 38
_MOST_VRT_MEGABYTES, _DEEPEST_VRT = 64, 8
# Formats that hold their own pixels. Left out: web services, catalogues, and headers that name other datasets.
_DRIVERS = """GTiff JP2OpenJPEG NITF HFA PCIDSK ENVI EHdr GenBin PNG JPEG BMP WEBP PNM GIF TGA SGI GPKG MBTiles netCDF
    HDF5Image GRIB AAIGrid GSAG GSBG GS7BG SAGA RST RRASTER RMF LAN KRO BT DTED SRTMHGT USGSDEM BSB COSAR"""
_SETTINGS = {
    "GDAL_CACHEMAX": 256 << 20,  # its default is 5% of the machine's memory
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",  # turns off /vsicurl, /vsis3 and their like
}
_BIGTIFF = 43
_DIRECTORY_LAYOUTS = {False: ("4xI", "H", "H6xH2x"), True: ("8xQ", "Q", "H10xH6x")}  # offset, count, (tag, short value)
_SOURCE_TAGS = {"sourcefilename", "sourcedataset", "dempath"}
_ADDRESS = re.compile(r"://|/vsi|<", re.IGNORECASE)


def environment(file: Path | RemoteFile | None = None) -> rasterio.Env:
    return rasterio.Env(**_SETTINGS | (file.gdal_settings if isinstance(file, RemoteFile) else {}))


def open_raster(path: Path | RemoteFile) -> DatasetReader:
    raster = _open_remote(path) if isinstance(path, RemoteFile) else _open_local(path.absolute(), 0)
    if problem := _problem(raster):
        raster.close()
        raise InputError(f"{path} {problem}")
    return raster


def further_pages(raster: DatasetReader) -> list[DatasetReader]:
    """A TIFF's pages after the first, whose bands count on from its own. A smaller page is a preview."""
    listed = raster.tags(ns="SUBDATASETS") if _is_local_tiff(raster) else {}
    size = f"({raster.width}P x {raster.height}L"
    numbers = range(2, len(listed) // 2 + 1)
    names = [listed[f"SUBDATASET_{n}_NAME"] for n in numbers if size in listed[f"SUBDATASET_{n}_DESC"]]
    with environment(), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return [rasterio.open(name, driver="GTiff") for name in names]


def file_bands(pages: list[DatasetReader]) -> FileBands:
    kinds = pages[0].colorinterp
    colours = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
    names = [name or "" for page in pages for name in page.descriptions]
    if set(colours) <= set(kinds):
        return FileBands(names, tuple(kinds.index(kind) + 1 for kind in colours))
    keys = [name.strip().lower() for name in names]
    if all(kind.name in keys for kind in colours):
        return FileBands(names, tuple(keys.index(kind.name) + 1 for kind in colours))
    return FileBands(names)


def stored_turn(raster: DatasetReader) -> Turn:
    """The orientation in a TIFF's tags or a picture's EXIF, which GDAL doesn't apply."""
    if raster.driver in {"JPEG", "PNG", "WEBP"}:
        return read_header(Path(raster.name)).turn
    return Turn.from_exif(_tiff_orientation(raster.name)) if _is_local_tiff(raster) else Turn()


def _is_local_tiff(raster: DatasetReader) -> bool:
    return raster.driver == "GTiff" and not raster.name.startswith("/vsicurl/")


def _tiff_orientation(name: str) -> int | None:
    """From the first directory. Pillow would load every tag, with a large scene's megabytes of tile offsets."""
    with open(name, "rb") as file, suppress(struct.error):
        header = file.read(16)
        order = "<" if header[:2] == b"II" else ">"
        is_big = struct.unpack_from(f"{order}H", header, 2)[0] == _BIGTIFF
        offset, count, entry = (struct.Struct(order + form) for form in _DIRECTORY_LAYOUTS[is_big])
        file.seek(offset.unpack_from(header)[0])
        entries = min(count.unpack(file.read(count.size))[0], 4096)
        return dict(entry.iter_unpack(file.read(entries * entry.size))).get(EXIF_ORIENTATION)
    return None


def companion_files(path: Path) -> list[Path]:
    with open_raster(path) as raster:
        files = {Path(name) for name in raster.files[1:]} | {path.with_suffix(".prj"), path.with_suffix(".PRJ")}
    return sorted(file for file in files if file.is_file())


def copy_virtual(source: Path, target: Path) -> None:
    """A copy of a VRT that still finds its pixels."""
    with open_raster(source) as raster, environment(), replacing(target) as temporary:
        rasterio.shutil.copy(raster, temporary, driver="VRT")


def _open_remote(file: RemoteFile) -> DatasetReader:
    """Only as a GeoTIFF, and without any file beside it."""
    try:
        with environment(file), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            raster = retried(lambda: DatasetReader(file.gdal_name, driver=["GTiff"]), RasterioError)
            return _without_linked_overviews(raster, file)
    except RasterioError as error:
        raise InputError(file.without_secrets(f"{file} can't be read as a GeoTIFF: {error}")) from None


def _open_local(path: Path, depth: int) -> DatasetReader:
    """GDAL opens the files that a raster refers to with any driver, so each of them is tried here first."""
    is_virtual = path.suffix.lower() == ".vrt"
    if depth > _DEEPEST_VRT:
        raise InputError(f"{path} refers to itself, or lies over {_DEEPEST_VRT} VRT files deep")
    beside = [Path(f"{path}{suffix}") for suffix in (".ovr", ".OVR", ".msk", ".MSK")]
    for file in [*filter(Path.exists, beside), *(virtual_sources(path) if is_virtual else ())]:
        _open_local(file, depth + 1).close()
    with environment(), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        raster = DatasetReader(path, driver=["VRT"] if is_virtual else _DRIVERS.split())
    return _without_linked_overviews(raster, path)


def _without_linked_overviews(raster: DatasetReader, path: Path | RemoteFile) -> DatasetReader:
    if elsewhere := raster.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        raster.close()
        raise InputError(f"{path} keeps its overviews in '{elsewhere}', which is not followed; build them anew")
    return raster


def virtual_sources(path: Path) -> set[Path]:
    try:
        root = ElementTree.fromstring(read_bytes(path, _MOST_VRT_MEGABYTES))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not a valid VRT: {error}") from None
    sources = set()
    for element in root.iter():
        tag = element.tag.rpartition("}")[2].lower()
        text = element.text or ""
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        if tag == "pixelfunctioncode" or text.strip().lower() == "python":
            raise InputError(f"{path} holds Python code, which is never run; save it as a GeoTIFF")
        if tag in _SOURCE_TAGS:
            file = path.parent / text if attributes.get("relativetovrt", "0") != "0" else Path(text).absolute()
            if _ADDRESS.search(text) or not file.is_file():
                raise InputError(f"{path} refers to '{text}', which is not a file on this disk")
            sources.add(file)
        elif attributes.get("key", "").lower().endswith("_dataset") or not _SOURCE_TAGS.isdisjoint(attributes):
            raise InputError(f"{path} refers to other datasets in a way that is not followed; save it as a GeoTIFF")
    return sources


def _problem(raster: DatasetReader) -> str:
    if not raster.count:
        return f"holds {len(raster.subdatasets)} datasets and no bands; save one of them as a GeoTIFF"
    size = f"{raster.width}x{raster.height}"
    block = math.prod(raster.block_shapes[0]) * (raster.count if raster.interleaving == Interleaving.pixel else 1)
    if raster.width * raster.height > MOST_RASTER_PIXELS:
        return f"is {size}, over 2^38 pixels; cut it into several files"
    if block > MOST_DECODED_PIXELS:
        return f"is {size}, in blocks of over 2^30 values; save it as a tiled GeoTIFF"
    return ""
