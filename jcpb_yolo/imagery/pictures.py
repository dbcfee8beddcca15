"""Picture files, such as JPEG and PNG, which are decoded whole."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, PpmImagePlugin, WebPImagePlugin

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.imagery.scenes import MOST_DECODED_PIXELS
from jcpb_yolo.imagery.turns import EXIF_ORIENTATION, Turn
from jcpb_yolo.imagery.windows import Size

EIGHT_BIT_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp"}
PICTURE_SUFFIXES = EIGHT_BIT_SUFFIXES | {".png", ".ppm", ".pgm", ".pnm"}
_DRAWN = b"jcpb_yolo: boxes drawn"
# Not Image.open: it refuses big scenes, and the engine patches it to install packages.
_HEADER_READERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    WebPImagePlugin.WebPImageFile,
    PpmImagePlugin.PpmImageFile,
)


class Header(NamedTuple):
    size: Size  # once turned
    turn: Turn
    has_alpha: bool
    is_drawn: bool  # we drew boxes on it


def read_header(path: Path) -> Header:
    for reader in _HEADER_READERS:
        with suppress(SyntaxError, ValueError), reader(path) as image:
            width, height = image.size
            exif = Image.Exif()
            exif.load(image.info.get("exif", b""))
            turn = Turn.from_exif(exif.get(EXIF_ORIENTATION))
            has_alpha = image.has_transparency_data
            is_drawn = image.info.get("comment") == _DRAWN
            break
    else:
        raise InputError(f"{path} is not a JPEG, PNG, BMP, WebP or PPM image")
    if width * height > MOST_DECODED_PIXELS:
        raise InputError(f"{path} is {width}x{height}, over 2^30 pixels; save it as a tiled GeoTIFF")
    return Header(turn.size((width, height)), turn, has_alpha, is_drawn)


def decode_picture(path: Path) -> np.ndarray:
    """The picture as a viewer shows it: BGR at its own bit depth, then alpha if it has any."""
    header = read_header(path)
    colour = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED if header.has_alpha else colour)
    if pixels is None:
        raise InputError(f"{path} is damaged or cut short")
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    return header.turn.pixels(pixels)


def write_image(path: Path, pixels: np.ndarray, is_drawn: bool = False) -> None:
    """A JPEG that `is_drawn` says so in a comment, so that it is never trained on."""
    content = cv2.imencode(path.suffix, pixels)[1].tobytes()  # cv2.imwrite hides a full disk
    if is_drawn and content.startswith(b"\xff\xd8"):
        after_header = 4 + int.from_bytes(content[4:6], "big")
        comment = b"\xff\xfe" + (len(_DRAWN) + 2).to_bytes(2, "big") + _DRAWN
        content = content[:after_header] + comment + content[after_header:]
    write_file(path, content)
