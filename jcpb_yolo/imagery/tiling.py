"""Where the tiles of a scene lie, and when a scene needs them."""

import re

from jcpb_yolo.config import InputProfile
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.scenes import Size, Window

STANDARD_TILE = 1024  # DOTA's, which published weights were trained on
MOST_SHRINK = 2  # scale augmentation covers objects down to half their usual size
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


def choose_tile(size: Size, requested: int | None, profile: InputProfile, imgsz: int) -> int:
    """The tile side for a scene, or 0 to take it whole. Tiles show objects at the size that the model learned."""
    if requested is not None:
        return int(requested)
    if profile.source_size:
        tile = round(profile.source_size * imgsz / (profile.input_size or imgsz))
    else:
        tile = max(STANDARD_TILE, imgsz)
    return tile if profile.tiled or max(size) > MOST_SHRINK * tile else 0
