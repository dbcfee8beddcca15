"""Measuring a training set's range of pixel values."""

from dataclasses import replace

import numpy as np

from jcpb_yolo.config import Scaling
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.pictures import EIGHT_BIT_SUFFIXES
from jcpb_yolo.imagery.stretch import Levels
from jcpb_yolo.labels.annotations import Sample

_SURVEYED_IMAGES, _VALUES_PER_IMAGE = 32, 100_000


def measure_stretch(samples: list[Sample], scaling: Scaling) -> Scaling:
    """`scaling` with one stretch for the set's commonest pixel type other than 8-bit, if it has any."""
    values: dict[str, list[np.ndarray]] = {}
    deep = [sample for sample in samples if sample.image.suffix.lower() not in EIGHT_BIT_SUFFIXES]
    for sample in deep[:: max(len(deep) // _SURVEYED_IMAGES, 1)]:
        with open_scene(sample.image, scaling) as scene:
            if scene.dtype != "uint8":
                found = scene.sample_values()
                values.setdefault(scene.dtype, []).append(found[:: len(found) // _VALUES_PER_IMAGE | 1].copy())
    if not values:
        return scaling
    dtype = max(values, key=lambda kind: len(values[kind]))
    darkest = min(Levels.of(own).high for own in values[dtype])
    return replace(scaling, stretch=Levels.of(np.concatenate(values[dtype]))[:2], dtype=dtype, darkest=darkest)
