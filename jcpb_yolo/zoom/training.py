"""The scale of a training set, and of each of its images."""

from dataclasses import replace

import numpy as np

from jcpb_yolo.config import InputProfile
from jcpb_yolo.imagery.opening import image_georeference
from jcpb_yolo.labels.annotations import Sample

_WANTED_WIDTH = 16  # input px, two of the finest cells: the short side that tiles give typical objects
_SMALLEST_WIDTH, _WIDTH_PER_SHRINK = 12, 3
_LEAST_SHRINK = 1.4
_USUAL_SPREAD = 1.5  # of an image's size or zoom around the set's; scale augmentation covers as much
_FAR_SMALLER = 3  # than its class's usual size; one image's objects are often half of that by chance
_GSD_PERCENTILES = (10, 90)


def measure_scale(samples: list[Sample], imgsz: int, tile: int | None, gsd: float | None = None) -> InputProfile:
    """What a model trained on `samples` will know. `tile` and `gsd` are what the user set."""
    sides = np.array([max(sample.size) for sample in samples])
    span = _tile_for_objects(samples, imgsz) if tile is None else tile
    typical = int(span) or round(np.median(sides))
    usual = [bool(span) or tile == 0 or side <= _USUAL_SPREAD * typical for side in sides]
    profile = InputProfile(typical, bool(span), input_size=imgsz, scales_each_image=tile is None)
    profile = replace(profile, largest_size=0 if span else int(sides[usual].max()))
    profile = with_object_sizes(profile, samples)
    grounds = [own * span_of(sample, profile) / imgsz for sample in samples if (own := gsd or _gsd(sample))]
    if 2 * len(grounds) < len(samples):
        return profile
    finest, coarsest = np.percentile(grounds, _GSD_PERCENTILES).tolist()
    return replace(profile, gsd_range=(finest, coarsest))


def with_object_sizes(profile: InputProfile, samples: list[Sample]) -> InputProfile:
    usual = [sample for sample in samples if profile.tiled or max(sample.size) <= profile.largest_size]
    return replace(profile, object_sizes=_object_sizes(usual, profile))


def span_of(sample: Sample, profile: InputProfile) -> int:
    """The source pixels that one network input spans in this image. If fewer than its side, it is tiled."""
    side = max(sample.size)
    usual = profile.source_size if profile.tiled else side
    if not profile.scales_each_image:
        return usual
    is_outsized = not profile.tiled and side > profile.largest_size
    known = np.array([*profile.object_sizes, 0.0]).take(sample.classes, mode="clip")
    is_sized = (known > 0) & (_sizes(sample) > 0)
    if not is_sized.any():
        return profile.source_size if is_outsized else usual
    wanted = profile.input_size * float(np.median(_sizes(sample)[is_sized] / known[is_sized]))
    if not (profile.tiled or is_outsized):
        is_lost = _is_too_shrunk(float(np.median(sample.boxes[:, 3])), side / profile.input_size)
        if not (is_lost and wanted * _FAR_SMALLER < side):
            return side
    elif 1 / _USUAL_SPREAD < wanted / profile.source_size < _USUAL_SPREAD:
        return profile.source_size
    elif wanted * _USUAL_SPREAD > side:
        return max(side, profile.source_size)
    return round(max(wanted, min(profile.input_size, profile.source_size)))  # enlarging would add no detail


def _tile_for_objects(samples: list[Sample], imgsz: int) -> int:
    """The tile that makes typical objects large enough, or 0 if whole images do."""
    labelled = [sample for sample in samples if len(sample.classes)]
    if not labelled:
        return 0
    widths = np.concatenate([sample.boxes[:, 3] for sample in labelled])
    shrinks = np.concatenate([np.full(len(sample.classes), max(sample.size) / imgsz) for sample in labelled])
    weights = _weights(labelled)
    shrink = _median(shrinks, weights)
    if not _is_too_shrunk(_median(widths / shrinks, weights) * shrink, shrink):
        return 0
    return round(imgsz * max(_median(widths, weights) / _WANTED_WIDTH, 1))


def _is_too_shrunk(width: float, shrink: float) -> bool:
    """The more that tiles would restore, the less small the objects need to be."""
    return shrink > _LEAST_SHRINK and width / shrink < min(_WIDTH_PER_SHRINK * shrink, _SMALLEST_WIDTH)


def _object_sizes(samples: list[Sample], profile: InputProfile) -> tuple[float, ...]:
    spans = [profile.source_size if profile.tiled else max(sample.size) for sample in samples]
    sizes = np.concatenate([_sizes(s) * profile.input_size / span for s, span in zip(samples, spans, strict=True)])
    classes = np.concatenate([sample.classes for sample in samples])
    weights = _weights(samples)
    masks = (classes == index for index in range(classes.max(initial=-1) + 1))
    return tuple(round(_median(sizes[mask], weights[mask]), 1) if mask.any() else 0.0 for mask in masks)


def _sizes(sample: Sample) -> np.ndarray:
    return np.sqrt(sample.boxes[:, 2] * sample.boxes[:, 3])


def _weights(samples: list[Sample]) -> np.ndarray:
    """For each object. One crowded scene must not speak for the set."""
    counts = np.array([len(sample.classes) for sample in samples])
    return np.repeat(1 / np.sqrt(counts.clip(min=1)), counts)


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort()
    return float(values[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]])


def _gsd(sample: Sample) -> float | None:
    georeference = image_georeference(sample.image)
    return georeference.gsd(sample.size) if georeference else sample.gsd
