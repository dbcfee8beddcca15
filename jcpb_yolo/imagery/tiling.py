"""Where the tiles of a scene lie."""

import re

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.windows import Size, Window

Bounds = tuple[float, float, float, float]  # x0, y0, x1, y1

STANDARD_TILE = 1024  # DOTA's, which published weights were trained on
# scene__1024__x___y, or with the scene's zoom in place of the side, as DOTA's own splitter writes it
TILE_NAME = re.compile(r"(.+)__(\d+(?:\.\d+)?)__(\d+)___(\d+)")


def tile_name(scene: str, tile: int, window: Window) -> str:
    return f"{scene}__{tile}__{window[0]}___{window[1]}"


def overlap_pixels(overlap: float, tile: int) -> int:
    pixels = round(overlap * tile if overlap < 1 else overlap)
    if pixels >= tile:
        raise InputError(f"overlap={overlap} must be smaller than the tile, which is {tile} px")
    return pixels


def tile_windows(size: Size, tile: int, overlap: float, near: Bounds | None = None) -> list[Window]:
    """Tiles that cover a scene, row by row. The last of a row or column moves back to end at the border.

    With `near`, only those within half a tile of it.
    """
    step = tile - overlap_pixels(overlap, tile)
    xs, ys = ([*range(0, length - tile, step), max(length - tile, 0)] for length in size)
    if near:
        xs = [x for x in xs if near[0] - 1.5 * tile < x < near[2] + tile / 2]
        ys = [y for y in ys if near[1] - 1.5 * tile < y < near[3] + tile / 2]
    return [(x, y, min(x + tile, size[0]), min(y + tile, size[1])) for y in ys for x in xs]
