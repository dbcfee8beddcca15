"""VOC-style XML, one file per image: SSDD, DIOR-R, roLabelImg, CVAT's export, and plain upright boxes."""

from collections.abc import Iterator

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import box_corners
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.documents import Element, xml_size
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.rotation import refuse_unread_rotation
from jcpb_yolo.labels.formats.values import collect, difficulty, number, rectangle

NAME = "VOC"
_BOX_TAGS = ("rotated_bndbox", "robndbox", "polygon", "bndbox")
_CORNER_TAGS = (
    # SSDD also gives w, h and theta, which don't always agree with these.
    [f"{axis}{index}" for index in (1, 2, 3, 4) for axis in "xy"],
    [f"{axis}{index}" for index in (0, 1, 2, 3) for axis in "xy"],
    [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"],
)


def recognises(file: LabelFile) -> bool:
    if file.root_tag != "annotation":
        return False
    return file.xml.child("objects") is None or file.xml.child("object") is not None


def read(file: LabelFile, report: Report) -> list[Annotation]:
    return [Annotation(collect(file.xml.children("object"), _read_object, report), size=xml_size(file.xml))]


def _read_object(element: Element) -> Shape:
    difficult = difficulty(element.get("difficult"))
    return Shape(_outline(element), element.text("name"), difficult, element.where, _is_upright(element))


def _is_upright(element: Element) -> bool:
    """Tools that can turn a box leave a sign even on one that isn't: roLabelImg its type, and CVAT a rotation."""
    boxes = [box for tag in _BOX_TAGS if (box := element.child(tag))]
    is_plain = [box.tag for box in boxes] == ["bndbox"] and not boxes[0].get("x1") + boxes[0].get("x_left_top")
    has_rotation = any(item.get("name").lower() == "rotation" for item in element.descendants("attribute"))
    return is_plain and not has_rotation and element.get("type") != "bndbox"


def _outline(element: Element) -> np.ndarray:
    box = next(filter(None, map(element.child, _BOX_TAGS)), None)
    if box is None:
        raise InputError("the object has no <robndbox>, <rotated_bndbox>, <polygon> or <bndbox>")
    tags = {child.tag for child in box.children()}
    if "x5" in tags:
        count = sum(tag.startswith("x") for tag in tags)
        return np.array([box.numbers(f"x{index}", f"y{index}") for index in range(1, count + 1)])
    corner_tags = max(_CORNER_TAGS, key=lambda known: len(tags.intersection(known)))
    if tags.intersection(corner_tags):
        return np.reshape(box.numbers(*corner_tags), (4, 2))
    if box.tag == "bndbox":
        return _upright_or_cvat(element, box)
    values = box.numbers("cx", "cy", "w", "h", "angle")  # roLabelImg: radians, clockwise
    if abs(values[4]) > 2 * np.pi + 1e-3:
        raise InputError(f"the angle {values[4]:g} looks like degrees; <robndbox> takes radians")
    return box_corners(np.array(values))


def _upright_or_cvat(element: Element, box: Element) -> np.ndarray:
    """CVAT writes the unturned box, and its turn as an attribute: in degrees, clockwise about the centre."""
    x0, y0, x1, y1 = box.numbers("xmin", "ymin", "xmax", "ymax")
    attributes = {item.get("name").lower(): item.get("value") for item in element.descendants("attribute")}
    if "rotation" in attributes:
        return rectangle(x0, y0, x1, y1, np.radians(number(attributes["rotation"], "rotation")))
    refuse_unread_rotation([*attributes.items(), *_fields(element)])
    return rectangle(x0, y0, x1, y1)


def _fields(element: Element) -> Iterator[tuple[str, object]]:
    yield from element.node.attrib.items()
    for child in element.children():
        yield child.tag, child.children() or child.node.text
        yield from _fields(child)
