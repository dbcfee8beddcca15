"""Which of a dataset's images show some of the same ground, whatever they are called.

Rasters say where they lie. Plain tiles are known by an object that both hold: the pixels around a corner of its box
are the same in each. That also gives their offset, and so the place of every tile that is linked to them.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import shapely

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.channels import grey_of
from jcpb_yolo.imagery.opening import image_georeference
from jcpb_yolo.imagery.overlap import open_in_grey
from jcpb_yolo.imagery.windows import corners_of
from jcpb_yolo.labels.annotations import Sample

_SLICE_NAME = re.compile(r"(.+?)(?:_\d+)?_(\d+)_(\d+)_(\d+)_(\d+)")  # SAHI's: scene, perhaps its index, and the window
_LARGEST_TILE = 2048  # px
_PATCH = 12  # px, to each side
_LEAST_CONTRAST, _SAME = 4.0, 0.995
_BRIGHTNESS_STEP = 8
_MOST_ALIKE = 4000  # corners that are compared with each other

Place = tuple[Hashable, shapely.Geometry]  # a frame of reference, and an image's footprint in it


def find_neighbours(samples: list[Sample]) -> dict[Path, set[Path]]:
    places = {sample.image: place for sample in samples if (place := _stated_place(sample))}
    places |= _linked_places([s for s in samples if s.image not in places and max(s.size) <= _LARGEST_TILE])
    by_frame = defaultdict(list)
    for image, (frame, _) in places.items():
        by_frame[frame].append(image)
    neighbours = defaultdict(set)
    for images in by_frame.values():
        shapes = np.array([places[image][1] for image in images])
        inner = shapely.buffer(shapes, -1e-3 * np.sqrt(shapely.area(shapes)))  # touching is not sharing
        for i, j in shapely.STRtree(inner).query(inner, "intersects").T.tolist():
            if i != j:
                neighbours[images[i]].add(images[j])
    return neighbours


def _stated_place(sample: Sample) -> Place | None:
    with suppress(InputError):
        if georeference := image_georeference(sample.image):
            return "Earth", shapely.Polygon(georeference.outlines(corners_of((0, 0, *sample.size))[None])[0])
    if name := _SLICE_NAME.fullmatch(sample.image.stem):
        x0, y0, x1, y1 = map(int, name.groups()[1:])
        if (x1 - x0, y1 - y0) == sample.size:
            return name[1], shapely.box(x0, y0, x1, y1)
    return None


def _linked_places(samples: list[Sample]) -> dict[Path, Place]:
    links = defaultdict(list)
    for one, other, offset in _shared_objects(samples):
        links[one].append((other, offset))
        links[other].append((one, -offset))
    places: dict[Path, Place] = {}
    for first in links:
        reached = [(first, np.zeros(2))]
        for index, origin in reached:  # it grows on the way
            sample = samples[index]
            if sample.image not in places:
                places[sample.image] = first, shapely.box(*origin, *origin + sample.size)
                reached += [(other, origin + offset) for other, offset in links[index]]
    return places


def _shared_objects(samples: list[Sample]) -> Iterator[tuple[int, int, np.ndarray]]:
    """Two images, and where the second one's origin lies in the first."""
    boxes = [np.unique(sample.boxes[:, 2:].round(2), axis=0) for sample in samples]
    every = np.concatenate([np.empty((0, 3)), *boxes])
    if len(np.unique(every, axis=0)) == len(every):  # no box stands in two images, so none need be decoded
        return
    alike = defaultdict(list)
    for index, sample in enumerate(samples):
        for category, corner, patch in _corner_patches(sample):
            key = category, *(corner % 1).round(1) % 1, round(patch.mean() / _BRIGHTNESS_STEP)
            alike[key].append((index, corner, (patch - patch.mean()) / (patch.std() * _PATCH)))
    for members in alike.values():
        images, corners, patches = map(np.array, zip(*members[:_MOST_ALIKE], strict=True))
        for i, j in np.argwhere((patches @ patches.T > _SAME) & (images[:, None] < images)).tolist():
            yield int(images[i]), int(images[j]), corners[i] - corners[j]


def _corner_patches(sample: Sample) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Corners, since a tile's border may cut the rest of a box off."""
    corners = sample.corners.reshape(-1, 2)
    centres = (corners + 0.01).astype(int)
    is_inside = ((centres >= _PATCH) & (centres + _PATCH <= sample.size)).all(1)
    if not is_inside.any():
        return
    with suppress(InputError), open_in_grey(sample.image) as scene:  # whatever uses the picture reports it
        grey = grey_of(scene.read())
        for index in np.flatnonzero(is_inside):
            x, y = centres[index] - _PATCH
            patch = cv2.resize(grey[y : y + 2 * _PATCH, x : x + 2 * _PATCH], None, None, 0.5, 0.5, cv2.INTER_AREA)
            if patch.std() > _LEAST_CONTRAST:
                yield int(sample.classes[index // 4]), corners[index], patch.ravel().astype(np.float32)
