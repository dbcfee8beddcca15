"""HOTA (Luiten et al., 2021), IDF1 (Ristani et al., 2016) and MOTA (Bernardin and Stiefelhagen, 2008), on exact IoU."""

from typing import NamedTuple

import lap
import numpy as np

from jcpb_yolo.geometry import polygon_area, polygon_overlaps

_ALPHAS = np.arange(1, 20) / 20
_THRESHOLD = 0.5
_EPS = 1e-12
_CONTINUING = 1000  # a pair of the frame before outweighs any overlap


class Tracked(NamedTuple):
    """A video's boxes, in the order of their frames."""

    frames: np.ndarray
    ids: np.ndarray  # from 0
    corners: np.ndarray

    @classmethod
    def of(cls, frames: np.ndarray, ids: np.ndarray, corners: np.ndarray) -> "Tracked":
        order = frames.argsort(kind="stable")
        return cls(frames[order], np.unique(ids, return_inverse=True)[1][order], corners[order])


class _Frame(NamedTuple):
    """Its overlapping pairs of a true and a found box."""

    true: np.ndarray  # ids
    found: np.ndarray
    iou: np.ndarray


def score_tracks(true: Tracked, found: Tracked) -> dict[str, float]:
    """Shares from 0 to 1, and counts."""
    frames = [_overlaps(true, found, number) for number in np.intersect1d(true.frames, found.frames)]
    frames = frames or [_Frame(np.empty(0, int), np.empty(0, int), np.empty(0))]
    lengths = np.bincount(true.ids), np.bincount(found.ids)
    return _hota(frames, *lengths) | _identity(frames, *lengths) | _clear(frames, *lengths)


def _overlaps(true: Tracked, found: Tracked, number: int) -> _Frame:
    own, other = (slice(*np.searchsorted(side.frames, [number, number + 1])) for side in (true, found))
    i, j, shared = polygon_overlaps(true.corners[own], found.corners[other])
    union = polygon_area(true.corners[own])[i] + polygon_area(found.corners[other])[j] - shared
    return _Frame(true.ids[own][i], found.ids[other][j], shared / union)


def _assigned(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Which pairs to take for the highest sum of `gains`, with each row and column once."""
    if not len(rows):
        return np.zeros(0, bool)
    i, j = (np.unique(own, return_inverse=True)[1] for own in (rows, columns))
    costs = np.zeros((max(i.max(), j.max()) + 1,) * 2)
    costs[i, j] = -gains
    return (lap.lapjv(costs)[1][i] == j) & (gains > _EPS)


def _hota(frames: list[_Frame], true_lengths: np.ndarray, found_lengths: np.ndarray) -> dict[str, float]:
    true, found, iou = map(np.concatenate, zip(*frames, strict=True))
    pairs, pair_of = np.unique(np.column_stack([true, found]), axis=0, return_inverse=True)
    pair_of = pair_of.ravel()
    lengths = true_lengths[pairs[:, 0]] + found_lengths[pairs[:, 1]]
    shares = [
        f.iou / (np.bincount(f.true, f.iou)[f.true] + np.bincount(f.found, f.iou)[f.found] - f.iou) for f in frames
    ]
    together = np.bincount(pair_of, np.concatenate(shares), len(pairs))
    alignment = (together / (lengths - together))[pair_of]
    by_frame = np.split(alignment * iou, np.cumsum([len(frame.iou) for frame in frames])[:-1])
    is_match = np.concatenate([_assigned(f.true, f.found, gains) for f, gains in zip(frames, by_frame, strict=True)])
    detection = []
    association = []
    for alpha in _ALPHAS:
        matches = np.bincount(pair_of[is_match & (iou >= alpha - _EPS)], minlength=len(pairs))
        detection.append(matches.sum() / max(true_lengths.sum() + found_lengths.sum() - matches.sum(), 1))
        association.append((matches**2 / (lengths - matches)).sum() / max(matches.sum(), 1))
    hota = np.sqrt(np.multiply(detection, association)).mean()
    return {"HOTA": float(hota), "DetA": float(np.mean(detection)), "AssA": float(np.mean(association))}


def _identity(frames: list[_Frame], true_lengths: np.ndarray, found_lengths: np.ndarray) -> dict[str, float]:
    true, found, iou = map(np.concatenate, zip(*frames, strict=True))
    pairs, counts = np.unique(np.column_stack([true, found])[iou >= _THRESHOLD], axis=0, return_counts=True)
    right = counts[_assigned(pairs[:, 0], pairs[:, 1], counts)].sum()
    return {"IDF1": float(2 * right / max(true_lengths.sum() + found_lengths.sum(), 1))}


def _clear(frames: list[_Frame], true_lengths: np.ndarray, found_lengths: np.ndarray) -> dict[str, float]:
    latest = np.full(len(true_lengths), -1)  # each object's last match
    previous = latest.copy()  # the same, if it was in the frame before
    right = switches = 0
    for true, found, iou in frames:
        gains = (iou + _CONTINUING * (previous[true] == found)) * (iou >= _THRESHOLD - _EPS)
        is_match = _assigned(true, found, gains)
        true, found = true[is_match], found[is_match]
        right += len(true)
        switches += int(((latest[true] >= 0) & (latest[true] != found)).sum())
        latest[true] = found
        previous[:] = -1
        previous[true] = found
    misses = int(true_lengths.sum()) - right
    false = int(found_lengths.sum()) - right
    mota = 1 - (misses + false + switches) / max(int(true_lengths.sum()), 1)
    return {"MOTA": mota, "switches": switches, "misses": misses, "false": false}
