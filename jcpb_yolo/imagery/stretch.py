"""From any bands and pixel type to 8-bit colour."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from jcpb_yolo.config import Scaling
from jcpb_yolo.errors import InputError
from jcpb_yolo.runtime import LOGGER

_PERCENTILES = (0.1, 99.9)  # past hot pixels, yet short of the few bright ships on a dark sea
_DIMMEST = 1 / 16  # of a stretch; a scene that stays below it is as good as black


def choose_bands(scaling: Scaling, count: int, name: object, colour: tuple[int, ...] = (1, 2, 3)) -> tuple[int, ...]:
    """The one or three bands to read, counted from 1. `colour` is the file's own red, green and blue."""
    bands = scaling.bands or (colour if count >= 3 else (1,))
    if max(bands) > count:
        raise InputError(f"{name} has {count} bands, but the model or bands= asks for {list(bands)}; set bands=")
    return bands


class Levels(NamedTuple):
    """Of a scene's values, over all bands, so that colours keep their balance."""

    low: float
    high: float
    upper_quartile: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Levels":
        if not values.size:
            return cls(0.0, 1.0, 0.0)
        low, high, upper_quartile = np.percentile(values, (*_PERCENTILES, 75))
        if low == high:
            low, high = values.min(), values.max()
        return cls(float(low), float(high if high > low else low + 1.0), float(upper_quartile))


def choose_stretch(
    scaling: Scaling, dtype: str, measure: Callable[[], Levels], name: object
) -> tuple[float, float] | None:
    """The values that become 0 and 255 in a scene of `dtype`, or None to take them as they are."""
    stretch = scaling.stretch if scaling.dtype in {None, dtype} else None
    if dtype == "uint8":
        is_for_bytes = stretch and 1 < stretch[1] <= 255
        return stretch if is_for_bytes else None
    if stretch and (scaling.is_given or _fits(stretch, scaling.darkest, measure())):
        return stretch
    if stretch:
        _warn_unfit(str(name), stretch)
    return measure()[:2]


def _fits(stretch: tuple[float, float], darkest: float | None, levels: Levels) -> bool:
    """Whether a scene comes out neither white nor black. Open sea may be as black as it was in training."""
    low, high = stretch
    least_high = _DIMMEST * (high - low) if darkest is None else min(_DIMMEST * (high - low), (darkest - low) / 2)
    return levels.upper_quartile <= high and levels.high - low >= least_high


@lru_cache(maxsize=4096)
def _warn_unfit(name: str, stretch: tuple[float, float]) -> None:
    LOGGER.warning(
        f"{name} lies outside the model's values, {stretch[0]:g} to {stretch[1]:g}; it gets its own stretch."
    )


def to_bgr(pixels: np.ndarray, stretch: tuple[float, float] | None) -> np.ndarray:
    """8-bit BGR from grey (H, W, 1) or red, green and blue (H, W, 3). NaN becomes black."""
    if stretch:
        low, high = stretch
        with np.errstate(over="ignore"):  # nodata is often the lowest float
            scaled = (pixels.astype(np.float32) - low) * (255 / (high - low)) + 0.5
        pixels = np.nan_to_num(scaled, copy=False).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_GRAY2BGR if pixels.shape[2] == 1 else cv2.COLOR_RGB2BGR)
