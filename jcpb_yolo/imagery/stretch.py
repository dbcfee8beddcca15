"""From any bands and pixel type to 8 bits."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.imagery.channels import swap_red_and_blue
from jcpb_yolo.runtime import LOGGER

_PERCENTILES = (0.1, 99.9)  # past hot pixels, yet short of the few bright ships on a dark sea
_DIMMEST = 1 / 16  # of a stretch; a scene that stays below it is as good as black
_MOST_COLOUR_SPREAD = 3  # times the narrowest band's range

Stretches = tuple[tuple[float, float], ...]  # the values that become 0 and 255: for all bands, or for each


class Levels(NamedTuple):
    """Of a scene's values."""

    low: float
    high: float
    upper_quartile: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Levels":
        values = values[np.isfinite(values)]
        if not values.size:
            return cls(0.0, 1.0, 0.0)
        low, high, upper_quartile = np.percentile(values, (*_PERCENTILES, 75))
        if low == high:
            low, high = values.min(), values.max()
        return cls(float(low), float(high if high > low else low + 1.0), float(upper_quartile))


def measure_levels(pixels: np.ndarray) -> list[Levels]:
    """For values (N, bands): over all bands of a grey or colour image, and otherwise for each."""
    return [Levels.of(pixels)] if pixels.shape[1] in {1, 3} else [Levels.of(band) for band in pixels.T]


def stretches_for(levels: list[Levels]) -> Stretches:
    """Colour bands of like ranges share one, so that they keep their balance."""
    ranges = [(own.low, own.high) for own in levels]
    if len(ranges) > 3:
        lows, highs = zip(*ranges[:3], strict=True)
        if max(highs) - min(lows) < _MOST_COLOUR_SPREAD * min(np.subtract(highs, lows)):
            ranges[:3] = [(min(lows), max(highs))] * 3
    return tuple(ranges)


def choose_stretch(scaling: PixelMapping, dtype: str, measure: Callable[[], list[Levels]], name: object) -> Stretches:
    """For a scene of `dtype`; none takes its values as they are."""
    stored = (scaling.stretch,) if scaling.stretch else scaling.band_stretches
    stored = stored if scaling.dtype in {None, dtype} else ()
    if dtype == "uint8":
        return stored if all(1 < high <= 255 for _, high in stored) else ()
    if stored and (scaling.is_given or _fit(stored, scaling.darkest, measure())):
        return stored
    if stored:
        _warn_unfit(str(name), stored[0])
    return stretches_for(measure())


def _fit(stretches: Stretches, darkest: float | None, levels: list[Levels]) -> bool:
    """One band may well be black or white, as water is in the infrared."""
    return any(_fits(stretch, darkest, own) for stretch, own in zip(stretches, levels, strict=False))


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


def to_channels(pixels: np.ndarray, stretches: Stretches) -> np.ndarray:
    """An 8-bit image from the chosen bands (H, W, bands). NaN becomes black."""
    if stretches:
        low, high = np.array(stretches, np.float32).T
        with np.errstate(over="ignore"):  # nodata is often the lowest float
            scaled = (pixels.astype(np.float32) - low) * (255 / (high - low)) + 0.5
        pixels = np.nan_to_num(scaled, copy=False).clip(0, 255).astype(np.uint8)
    if pixels.shape[2] == 1:
        return cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_GRAY2BGR)
    return pixels.take([0, 0, 0, 1], axis=2) if pixels.shape[2] == 2 else swap_red_and_blue(pixels)
