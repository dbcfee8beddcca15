"""Which box is which object, and whether another reading of the frames would do as well."""

import lap
import numpy as np

from jcpb_yolo.geometry.boxes import turned
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.tracking.motion import USUAL_SPEED, Motion
from jcpb_yolo.tracking.sightings import Sightings

_COLOUR_CHANGE = np.array([14.0, 5.0, 5.0])  # of one object, from frame to frame
_SAME_COLOUR_ODDS, _OTHER_COLOUR_ODDS = 20.0, 0.05
_SIZE_CHANGE = np.array([0.1, 0.12])
_SAME_SIZE_ODDS, _OTHER_SIZE_ODDS = 4.0, 0.1
_LOOK_ALIKE = 0.2  # of the best odds that looks can give
_SAME_PLACE = 0.6  # units
_FASTEST = 2 * USUAL_SPEED


def near_pairs(places: np.ndarray, reaches: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each place, and of the `others` that are within its reach."""
    x, y = (np.subtract.outer(places[:, axis], others[:, axis], dtype=np.float32) for axis in (0, 1))
    is_near = x * x + y * y < np.square(reaches, dtype=np.float32)[:, None]
    return np.divmod(np.flatnonzero(is_near), max(len(others), 1))


def odds_by_looks(colours: np.ndarray, sides: np.ndarray, seen: Sightings) -> np.ndarray:
    """Row by row: how much likelier the box looks like this if it is that object than if it is another."""
    colour_miss = (((seen.colours - colours) / _COLOUR_CHANGE) ** 2).sum(1)
    size_miss = ((np.log(seen.boxes[:, 2:4] / sides) / _SIZE_CHANGE) ** 2).sum(1)
    by_size = np.where(seen.is_whole, _OTHER_SIZE_ODDS + _SAME_SIZE_ODDS * np.exp(-size_miss / 2), 1.0)
    return by_size * (_OTHER_COLOUR_ODDS + _SAME_COLOUR_ODDS * (1 + colour_miss / 8) ** -5)


def best_pairs(rows: np.ndarray, columns: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Which pairs to take, for the highest product of `odds`. A pair must beat 1."""
    pairs = np.flatnonzero(odds > 1)
    is_alone = (np.bincount(rows[pairs])[rows[pairs]] == 1) & (np.bincount(columns[pairs])[columns[pairs]] == 1)
    rivals = pairs[~is_alone]
    if not len(rivals):
        return pairs
    i = np.unique(rows[rivals], return_inverse=True)[1]
    j = np.unique(columns[rivals], return_inverse=True)[1]
    costs = np.zeros((max(i.max(), j.max()) + 1,) * 2)
    costs[i, j] = -np.log(odds[rivals])
    chosen = lap.lapjv(costs)[1]
    return np.concatenate([pairs[is_alone], rivals[chosen[i] == j]])


def have_other_readings(
    before: Motion, colours: np.ndarray, free: Sightings, own: np.ndarray, earlier: Sightings | None, size: Size
) -> np.ndarray:
    """Whether each object could as well have become another of the `free` boxes than its `own`, at a steady speed.

    A row of like cars that moves on by over half its spacing also seems to move backward, as a filmed wheel does.
    `earlier` are the boxes of the frame before the one that the objects were last seen in.
    """
    units = before.units
    reaches = _FASTEST * units * before.unseen
    places = free.boxes[own, :2]
    rows, columns = near_pairs(places, 2 * reaches, free.boxes[:, :2])
    offsets = free.boxes[columns, :2] - places[rows]
    across = turned(offsets, -before.angles[rows])[:, 1] * before.has_axis[rows]
    is_alike = (columns != own[rows]) & (np.abs(across) < _SAME_PLACE * units[rows])
    is_alike &= _look_alike(colours[rows], before.sides[rows], free.take(columns))
    rows = rows[is_alike]
    offsets = offsets[is_alike]
    goes_on = _are_out_of_view(places[rows] - offsets, before.sides[rows], size)  # the row, on its other side
    rows = np.concatenate([rows, rows[goes_on]])
    steps = places[rows] + np.concatenate([offsets, -offsets[goes_on]]) - before.places[rows]
    is_possible = np.hypot(*steps.T) < reaches[rows]
    rows = rows[is_possible]
    if earlier is not None:
        starts = before.places[rows] - steps[is_possible]
        has_start = _are_out_of_view(starts, before.sides[rows], size)
        pairs, columns = near_pairs(starts, _SAME_PLACE * units[rows], earlier.boxes[:, :2])
        has_start[pairs[_look_alike(colours[rows[pairs]], before.sides[rows[pairs]], earlier.take(columns))]] = True
        rows = rows[has_start]
    return np.isin(np.arange(len(before)), rows)


def _are_out_of_view(places: np.ndarray, sides: np.ndarray, size: Size) -> np.ndarray:
    margins = sides[:, :1] / 2
    return ((places < margins) | (places > size - margins)).any(1)


def _look_alike(colours: np.ndarray, sides: np.ndarray, seen: Sightings) -> np.ndarray:
    return odds_by_looks(colours, sides, seen) > _LOOK_ALIKE * _SAME_COLOUR_ODDS * np.where(
        seen.is_whole, _SAME_SIZE_ODDS, 1
    )
