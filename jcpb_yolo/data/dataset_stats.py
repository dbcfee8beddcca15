"""Measuring a training set's bands, and their range of values."""

from dataclasses import replace

import numpy as np

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.imagery.opening import image_bands, open_scene
from jcpb_yolo.imagery.pictures import EIGHT_BIT_SUFFIXES
from jcpb_yolo.imagery.stretch import Levels, measure_levels, stretches_for
from jcpb_yolo.labels.annotations import Sample

_SURVEYED_IMAGES, _VALUES_PER_IMAGE = 32, 100_000


def with_file_bands(samples: list[Sample], scaling: PixelMapping) -> PixelMapping:
    """`scaling` with the bands that the images have, if it needs more than colour and they all have the same.

    An image that lacks a band is refused here, and not in the middle of an epoch.
    """
    if not scaling.is_multiband:
        return scaling
    kinds = set()
    for sample in samples:
        bands = image_bands(sample.image)
        bands.choose(scaling, sample.image)
        kinds.add(tuple(bands.names))
    if len(kinds) == 1:
        return replace(scaling, file_bands=kinds.pop())
    counts = {len(kind) for kind in kinds}
    unnamed = ("",) * counts.pop() if len(counts) == 1 else ()
    return replace(scaling, file_bands=unnamed)


def measure_stretch(samples: list[Sample], scaling: PixelMapping) -> PixelMapping:
    """`scaling` with a stretch for the set's commonest pixel type other than 8-bit, if it has any."""
    values: dict[str, list[np.ndarray]] = {}
    deep = [sample for sample in samples if sample.image.suffix.lower() not in EIGHT_BIT_SUFFIXES]
    for sample in deep[:: max(len(deep) // _SURVEYED_IMAGES, 1)]:
        with open_scene(sample.image, scaling) as scene:
            if scene.dtype != "uint8":
                found = scene.sample_pixels()
                values.setdefault(scene.dtype, []).append(found[:: found.size // _VALUES_PER_IMAGE | 1].copy())
    if not values:
        return scaling
    dtype = max(values, key=lambda kind: len(values[kind]))
    if scaling.is_multiband:
        return replace(
            scaling, band_stretches=stretches_for(measure_levels(np.concatenate(values[dtype]))), dtype=dtype
        )
    darkest = min(Levels.of(own).high for own in values[dtype])
    return replace(scaling, stretch=Levels.of(np.concatenate(values[dtype]))[:2], dtype=dtype, darkest=darkest)
