"""Training views of a partly labelled scene. The rest is not shown, so it is never taken for background."""

import cv2
import numpy as np
import shapely

from jcpb_yolo.imagery.tiling import tile_windows
from jcpb_yolo.imagery.windows import Window
from jcpb_yolo.zoom.views import PADDING

_FEWEST_VIEWS = 8  # of a scene in an epoch, so that a few labels still fill a batch
_BITS = 4  # of a vertex, after the point


def ground_windows(ground: shapely.Geometry, span: int, overlap: float) -> list[Window]:
    """Around the ground in each tile that has some, so that a view is centred on it."""
    left, top, right, bottom = np.round(ground.bounds).astype(int).tolist()
    tiles = np.add(tile_windows((right - left, bottom - top), span, overlap), (left, top, left, top))
    parts = shapely.intersection(ground, shapely.box(*tiles.T))
    windows = [
        (x0, y0, x1, y1) for x0, y0, x1, y1 in shapely.bounds(parts[shapely.area(parts) > 0]).astype(int).tolist()
    ]
    return windows * -(-_FEWEST_VIEWS // len(windows))


def hide_unlabelled(image: np.ndarray, ground: shapely.Geometry, matrix: np.ndarray) -> None:
    """`matrix` (2, 3) leads from the scene's pixels to the image's."""
    moved = shapely.transform(ground, lambda points: points @ matrix[:, :2].T + matrix[:, 2] - 0.5)
    visible = shapely.get_parts(shapely.clip_by_rect(moved, -2, -2, image.shape[1] + 2, image.shape[0] + 2))
    rings = [(shapely.get_coordinates(ring) * 2**_BITS).round().astype(np.int32) for ring in shapely.get_rings(visible)]
    is_labelled = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), rings, 1, shift=_BITS)
    image[is_labelled == 0] = PADDING
