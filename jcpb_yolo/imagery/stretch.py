"""From any bands and pixel type to 8-bit colour."""

from collections.abc import Callable

import cv2
import numpy as np

from jcpb_yolo.config import Scaling
from jcpb_yolo.errors import InputError

_PERCENTILES = (0.1, 99.9)  # past hot pixels, yet short of the few bright ships on a dark sea


def choose_bands(scaling: Scaling, count: int, name: object, colour: tuple[int, ...] = (1, 2, 3)) -> tuple[int, ...]:
    """The one or three bands to read, counted from 1. `colour` is the file's own red, green and blue."""
    bands = scaling.bands or (colour if count >= 3 else (1,))
    if max(bands) > count:
        raise InputError(f"{name} has {count} bands, but the model or bands= asks for {list(bands)}; set bands=")
    return bands


def measure_stretch(values: np.ndarray) -> tuple[float, float]:
    """One range for all bands, so that colours keep their balance."""
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(values, _PERCENTILES)
    if low == high:
        low, high = values.min(), values.max()
    return float(low), float(high if high > low else low + 1.0)


def value_range(scaling: Scaling, dtype: str, sample: Callable[[], np.ndarray]) -> tuple[float, float] | None:
    """The values that become 0 and 255 in a scene of `dtype`, or None to take them as they are."""
    if scaling.stretch and scaling.dtype in {None, dtype}:
        return scaling.stretch
    return None if dtype == "uint8" else measure_stretch(sample())


def to_bgr(pixels: np.ndarray, stretch: tuple[float, float] | None) -> np.ndarray:
    """8-bit BGR from grey (H, W, 1) or red, green and blue (H, W, 3). NaN becomes black."""
    if stretch:
        low, high = stretch
        with np.errstate(over="ignore"):  # nodata is often the lowest float
            scaled = (pixels.astype(np.float32) - low) * (255 / (high - low)) + 0.5
        pixels = np.nan_to_num(scaled, copy=False).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_GRAY2BGR if pixels.shape[2] == 1 else cv2.COLOR_RGB2BGR)
