"""Fill: the pixels of a scene that hold no ground, such as the margin around a turned strip."""

import cv2
import numpy as np

_FEWEST_GROUND_VALUES = 32  # with fewer, the picture is a drawing, and its background is no fill
_FEWEST_FILL_VALUES = 8
_LEAST_FILL_SHARE = 0.1
_FAR = 0.5  # times the range of the ground's values
_VERY_FAR = 5
_FLAT = 3  # px; no texture is one value over so many
_LARGEST_GLINT = 64 * 64  # px
_GRID = np.stack(np.meshgrid(*[np.linspace(-0.4, 0.4, 5)] * 2), -1).reshape(-1, 2)  # in shares of a box's sides


def untagged_fill(values: np.ndarray, corners: np.ndarray) -> float | None:
    """The value, such as 0 or ±9999, that stands far apart from the other sampled `values`, if there is one.

    A high whole number is also that of a saturated object, so it must lie in the scene's `corners` or cover much of it.
    """
    values = values[np.isfinite(values)]
    if not values.size:
        return None
    lowest, highest = values.min(), values.max()
    candidates = [lowest] if lowest <= 0 else []
    is_widespread = (corners == highest).any() or (values == highest).mean() > _LEAST_FILL_SHARE
    if is_widespread or corners.dtype.kind == "f":
        candidates.append(highest)
    for value in candidates:
        ground = values[values != value]
        if len(values) - len(ground) < _FEWEST_FILL_VALUES:
            continue
        if len(np.unique(ground[:: len(ground) // 4096 + 1])) < _FEWEST_GROUND_VALUES:
            continue
        low, high = np.percentile(ground, (1, 99)).tolist()
        least_gap = _FAR if value == lowest or is_widespread else _VERY_FAR
        if max(low - float(value), float(value) - high) > least_gap * (high - low):
            return float(value)
    return None


def without_glints(fill: np.ndarray) -> np.ndarray:
    """In 8 bits, real glints and shadows reach the nodata value too. Fill is large, or runs off the window."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(fill.view(np.uint8))
    is_fill = statistics[:, cv2.CC_STAT_AREA] > _LARGEST_GLINT
    is_fill[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = True
    is_fill[0] = False
    return is_fill[labels]


def ground_of(pixels: np.ndarray, gain: float) -> np.ndarray:
    """Where blackened `pixels` are neither fill nor a wide patch of flat black or white, as a collar is.

    They are shown at `gain` times their size in the source.
    """
    is_ground = pixels[..., 0] > 0
    for low, high in ((0, 1), (255, 255)):
        if not ((pixels[::_FLAT, ::_FLAT, :3] >= low) & (pixels[::_FLAT, ::_FLAT, :3] <= high)).all(-1).any():
            continue
        is_extreme = cv2.inRange(pixels[..., :3], (low,) * 3, (high,) * 3)
        is_flat = cv2.morphologyEx(is_extreme, cv2.MORPH_OPEN, np.ones((_FLAT, _FLAT), np.uint8))
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_flat)
        is_blank = statistics[:, cv2.CC_STAT_AREA] > _LARGEST_GLINT * gain**2
        is_blank |= (statistics[:, [cv2.CC_STAT_HEIGHT, cv2.CC_STAT_WIDTH]] == is_flat.shape).any(1)  # a thin strip
        is_blank[0] = False
        is_ground &= ~is_blank[labels]
    return is_ground


def blacken(pixels: np.ndarray, fill: np.ndarray) -> None:
    """Make `fill`, and nothing else, pure black."""
    np.maximum(pixels, 1, out=pixels)
    if fill.any():
        pixels[fill] = 0


def lies_on_fill(boxes: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Which boxes (N, 5) lie mostly on the fill of blackened `pixels`."""
    along, across = (_GRID * boxes[:, None, 2:4]).transpose(2, 0, 1)
    cos, sin = np.cos(boxes[:, 4:5]), np.sin(boxes[:, 4:5])
    x = (boxes[:, 0:1] + along * cos - across * sin).clip(0, pixels.shape[1] - 1).astype(int)
    y = (boxes[:, 1:2] + along * sin + across * cos).clip(0, pixels.shape[0] - 1).astype(int)
    return pixels[y, x].any(-1).mean(1) < 0.5
