"""What `source=` means: images, videos, cameras and arrays, each with the name that its outputs get."""

import csv
import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, Protocol
from urllib.parse import urlsplit

import numpy as np
from PIL import Image, ImageOps

from jcpb_yolo.errors import InputError, bullet_list
from jcpb_yolo.files import read_text
from jcpb_yolo.geometry.arrays import is_tensor
from jcpb_yolo.imagery.channels import swapped_order
from jcpb_yolo.imagery.opening import IMAGE_SUFFIXES
from jcpb_yolo.labels.layout import walk
from jcpb_yolo.runtime import LOGGER

_STREAMED_SUFFIXES = {".ts", ".m2ts", ".flv", ".webm", ".mkv", ".mjpeg", ".mjpg"}  # over HTTP, these may be live
_STREAMED_SUFFIXES |= {".h264", ".264", ".h265", ".265", ".hevc"}
VIDEO_SUFFIXES = {".mp4", ".avi", ".mov", ".m4v", ".mpg", ".mpeg", ".wmv", ".asf", ".gif", ".mts", ".3gp", ".ogv"}
VIDEO_SUFFIXES |= {".mxf", *_STREAMED_SUFFIXES}
_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
# Files that usually lie beside pictures; any other that is not read is reported.
_COMPANIONS = {".txt", ".xml", ".json", ".geojson", ".yaml", ".yml", ".csv", ".md", ".cache", ".srt", ".ovr", ".prj"}
_COMPANIONS |= {".wld", ".tfw", ".pgw", ".jgw", ".j2w", ".hdr", ".msk", ".aux", ".db", ".ini", ""}
_EXPECTED_SUFFIXES = _MEDIA_SUFFIXES | _COMPANIONS
_URL_SCHEMES = {"http", "https", "rtsp", "rtmp", "tcp", "udp"}


class ArrayLike(Protocol):
    """An array or a tensor."""

    def __array__(self) -> np.ndarray: ...


OneSource = str | os.PathLike[str] | int | bytes | ArrayLike | Image.Image
SourceLike = OneSource | Sequence[OneSource]


@dataclass(frozen=True)
class Source:
    kind: str  # image, array, encoded (an image file's bytes), url (an image), video, or live if it may be
    location: Any  # a path, a video's frames as paths, pixels, an address or a camera index
    name: str  # for messages and results
    output: PurePath  # where its outputs go, below the run's folder and without a suffix
    is_alone: bool = False  # it is all that the run was asked for, and not one of a folder or list
    context: str = ""  # changes if the other files that its boxes depend on do


def find_sources(source: object, save_dir: Path | None = None) -> list[Source]:
    """Everything that `source` names. Outputs mirror the tree below the folder that the files share.

    Inside a searched folder, `save_dir` and its numbered siblings are passed over: they hold earlier results.
    """
    if source is None:
        raise InputError("source= is missing: give an image, folder, glob, video, camera index or array")
    items: list[object] = []
    bases = []
    given = source if isinstance(source, list | tuple) else [source]
    for item in given:
        if isinstance(item, os.PathLike) or (isinstance(item, str) and not _is_stream(item)):
            files, base = _files(Path(item).expanduser(), save_dir)
            items += files
            bases.append(base)
        else:
            items += list(_tensor_images(item)) if is_tensor(item) else [item]
    if not items:
        raise InputError(f"source={source}: no images or videos found")
    root = Path(os.path.commonpath(bases)) if bases else Path()
    sources = _with_unique_outputs([_source(item, index, root) for index, item in enumerate(items)])
    is_named = isinstance(source, str | int | os.PathLike) and Path(str(source)).name == Path(str(items[0])).name
    return [replace(sources[0], is_alone=True)] if is_named and len(sources) == 1 else sources


def sources_of(images: list[Path]) -> list[Source]:
    """For image files that are known to exist."""
    root = Path(os.path.commonpath([image.parent for image in images]))
    return _with_unique_outputs([_source(image, index, root) for index, image in enumerate(images)])


def public_name(address: str) -> str:
    """Names go into logs and result files, so they leave out any password or token."""
    url = urlsplit(address)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def _is_stream(text: str) -> bool:
    return (text.isdecimal() and not os.path.exists(text)) or text.partition("://")[0].lower() in _URL_SCHEMES


def _files(path: Path, save_dir: Path | None) -> tuple[list[Path], Path]:
    """The media files that a file, list, folder or glob names, and the folder that they lie under."""
    absolute = Path(os.path.abspath(path))
    if path.is_file() and path.suffix.lower() in {".txt", ".csv"}:
        files = [file for entry in _entries(absolute) for file in _listed_files(entry, save_dir)]
        return files, Path(os.path.commonpath([file.parent for file in files or [absolute]]))
    if path.is_file():
        return [absolute], absolute.parent

    base = next(folder for folder in (absolute, *absolute.parents) if os.path.isdir(folder))
    if base == absolute:
        files = list(walk(base))
    elif glob.has_magic(pattern := str(absolute.relative_to(base))):
        # Folders that exist are taken as typed, so f[1]/*.jpg works; brackets further on are tried both ways.
        tries = (glob.glob(p, root_dir=base, recursive=True) for p in (pattern.replace("[", "[[]"), pattern))
        matches = [base / match for match in sorted(next(filter(None, tries), []))]
        files = list(dict.fromkeys(file for match in matches for file in (walk(match) if match.is_dir() else [match])))
    else:
        raise InputError(f"source={path}: no such file or folder")
    if save_dir and base.resolve() in save_dir.resolve().parents:
        below = base / save_dir.resolve().relative_to(base.resolve())
        earlier = re.compile(re.escape(below.as_posix()) + r"(-\d+)?/")
        others = [file for file in files if not earlier.match(file.as_posix())]
        if len(others) < len(files):
            LOGGER.warning(f"{len(files) - len(others)} files are left out, because results go to {save_dir}")
        files = others
    if unread := [str(file) for file in files if file.suffix.lower() not in _EXPECTED_SUFFIXES]:
        LOGGER.warning(f"{len(unread)} files of types that are not read are left out:{bullet_list(unread)}")
    return [file for file in files if file.suffix.lower() in _MEDIA_SUFFIXES], base


def _entries(listing: Path) -> list[Path]:
    """A text file's lines, or a CSV file's cells below any header `source`, as paths beside that file."""
    entries = read_text(listing).splitlines()
    if listing.suffix.lower() == ".csv":
        entries = [cell for row in csv.reader(entries, skipinitialspace=True) for cell in row]
        entries = entries[1:] if entries and entries[0].strip().lower() == "source" else entries
    names = (entry.strip().strip('"').replace("\\", "/") for entry in entries)
    return [Path(os.path.abspath(listing.parent / name)) for name in names if name and name[0] != "#"]


def _listed_files(entry: Path, save_dir: Path | None) -> list[Path]:
    """An entry that names nothing stays, so that it fails by name and the rest still runs."""
    is_pattern = "*" in entry.name and not os.path.isfile(entry)
    return (_files(entry, save_dir)[0] if is_pattern or os.path.isdir(entry) else []) or [entry]


def _source(item: object, index: int, root: Path) -> Source:
    if isinstance(item, Path):
        kind = "video" if item.suffix.lower() in VIDEO_SUFFIXES else "image"
        return Source(kind, item, str(item), item.relative_to(root).with_suffix(""))
    if isinstance(item, int) or (isinstance(item, str) and item.isdecimal()):
        return Source("live", int(item), f"camera {item}", PurePath(f"camera{item}"))
    if isinstance(item, str):
        url = urlsplit(item)
        file = PurePath(url.path)
        suffix = file.suffix.lower() if url.scheme in {"http", "https"} else ""  # other schemes are always live
        kind = "video" if suffix in VIDEO_SUFFIXES - _STREAMED_SUFFIXES else "live"
        if suffix in IMAGE_SUFFIXES:
            kind = "url"
        return Source(kind, item, public_name(item), PurePath(file.stem.strip(".") or "stream"))
    if isinstance(item, bytes | bytearray):
        return Source("encoded", bytes(item), f"image{index}.jpg", PurePath(f"image{index}"))
    if isinstance(item, Image.Image):
        upright = ImageOps.exif_transpose(item)
        is_deep = upright.mode.startswith(("I", "F"))
        item = np.asarray(upright) if is_deep else np.asarray(upright.convert("RGB"))[..., ::-1].copy()
    if not isinstance(item, np.ndarray):
        raise InputError(f"a source can't be a {type(item).__name__}; give a path, array, PIL image, tensor or bytes")
    return Source("array", item, f"image{index}.jpg", PurePath(f"image{index}"))


def _tensor_images(tensor: Any) -> np.ndarray:
    tensor = tensor[None] if tensor.ndim == 3 else tensor
    if tensor.ndim != 4 or not 3 <= tensor.shape[1] <= tensor.shape[3]:
        raise InputError(
            f"a tensor source must have the shape (B, channels, H, W), with RGB first; got {tuple(tensor.shape)}"
        )
    if tensor.is_floating_point() and tensor.max() < 2:
        tensor = tensor * 255
    images = tensor.detach().float().round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
    channels = images.shape[3]
    return images.take(swapped_order(channels) if channels <= 4 else range(channels), axis=3)  # as arrays have them


def _with_unique_outputs(sources: list[Source]) -> list[Source]:
    """a.jpg and a.png keep their suffixes in their outputs' names, so that neither replaces the other's."""
    counts = Counter(str(source.output).casefold() for source in sources)
    unique = []
    taken = set()
    for source in sources:
        output = str(source.output)
        if counts[output.casefold()] > 1:
            output += PurePath(source.name).suffix
        while output.casefold() in taken:
            output += "+"
        taken.add(output.casefold())
        unique.append(replace(source, output=PurePath(output)))
    return unique
