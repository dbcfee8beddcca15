"""Where the tiles of a scene lie."""

import re

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.windows import Size, Window

STANDARD_TILE = 1024  # DOTA's, which published weights were trained on
# scene__1024__x___y, or with the scene's zoom in place of the side, as DOTA's own splitter writes it
TILE_NAME = re.compile(r"(.+)__(\d+(?:\.\d+)?)__(\d+)___(\d+)")


def overlap_pixels(overlap: float, tile: int) -> int:
    pixels = round(overlap * tile if overlap < 1 else overlap)
    if pixels >= tile:
        raise InputError(f"overlap={overlap} must be smaller than the tile, which is {tile} px")
    return pixels


def tile_windows(size: Size, tile: int, overlap: float) -> list[Window]:
    """Tiles that cover a scene, row by row. The last of a row or column moves back to end at the border."""
    step = tile - overlap_pixels(overlap, tile)
    xs, ys = ([*range(0, length - tile, step), max(length - tile, 0)] for length in size)
    return [(x, y, min(x + tile, size[0]), min(y + tile, size[1])) for y in ys for x in xs]
