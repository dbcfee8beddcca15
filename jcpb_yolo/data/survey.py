"""Measuring a training set: the scale at which to see it, and its range of pixel values."""

from dataclasses import replace

import numpy as np

from jcpb_yolo.config import InputProfile, Scaling
from jcpb_yolo.imagery.scenes import open_scene
from jcpb_yolo.imagery.stretch import measure_stretch
from jcpb_yolo.imagery.tiling import MOST_SHRINK, STANDARD_TILE
from jcpb_yolo.labels.annotations import Sample

_SMALLEST_SIDE = 12  # px; if shrinking takes typical objects below this, a stride-8 network can't size them
_SURVEYED_IMAGES, _VALUES_PER_IMAGE = 32, 100_000


def survey(
    samples: list[Sample], imgsz: int, tile: int | None, scaling: Scaling, per_scene: bool = False
) -> InputProfile:
    """The profile to train with and store. `tile`, `scaling` and `per_scene` stretching are what the user set."""
    if tile is None:
        standard = max(imgsz, STANDARD_TILE)
        large = [sample for sample in samples if max(sample.size) > MOST_SHRINK * standard and len(sample.boxes)]
        shrunk_sides = [sample.boxes[:, 3] * imgsz / max(sample.size) for sample in large]
        tile = standard if large and np.median(np.concatenate(shrunk_sides)) < _SMALLEST_SIDE else 0
    source_size = int(tile) or round(np.median([max(sample.size) for sample in samples]))
    scaling = scaling if scaling.stretch or per_scene else _measured(samples, scaling)
    return InputProfile(source_size, bool(tile), scaling, imgsz)


def _measured(samples: list[Sample], scaling: Scaling) -> Scaling:
    """`scaling` with one stretch for the set's commonest pixel type other than 8-bit, if it has any."""
    values: dict[str, list[np.ndarray]] = {}
    deep = [sample for sample in samples if sample.image.suffix.lower() not in {".jpg", ".jpeg", ".bmp", ".webp"}]
    for sample in deep[:: max(len(deep) // _SURVEYED_IMAGES, 1)]:
        with open_scene(sample.image, scaling) as scene:
            if scene.dtype != "uint8":
                found = scene.sample_values()
                values.setdefault(scene.dtype, []).append(found[:: len(found) // _VALUES_PER_IMAGE | 1].copy())
    if not values:
        return scaling
    dtype = max(values, key=lambda kind: len(values[kind]))
    return replace(scaling, stretch=measure_stretch(np.concatenate(values[dtype])), dtype=dtype)
