"""Places, velocities and accelerations from jittering boxes, by fitting a parabola around each moment."""

import numpy as np

_SECONDS = 0.35  # the standard deviation of the weights
_LEAST_STEPS = 0.6  # the same, where frames are far apart
_REACH = 2.5  # standard deviations
_STIFFNESS = 0.01  # keeps a parabola through two points straight
_ROWS_AT_ONCE = 4096


def smoothed(times: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(3, N, 2) for at least two `times`, which rise."""
    step = max(float(np.median(np.diff(times))), 1e-3)
    spread = max(_SECONDS, _LEAST_STEPS * step)
    half = min(int(np.ceil(_REACH * spread / step)), len(times) - 1)
    parts = [
        _fits(times / spread, places, np.arange(start, min(start + _ROWS_AT_ONCE, len(times))), half)
        for start in range(0, len(times), _ROWS_AT_ONCE)
    ]
    return np.concatenate(parts, 1) * np.array([1, 1 / spread, 2 / spread**2])[:, None, None]


def _fits(times: np.ndarray, places: np.ndarray, rows: np.ndarray, half: int) -> np.ndarray:
    neighbours = rows[:, None] + np.arange(-half, half + 1)
    is_there = (neighbours >= 0) & (neighbours < len(times))
    neighbours = neighbours.clip(0, len(times) - 1)
    offsets = times[neighbours] - times[rows, None]
    # A sighting that stands alone, between two gaps, takes its velocity from beyond them.
    weights = is_there * np.maximum(np.exp(-0.5 * offsets**2), 1e-4)
    powers = np.stack([np.ones_like(offsets), offsets, offsets**2], 1)
    weighted = powers * weights[:, None]
    normal = weighted @ powers.swapaxes(1, 2) + np.diag([0, 1e-9, _STIFFNESS])
    fits = np.linalg.solve(normal, weighted @ (places[neighbours] - places[rows, None]))
    fits[:, 0] += places[rows]
    return fits.swapaxes(0, 1)
