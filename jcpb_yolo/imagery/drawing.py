"""Drawing boxes and cutting upright crops."""

import colorsys
import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jcpb_yolo.geometry import enclosing_boxes
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.windows import clipped_window

_SUBPIXEL_BITS = 4
_CROWD = 100  # with more boxes than this, their labels would hide them
_HIDDEN_BY_TAGS = 20  # an object with the area of so many labels still shows behind one


def colour(index: int) -> tuple[int, int, int]:
    """A bright BGR colour; neighbouring indices lie far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + index * 0.382) % 1, 0.8, 1)
    return round(blue * 255), round(green * 255), round(red * 255)


def usual_width(image: np.ndarray, boxes: int) -> int:
    return max(round(max(image.shape[:2]) / (1500 if boxes > _CROWD else 450)), 1)


def draw_boxes(
    image: np.ndarray,
    corners: np.ndarray,
    colours: Sequence[tuple[int, int, int]],
    labels: Sequence[str] = (),
    line_width: int | None = None,
) -> np.ndarray:
    """A copy of the BGR `image` with quadrilaterals (N, 4, 2) on it, and their labels unless they are a crowd."""
    drawn = image.copy()
    width = line_width or usual_width(image, len(corners))
    outlines = ((corners - 0.5).clip(-1e6, 1e6) * (1 << _SUBPIXEL_BITS)).round().astype(np.int32)
    for outline, shade in zip(outlines, colours, strict=True):
        cv2.polylines(drawn, [outline], True, shade, width, cv2.LINE_AA, _SUBPIXEL_BITS)
    if len(corners) <= _CROWD and any(labels):
        _draw_labels(drawn, corners.clip(-1e6, 1e6), colours, labels, 9 + 2 * width)
    return drawn


def _draw_labels(
    image: np.ndarray, corners: np.ndarray, colours: Sequence[tuple[int, int, int]], labels: Sequence[str], size: int
) -> None:
    """Each goes beside its box where it hides no object and no earlier label. With no such place, it is left out.

    A large object, such as a harbour, may be written on.
    """
    is_taken = np.zeros(image.shape[:2], np.uint8)
    tags = [_fitted_tag(image, label, shade, size) for label, shade in zip(labels, colours, strict=False)]
    largest_hidden = _HIDDEN_BY_TAGS * max(math.prod(tag.shape[:2]) for tag in tags)
    for outline in corners.round().astype(np.int32):
        if cv2.contourArea(outline) < largest_hidden:
            cv2.fillConvexPoly(is_taken, outline, 1)
    for outline, label, tag in zip(corners, labels, tags, strict=False):
        places = (_place(image, tag, corner) for corner in _beside(outline, tag))
        if label and (place := next((place for place in places if not is_taken[place].any()), None)):
            image[place] = tag
            is_taken[place] = 1


def _beside(outline: np.ndarray, tag: np.ndarray) -> list[np.ndarray]:
    """Where a tag's top left could be: above the box, below it, to its right and to its left."""
    height, width = tag.shape[:2]
    (left, top) = outline[outline.argmin(0)]
    (right, bottom) = outline[outline.argmax(0)]
    above = top - (0, height + 1)
    below = np.add(bottom, (0, 2))
    level = [np.add(right, (2, -height / 2)), left - (width + 1, height / 2)]
    return [above, above - (width, 0), below, below - (width, 0), *level]


def _place(image: np.ndarray, tag: np.ndarray, corner: np.ndarray) -> tuple[slice, slice]:
    height, width = tag.shape[:2]
    x, y = np.clip(corner, 0, (image.shape[1] - width, image.shape[0] - height)).astype(int)
    return slice(y, y + height), slice(x, x + width)


def _fitted_tag(image: np.ndarray, text: str, shade: tuple[int, int, int], size: int) -> np.ndarray:
    return _tag(text, shade, size)[: image.shape[0], : image.shape[1]]


@lru_cache(maxsize=4096)
def _tag(text: str, shade: tuple[int, int, int], size: int) -> np.ndarray:
    font = _font(size, text.isascii())
    tag = Image.new("RGB", (math.ceil(font.getbbox(text)[2]) + 4, size + 4), shade)
    ImageDraw.Draw(tag).text((2, 0), text, fill=0, font=font)
    return np.asarray(tag)


@lru_cache
def _font(size: int, is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has little beyond ASCII, so other names get a wider one if the machine has it."""
    fonts = () if is_ascii else ("NotoSansCJK-Regular.ttc", "msyh.ttc", "Arial Unicode.ttf", "DejaVuSans.ttf")
    for name in fonts:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)


def draw_label(image: np.ndarray, text: str, shade: tuple[int, int, int], size: int, above: np.ndarray) -> None:
    tag = _fitted_tag(image, text, shade, size)
    image[_place(image, tag, above - (0, len(tag)))] = tag


def draw_arrows(image: np.ndarray, corners: np.ndarray, colours: Sequence[tuple[int, int, int]], width: int) -> None:
    """From the centre of each quadrilateral to the middle of its first edge."""
    ends = np.stack([corners.mean(1), corners[:, :2].mean(1)], 1).clip(-1e6, 1e6).astype(int)
    for (start, stop), shade in zip(ends.tolist(), colours, strict=True):
        cv2.arrowedLine(image, start, stop, shade, width, cv2.LINE_AA, tipLength=0.3)


def upright_crop(scene: Scene, box: np.ndarray, heading: float = math.nan) -> np.ndarray:
    """The pixels inside `box` at the scene's own resolution, with the front up, or else the long edge level."""
    if not math.isnan(heading):
        sides = box[[3, 2]] if abs(math.cos(heading - box[4])) > 0.5 else box[2:4]
        box = np.array([*box[:2], *sides, heading + math.pi / 2])
    bounds = enclosing_boxes(box)
    x0, y0, x1, y1 = clipped_window(bounds[:2] - 2, bounds[2:] + 2, scene.size)
    size = np.clip(box[2:4].round(), 1, 2 * max(scene.size))
    cos, sin = math.cos(box[4]), math.sin(box[4])
    axes = np.array([[cos, -sin], [sin, cos]])
    to_scene = np.column_stack([axes, box[:2] - (x0, y0) - 0.5 - axes @ (size - 1) / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(scene.picture((x0, y0, x1, y1)), to_scene, size.astype(int).tolist(), flags=flags)
