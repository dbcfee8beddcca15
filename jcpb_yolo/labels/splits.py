"""Holding out val images that share no ground with the train images, and finding where given splits do.

Images share ground if they overlap, or are tiles of one scene, Roboflow's copies of one picture, or frames in a row.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from jcpb_yolo.files import name_order
from jcpb_yolo.imagery.overlap import Overlaps
from jcpb_yolo.imagery.tiling import TILE_NAME
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.neighbours import find_neighbours
from jcpb_yolo.runtime import LOGGER

Neighbours = dict[Path, set[Path]]

HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 0.4  # a group that would take val past this share stays in train
_ROBOFLOW_COPY = re.compile(r"(.+?)(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.\w+", re.IGNORECASE)


def image_id(sample: Sample) -> str:
    """Tells an image again wherever it has moved, without putting its name into a model that may be shared."""
    part = () if sample.ground is None else (round(sample.ground.area),)
    return hashlib.sha256(repr((sample.image.name, sample.image.stat().st_size, *part)).encode()).hexdigest()[:12]


def held_out_before(samples: list[Sample], ids: Collection[str]) -> list[Sample]:
    """Those of `samples` that a model was validated on; none if this is another dataset."""
    wanted = set(ids)
    found = [sample for sample in samples if image_id(sample) in wanted] if wanted else []
    return found if 2 * len(found) >= len(wanted) else []


def hold_out(samples: list[Sample], seed: int, ids: Collection[str] = ()) -> tuple[list[Sample], list[Sample]]:
    """Train and val samples. Val is the images with these `ids` if there are any, and otherwise about a fifth."""
    overlaps = Overlaps()
    neighbours = find_neighbours(samples)
    val = held_out_before(samples, ids) or _drawn(samples, seed, overlaps, neighbours)
    in_val = {sample.image for sample in val}
    rest = [sample for sample in samples if sample.image not in in_val]
    leaking = {sample.image for sample, _ in leaks(rest, val, overlaps, neighbours)}
    if len(leaking) > len(rest) / 2 and len(rest) - len(leaking) < len(val):
        LOGGER.warning("Nearly all images show the same ground, so val flatters. Give a val split of other scenes.")
        return rest, val
    if leaking:
        LOGGER.info(f"Leaving out {len(leaking)} train images that share ground with val images.")
    return [sample for sample in rest if sample.image not in leaking], val


def leaks(
    train: list[Sample], val: list[Sample], overlaps: Overlaps, neighbours: Neighbours
) -> Iterator[tuple[Sample, Sample]]:
    """Pairs of a train and a val image that share ground."""
    by_source = defaultdict(list)
    for sample in val:
        by_source[_source(sample.image)].append(sample)
    for sample in train:
        relatives = by_source[_source(sample.image)] if _is_derived(sample.image) else []
        if twin := next((other for other in relatives if _windows_meet(sample, other)), None):
            yield sample, twin
    in_val = {sample.image: sample for sample in val}
    for sample in train:
        if shared := neighbours.get(sample.image, set()) & in_val.keys():
            yield sample, in_val[min(shared)]
    frames = _frames(train + val)
    for ordered in (frames, frames[::-1]):
        border = None  # the val frame just passed, while the frames after it still overlap it
        for sample in ordered:
            if sample.image in in_val:
                border = sample
            elif border and _are_one_take(sample, border, overlaps):
                yield sample, border
            else:
                border = None


def _drawn(samples: list[Sample], seed: int, overlaps: Overlaps, neighbours: Neighbours) -> list[Sample]:
    """Whole groups, in a seeded order. If each is too large, the last fifth of the images."""
    groups = _groups(samples, overlaps, neighbours)
    wanted = max(round(len(samples) * HELD_OUT_SHARE), 1)
    most = max(len(samples) * _MOST_HELD_OUT, 1)
    chosen: list[Sample] = []
    for index in np.random.default_rng(seed).permutation(len(groups)):
        if len(chosen) < wanted and len(chosen) + len(groups[index]) <= most:
            chosen += groups[index]
    if not chosen and len(groups) > 1:
        chosen = min(groups, key=len)
    if 2 * len(chosen) < wanted:
        largest = max(groups, key=len)
        ordered = sorted(largest, key=_name_order)[::-1]
        by_image = {sample.image: sample for sample in largest}
        nearest = [by_image[image] for image in _reached(ordered[0].image, neighbours) if image in by_image]
        chosen += (nearest if len(nearest) >= wanted else ordered)[: wanted - len(chosen)]
    images = {sample.image for sample in chosen}
    return [sample for sample in samples if sample.image in images]


def _groups(samples: list[Sample], overlaps: Overlaps, neighbours: Neighbours) -> list[list[Sample]]:
    """Scenes, source images and runs of frames."""
    run_of: dict[str, str] = {}
    for earlier, later in pairwise(_frames(samples)):
        if _are_one_take(earlier, later, overlaps):
            run_of[_source(later.image)] = run_of.setdefault(_source(earlier.image), _source(earlier.image))
    groups = defaultdict(list)
    patch_of: dict[Path, str] = {}
    for sample in samples:
        source = _source(sample.image)
        key = run_of.get(source, source if _is_derived(sample.image) else str(sample.image))
        if sample.image not in patch_of:
            patch_of |= dict.fromkeys(_reached(sample.image, neighbours), key)
        groups[patch_of[sample.image]].append(sample)
    return list(groups.values())


def _reached(first: Path, neighbours: Neighbours) -> list[Path]:
    """From neighbour to neighbour, the nearest first."""
    reached = [first]
    known = {first}
    for image in reached:  # it grows on the way
        reached += (new := sorted(neighbours.get(image, set()) - known))
        known.update(new)
    return reached


def _source(image: Path) -> str:
    """The name of the picture that this one was cut or copied from, or else its own."""
    stem = copy[1] if (copy := _ROBOFLOW_COPY.fullmatch(image.stem)) else image.stem
    return tile[1] if (tile := TILE_NAME.fullmatch(stem)) else stem


def _is_derived(image: Path) -> bool:
    return _source(image) != image.stem


def _windows_meet(first: Sample, second: Sample) -> bool:
    """Of two images from one source. Only tiles cut at the same zoom can be told apart."""
    a, b = (TILE_NAME.fullmatch(sample.image.stem) for sample in (first, second))
    if not (a and b and a[2] == b[2]):
        return True
    offset = np.array([b[3], b[4]], int) - np.array([a[3], a[4]], int)
    return bool(((offset < first.size) & (-offset < second.size)).all())


def _frames(samples: list[Sample]) -> list[Sample]:
    """The images that could be video frames, each clip's in their order."""
    numbered = (s for s in samples if re.search(r"\d", _source(s.image)) and not TILE_NAME.fullmatch(s.image.stem))
    return sorted(numbered, key=_name_order)


def _name_order(sample: Sample) -> list[str]:
    return name_order(sample.image)


def _are_one_take(first: Sample, second: Sample, overlaps: Overlaps) -> bool:
    return first.size == second.size and overlaps.between(first.image, second.image)
