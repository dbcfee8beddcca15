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
    if len(corners) <= _CROWD:
        for outline, shade, label in reversed(list(zip(corners, colours, labels, strict=False))):  # the best on top
            if label:
                draw_label(drawn, label, shade, 9 + 2 * width, outline[outline[:, 1].argmin()])
    return drawn


@lru_cache(maxsize=4096)
def _tag(text: str, shade: tuple[int, int, int], size: int) -> np.ndarray:
    font = _font(size, text.isascii())
    tag = Image.new("RGB", (math.ceil(font.getbbox(text)[2]) + 4, size + 4), shade)
    ImageDraw.Draw(tag).text((2, 0), text, fill=0, font=font)
    return np.asarray(tag)


@lru_cache
def _font(size: int, is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has little beyond ASCII, so other names get a wider one if the machine has it."""
    for name in () if is_ascii else ("NotoSansCJK-Regular.ttc", "msyh.ttc", "Arial Unicode.ttf", "DejaVuSans.ttf"):
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)


def draw_label(image: np.ndarray, text: str, shade: tuple[int, int, int], size: int, above: np.ndarray) -> None:
    tag = _tag(text, shade, size)[: image.shape[0], : image.shape[1]]
    height, width = tag.shape[:2]
    x, y = np.clip(above - (0, height), 0, (image.shape[1] - width, image.shape[0] - height)).astype(int)
    image[y : y + height, x : x + width] = tag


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
