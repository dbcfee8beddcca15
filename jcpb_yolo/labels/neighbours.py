"""Which of a dataset's images show some of the same ground, whatever they are called.

Rasters say where they lie. Plain tiles are known by an object that both hold: its box has the same size in each, and
so have its pixels. That also gives their offset, and so the place of every tile that is linked to them.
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
from jcpb_yolo.imagery.windows import clipped_window, corners_of
from jcpb_yolo.labels.annotations import Sample

_SLICE_NAME = re.compile(r"(.+?)(?:_\d+)?_(\d+)_(\d+)_(\d+)_(\d+)")  # SAHI's: scene, perhaps its index, and the window
_LARGEST_TILE = 2048  # px
_PATCH = 12  # px
_LEAST_CONTRAST, _SAME = 4.0, 0.995
_MOST_ALIKE = 2000  # objects of one size that are compared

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
    alike = defaultdict(list)
    for index, sample in enumerate(samples):
        for number, key in enumerate(
            map(tuple, np.column_stack([sample.classes, sample.boxes[:, 2:].round(1)]).tolist())
        ):
            alike[key].append((index, number))
    groups = [own[:_MOST_ALIKE] for own in alike.values() if own[0][0] != own[-1][0]]
    wanted = defaultdict(list)
    for index, number in (member for own in groups for member in own):
        wanted[index].append(number)
    patches = {(index, n): patch for index, own in wanted.items() for n, patch in _patches(samples[index], own)}
    for own in groups:
        members = [member for member in own if member in patches]
        vectors = np.array([patches[member] for member in members]).reshape(-1, _PATCH**2)
        for i, j in np.argwhere(np.triu(vectors @ vectors.T, 1) > _SAME).tolist():
            (one, a), (other, b) = members[i], members[j]
            if one != other:
                yield one, other, samples[one].boxes[a, :2] - samples[other].boxes[b, :2]


def _patches(sample: Sample, numbers: list[int]) -> Iterator[tuple[int, np.ndarray]]:
    with suppress(InputError), open_in_grey(sample.image) as scene:  # whatever uses the picture reports it
        for number in numbers:
            corners = sample.corners[number]
            window = clipped_window(corners.min(0).round(), corners.max(0).round(), sample.size)
            grey = cv2.resize(grey_of(scene.read(window)), (_PATCH, _PATCH), interpolation=cv2.INTER_AREA).ravel()
            if grey.std() > _LEAST_CONTRAST:
                yield number, (grey - grey.mean()) / (grey.std() * _PATCH)
