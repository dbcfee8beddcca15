"""CVAT 1.1, for images or for video: one XML file for many images."""

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.documents import Element, stated_size, stream_children
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.rotation import refuse_unread_rotation
from jcpb_yolo.labels.formats.values import collect, difficulty, number, points, polygon, rectangle

NAME = "CVAT"


def recognises(file: LabelFile) -> bool:
    return file.root_tag == "annotations"


def read(file: LabelFile, report: Report) -> list[Annotation]:
    names: list[str] = []

    def read_image(image: Element) -> Annotation:
        size = stated_size(image.get("width"), image.get("height"))
        shapes = collect(image.children(), _read_shape, report)
        return Annotation(shapes, f"{image.get('subset') or '.'}/{image.text('name')}", size, names=names)

    annotations = []
    frames: dict[int, Annotation] = {}
    for element in stream_children(file.path):
        if element.tag == "track":
            for frame, shape, _ in read_track(element, report):
                frames.setdefault(frame, Annotation([], f"frame_{frame:06}", names=names)).shapes.append(shape)
        elif element.tag == "meta":
            labels = element.descendants("label")
            names += [label.get("name") for label in labels if label.get("name") and label.get("type") != "tag"]
        elif element.tag == "image":
            annotations += collect([element], read_image, report)
    return [*annotations, *frames.values()]


def read_track(track: Element, report: Report) -> list[tuple[int, Shape, str]]:
    """Its shapes, each with its frame, counted from 0, and the track's id."""

    def read_one(element: Element) -> tuple[int, Shape, str] | None:
        shape = None if element.get("outside") == "1" else _read_shape(element, track.text("label"))
        return shape and (int(element.numbers("frame")[0]), shape, track.get("id"))

    return collect(track.children(), read_one, report)


def _read_shape(element: Element, label: str = "") -> Shape | None:
    if element.tag == "tag":  # a label of the whole image
        return None
    degrees = number(element.get("rotation") or 0, "rotation")  # clockwise, about the centre
    if element.tag == "box" and not element.get("rotation"):
        refuse_unread_rotation(element.node.attrib.items())
    if element.tag == "box":
        x0, y0, x1, y1 = element.numbers("xtl", "ytl", "xbr", "ybr")
        outline = rectangle(x0, y0, x1, y1, np.radians(degrees))
    elif element.tag == "ellipse":
        x, y, rx, ry = element.numbers("cx", "cy", "rx", "ry")
        outline = rectangle(x - rx, y - ry, x + rx, y + ry, np.radians(degrees))
    elif element.tag == "polygon":
        outline = polygon(points(element.text("points").replace(";", ",").split(",")))
    else:
        raise InputError(f"a <{element.tag}> gives no box; use a box, ellipse or polygon")
    flags = [item.node.text for item in element.children("attribute") if item.get("name").lower() == "difficult"]
    return Shape(outline, label or element.text("label"), difficulty(flags[0] if flags else 0), element.where)
