"""Fill: the pixels of a scene that hold no ground, such as the margin around a turned strip."""

import cv2
import numpy as np

_FEWEST_GROUND_VALUES = 32  # with fewer, the picture is a drawing, and its background is no fill
_LARGEST_GLINT = 64 * 64  # px
_GRID = np.stack(np.meshgrid(*[np.linspace(-0.4, 0.4, 5)] * 2), -1).reshape(-1, 2)  # in shares of a box's sides


def untagged_fill(values: np.ndarray, corners: np.ndarray) -> float | None:
    """The value, such as 0 or −9999, that stands far apart from the other sampled `values`, if there is one.

    The type's largest value is also that of a saturated object, so it counts only if it lies in the scene's `corners`.
    """
    values = values[np.isfinite(values)]
    if not values.size:
        return None
    lowest, highest = values.min(), values.max()
    top = (np.finfo if corners.dtype.kind == "f" else np.iinfo)(corners.dtype).max
    candidates = [lowest] if lowest <= 0 else []
    if highest == top and (corners == top).any():
        candidates.append(highest)
    for value in candidates:
        ground = values[values != value]
        if len(np.unique(ground[:: len(ground) // 4096 + 1])) < _FEWEST_GROUND_VALUES:
            continue
        low, high = np.percentile(ground, (1, 99)).tolist()
        if max(low - float(value), float(value) - high) > (high - low) / 2:
            return float(value)
    return None


def without_glints(fill: np.ndarray) -> np.ndarray:
    """In 8 bits, real glints and shadows reach the nodata value too. Fill is large, or runs off the window."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(fill.view(np.uint8))
    is_fill = statistics[:, cv2.CC_STAT_AREA] > _LARGEST_GLINT
    is_fill[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = True
    is_fill[0] = False
    return is_fill[labels]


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
