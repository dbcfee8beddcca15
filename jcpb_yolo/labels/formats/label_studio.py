"""Label Studio's JSON export: a list of tasks, with lengths in percent of the image's sides."""

from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry.boxes import turned
from jcpb_yolo.imagery.opening import IMAGE_SUFFIXES
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.documents import Node, stated_size
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.values import collect, number, point_pairs, polygon, rectangle

NAME = "Label Studio"
_BOXED = {"rectangle", "polygon", "ellipse"}
_REMARKS = {"choices", "textarea", "rating", "number", "taxonomy", "datetime"}
_PLACING_KEYS = {"x", "points", "rle", "vertices", "imageDataURL"}


def recognises(file: LabelFile) -> bool:
    tasks = file.json.value
    first = tasks[0] if isinstance(tasks, list) and tasks else None
    return isinstance(first, dict) and (first.keys() >= {"data", "annotations"} or "annotation_id" in first)


def read(file: LabelFile, report: Report) -> list[Annotation]:
    if "annotations" not in file.json.value[0]:
        raise InputError(f"{file.path} is Label Studio's JSON-MIN; export it as JSON")
    tasks = Node({"tasks": file.json.value}, file.json.where).items("tasks")
    return collect(tasks, lambda task: _read_task(task, report), report)


def _read_task(task: Node, report: Report) -> Annotation | None:
    """None for a task that nobody has labelled."""
    finished = [node for node in task.items("annotations") if not node.get("was_cancelled")]
    finished = [node for node in finished if node.get("ground_truth")] or finished
    if not finished:
        return None
    if len(finished) > 1:
        report.warnings.append(f"{task.where} has {len(finished)} annotations; the last one counts")
    regions = finished[-1].items("result")
    # A <Labels> tag beside a <Rectangle> writes each region twice, once with its class.
    named = {str(region.get("id")) for region in regions if region.get("type") == "labels"}
    regions = [r for r in regions if not (str(r.get("type")) in _BOXED and str(r.get("id")) in named)]
    size = next(filter(None, map(_size, regions)), None)
    return Annotation(collect(regions, _read_region, report), _image_name(task), size)


def _image_name(task: Node) -> str:
    for value in task.need("data", dict).values():
        try:
            address = urlsplit(str(value))
        except ValueError:
            continue
        name = parse_qs(address.query).get("d", [unquote(address.path)])[0]  # local storage puts it in the query
        if PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES:
            return name
    raise InputError("its data names no image file")


def _size(region: Node) -> Size | None:
    return stated_size(region.get("original_width"), region.get("original_height"))


def _read_region(region: Node) -> Shape | None:
    kind = region.need("type", str)
    value = Node(region.get("value", {}), region.where)
    size = _size(region)
    if kind != "labels" and kind.removesuffix("labels") not in _BOXED:
        # A choice or a text about a region repeats the region's place.
        if kind not in _REMARKS and any(value.get(key) is not None for key in _PLACING_KEYS):
            raise InputError(f"a {kind} region gives no box; use a rectangle, polygon or ellipse")
        return None
    if size is None:
        raise InputError("the region has no original_width and original_height")
    classes = value.get(kind)
    if not isinstance(classes, list) or len(classes) != 1:
        raise InputError("the region needs exactly one label")
    return Shape(_outline(value, np.divide(size, 100)), str(classes[0]), 0, region.where)


def _outline(value: Node, percent: np.ndarray) -> np.ndarray:
    if value.get("points"):
        return polygon(point_pairs(value.get("points"))) * percent

    def pixels(*keys: str) -> np.ndarray:
        return np.array([number(value.get(key), key) for key in keys]) * percent

    if value.get("radiusX") is None:
        start = np.zeros(2)
        stop = pixels("width", "height")
    else:
        stop = pixels("radiusX", "radiusY")
        start = -stop
    angle = np.radians(number(value.get("rotation", 0), "rotation"))
    return pixels("x", "y") + turned(rectangle(*start, *stop), np.full(4, angle))  # it turns about (x, y)
