"""Tying what label files say to images: pixel quadrilaterals and class numbers."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from jcpb_yolo.config import name_key
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.geometry.polygons import corner_turns, polygon_area
from jcpb_yolo.imagery.opening import image_georeference, image_size
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.labels.annotations import Annotation, Report, Sample

_MOST_UNNAMED_CLASSES = 1000


def discover_names(annotations: Iterable[Annotation]) -> list[str]:
    """Class names for a dataset that lists none: the label files' own list, then the rest in alphabetical order."""
    listed: dict[str, str] = {}
    used: dict[str, str] = {}
    highest = -1
    for annotation in annotations:
        for name in annotation.names:
            listed.setdefault(name_key(name), name)
        for category in {shape.category for shape in annotation.shapes}:
            if isinstance(category, int):
                highest = max(highest, category)
            else:
                used[name_key(category)] = min(category, used.get(name_key(category), category))
    names = [*listed.values(), *(used[key] for key in sorted(used.keys() - listed.keys()))]
    return [name.strip() for name in names] or [str(index) for index in range(min(highest + 1, _MOST_UNNAMED_CLASSES))]


def bind(image: Path, annotation: Annotation | None, names: list[str], report: Report) -> Sample:
    """The sample for `image`. Objects that can't be placed are added to `report` and left out."""
    size = image_size(image, may_be_drawn=False)
    annotation = annotation or Annotation([])
    shapes = annotation.shapes
    if shapes and annotation.size and annotation.size != size:
        is_turned = annotation.size == size[::-1]
        cause = "was its EXIF orientation ignored, or was it turned since?" if is_turned else "it was resized since"
        report.errors.append(
            f"{shapes[0].where}: the labels were drawn on {annotation.size[0]}x{annotation.size[1]} pixels, "
            f"but {image} is {size[0]}x{size[1]}; {cause}"
        )
    index_of = {name_key(name): index for index, name in enumerate(names)}
    classes = np.full(len(shapes), -1)
    for i, (_, category, _, where, _) in enumerate(shapes):
        index = category if isinstance(category, int) else index_of.get(name_key(category))
        if index is None:
            report.errors.append(f"{where}: the class '{category}' is not in names.{did_you_mean(category, names)}")
        elif index >= len(names):
            report.errors.append(f"{where}: class {index} does not exist; the classes are 0 to {len(names) - 1}")
        else:
            classes[i] = index

    outlines = _in_pixels(annotation, image, size)
    as_listed = np.array([_quadrilateral(outline) for outline in outlines]).reshape(-1, 4, 2)
    corners = _untwisted(as_listed)
    twisted = np.flatnonzero((corners != as_listed).any((1, 2)))
    report.warnings += [f"{shapes[i].where}: the outline crosses itself; its corners were reordered" for i in twisted]
    outside = (corners.max(1) < 0).any(1) | (corners.min(1) > size).any(1)
    if annotation.is_map_layer:  # it may well reach beyond one image
        classes[outside] = -1
    else:
        report.warnings += [f"{shapes[i].where}: the box lies outside the image" for i in np.flatnonzero(outside)]
    report.warnings += [f"{shapes[i].where}: the box has no area" for i in np.flatnonzero(polygon_area(corners) == 0)]
    difficult = np.array([shape.difficult for shape in shapes], np.int8)
    upright = np.array([shape.is_upright for shape in shapes], bool)
    return Sample(image, size, corners, classes, difficult, annotation.gsd, upright).keep(classes >= 0)


def reaches(layer: Annotation, image: Path) -> bool:
    """Also true where that can't be told, so that `bind` reports why."""
    try:
        size = image_size(image)
        return any(_touches(outline, size) for outline in _in_pixels(layer, image, size))
    except InputError:
        return True


def _touches(outline: np.ndarray, size: Size) -> bool:
    return bool((outline.max(0) >= 0).all() and (outline.min(0) <= size).all())


def _in_pixels(annotation: Annotation, image: Path, size: Size) -> list[np.ndarray]:
    outlines = [shape.points for shape in annotation.shapes]
    if not annotation.is_map_layer or not outlines:
        return [outline * size for outline in outlines] if annotation.units == "shares" else outlines
    if (georeference := image_georeference(image)) is None:
        raise InputError(f"{image} has no coordinate system or position, so a map layer's labels can't be placed on it")
    try:
        pixels = georeference.pixels(np.concatenate(outlines), annotation.units)
    except ValueError as error:
        raise InputError(f"the labels of {image} {error}") from error
    return np.split(pixels, np.cumsum([len(outline) for outline in outlines])[:-1])


def _quadrilateral(outline: np.ndarray) -> np.ndarray:
    if len(outline) == 5 and (outline[0] == outline[-1]).all():
        outline = outline[:-1]  # a closed ring
    if len(outline) == 4:
        return outline
    origin = outline[0]  # OpenCV works in float32
    return cv2.boxPoints(cv2.minAreaRect((outline - origin).astype(np.float32))) + origin


def _untwisted(corners: np.ndarray) -> np.ndarray:
    """Corners listed in a Z make a bow tie; put those in order around their centre."""
    turns = corner_turns(corners)
    twisted = ((turns > 0).sum(1) == 2) & ((turns < 0).sum(1) == 2)
    offsets = corners - corners.mean(1, keepdims=True)
    around = np.arctan2(offsets[..., 1], offsets[..., 0]).argsort(1)
    return np.where(twisted[:, None, None], np.take_along_axis(corners, around[..., None], 1), corners)
