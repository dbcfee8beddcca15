"""Joining the detections of overlapping tiles, so that an object on a seam comes out once and whole."""

from collections import defaultdict

import cv2
import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import (
    canonical,
    crop_boxes,
    enclosing_boxes,
    polygon_overlaps,
    rotated_iou,
)
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.zoom.views import View

_MARGIN = 6  # input px; a box that ends this close to a seam may be the visible part of something larger
_SAME_OBJECT_IOU = 0.5
_COVERED_SHARE = 0.5
_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]  # of an upright x0, y0, x1, y1


def join_tiles(views: list[View], found: list[Detections], size: Size) -> Detections:
    """One pass's detections in scene pixels, with pieces resolved. Plain duplicates are left for NMS.

    A detection that reaches a seam is a piece. Pieces that agree where their tiles overlap are fused. If some tile
    held all of the result, that tile's own verdict stands and the pieces are dropped; so is a piece of a larger box.
    """
    windows = np.array([view.window for view in views], float)
    margin = _MARGIN * (windows[0, 2] - windows[0, 0]) / views[0].content[0]
    at_border = windows == (0, 0, *size)
    interiors = windows + np.where(at_border, np.inf, -margin) * (-1, -1, 1, 1)

    every = Detections.concatenate(found)
    tiles = np.repeat(np.arange(len(views)), [len(part) for part in found])
    bounds = enclosing_boxes(every.boxes)
    is_whole = _lies_in(bounds, interiors[tiles])
    whole = every[is_whole]
    pieces = every[~is_whole]
    tiles = tiles[~is_whole]
    seen = bounds[~is_whole].clip(np.tile(windows[tiles, :2], 2), np.tile(windows[tiles, 2:], 2))
    groups = _groups(pieces, tiles, windows)
    fused = Detections.concatenate([_enclose(pieces[members]) for members in groups])
    seen = np.reshape([[*seen[members, :2].min(0), *seen[members, 2:].max(0)] for members in groups], (-1, 4))

    dropped = np.zeros(len(fused), bool)
    piece, tile, _ = polygon_overlaps(seen[:, _CORNERS], windows[:, _CORNERS])
    dropped[piece[_lies_in(seen[piece], interiors[tile])]] = True
    rest = Detections.concatenate([whole, fused[~dropped]])
    piece, other, shared = polygon_overlaps(fused.corners, rest.corners)
    small, large = fused[piece], rest[other]
    is_part = (large.classes == small.classes) & (large.areas > small.areas) & (shared > _COVERED_SHARE * small.areas)
    dropped[piece[is_part & (large.scores > small.scores / 2)]] = True
    return Detections.concatenate([whole, fused[~dropped]])


def _lies_in(bounds: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return np.logical_and(bounds[:, :2] >= windows[:, :2], bounds[:, 2:] <= windows[:, 2:]).min(axis=1)


def _groups(pieces: Detections, tiles: np.ndarray, windows: np.ndarray) -> list[list[int]]:
    groups = {index: [index] for index in range(len(pieces))}
    group_of = np.arange(len(pieces))
    for _, i, j in sorted(_links(pieces, tiles, windows), reverse=True):
        first, second = group_of[i], group_of[j]
        if set(tiles[groups[first]]).isdisjoint(tiles[groups[second]]):  # a tile sees an object once
            group_of[groups[second]] = first
            groups[first] += groups.pop(second)
    return list(groups.values())


def _links(pieces: Detections, tiles: np.ndarray, windows: np.ndarray) -> list[tuple[float, int, int]]:
    """(strength, i, j) for pieces of two tiles that look the same in the strip that both tiles see."""
    first, second, _ = polygon_overlaps(pieces.corners, pieces.corners)
    candidates = (tiles[first] < tiles[second]) & (pieces.classes[first] == pieces.classes[second])
    by_tiles = defaultdict(list)
    for i, j in zip(first[candidates].tolist(), second[candidates].tolist(), strict=True):
        by_tiles[tiles[i], tiles[j]].append((i, j))
    links = []
    for (a, b), pairs in by_tiles.items():
        x0, y0 = np.maximum(windows[a, :2], windows[b, :2])
        x1, y1 = np.minimum(windows[a, 2:], windows[b, 2:])
        left, right = (pieces[side] for side in np.array(pairs).T)
        (one, one_visible), (other, other_visible) = (crop_boxes(p.boxes, (x0, y0, x1, y1)) for p in (left, right))
        iou = rotated_iou(one, other, aligned=True) * (one_visible * other_visible > 0)
        strength = iou * np.minimum(left.scores, right.scores)
        links += [(strength[k], *pairs[k]) for k in np.flatnonzero(iou > _SAME_OBJECT_IOU)]
    return links


def _enclose(pieces: Detections) -> Detections:
    if len(pieces) == 1:
        return pieces
    origin = pieces.boxes[0, :2]  # OpenCV works in float32
    centre, sides, degrees = cv2.minAreaRect((pieces.corners.reshape(-1, 2) - origin).astype(np.float32))
    box = canonical(np.array([[*(origin + centre), *sides, np.radians(degrees)]]))
    headings = None if pieces.headings is None else np.average(pieces.headings, 0, pieces.scores)[None]
    return Detections(box, pieces.scores.max(keepdims=True), pieces.classes[:1], None, headings)
