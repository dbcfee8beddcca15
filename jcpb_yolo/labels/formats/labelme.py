"""LabelMe and X-AnyLabeling JSON, one file per image."""

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.documents import Node, stated_size
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.rotation import nested_fields, refuse_unread_rotation
from jcpb_yolo.labels.formats.values import collect, difficulty, point_pairs, polygon, rectangle

NAME = "LabelMe"


def recognises(file: LabelFile) -> bool:
    return file.has_keys("shapes")


def read(file: LabelFile, report: Report) -> list[Annotation]:
    root = file.json
    size = stated_size(root.get("imageWidth"), root.get("imageHeight"))
    return [Annotation(collect(root.items("shapes"), _read_shape, report), size=size)]


def _read_shape(node: Node) -> Shape:
    kind = node.get("shape_type", "polygon")
    outline = point_pairs(node.need("points", list))
    if kind == "rectangle" and all(len(set(axis)) <= 2 for axis in outline.T):
        refuse_unread_rotation(nested_fields(node.value))
    if kind == "rectangle" and len(outline) == 2:
        outline = rectangle(*outline.flat)
    elif kind == "circle" and len(outline) == 2:
        radius = np.linalg.norm(outline[1] - outline[0])
        outline = rectangle(*(outline[0] - radius), *(outline[0] + radius))
    elif kind not in ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral"):
        raise InputError(f"a {kind} gives no box; use a polygon, rectangle, rotated box or circle")
    difficult = node.get("difficult") or Node(node.get("flags", {}), node.where).get("difficult")
    return Shape(polygon(outline), str(node.need("label", str | int)), difficulty(difficult), node.where)
