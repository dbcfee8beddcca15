"""Model-labelled images in the form that each labelling tool imports. All three turn a box about its first edge."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from jcpb_yolo.files import write_file
from jcpb_yolo.labels.annotations import Sample


class Proposal(NamedTuple):
    sample: Sample  # its image lies in the folder's images/; corners are clockwise
    scores: np.ndarray


class _Box(NamedTuple):
    name: str
    score: float
    corners: np.ndarray
    width: float  # of the first edge, which is the top before the turn
    height: float
    degrees: float  # clockwise, 0 to 360


def _boxes(proposal: Proposal, names: list[str]) -> Iterator[_Box]:
    sample, scores = proposal
    for corners, category, score in zip(sample.corners, sample.classes.tolist(), scores.tolist(), strict=True):
        (x, y) = corners[1] - corners[0]
        height = math.dist(corners[1], corners[2])
        degrees = round(math.degrees(math.atan2(y, x)), 3) % 360
        yield _Box(names[category], round(score, 4), corners, math.hypot(x, y), height, degrees)


def _write_xml(path: Path, root: Element) -> None:
    indent(root)
    write_file(path, tostring(root, "unicode") + "\n")


def _write_json(path: Path, content: object) -> None:
    write_file(path, json.dumps(content, indent=1) + "\n")


def write_cvat(folder: Path, proposals: list[Proposal], names: list[str]) -> str:
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for name in names:
        SubElement(SubElement(labels, "label"), "name").text = name
    for index, proposal in enumerate(proposals):
        file = proposal.sample.image.relative_to(folder / "images")
        (width, height) = proposal.sample.size
        image = SubElement(root, "image", id=str(index), name=file.as_posix(), width=str(width), height=str(height))
        for box in _boxes(proposal, names):
            half = np.array([box.width, box.height]) / 2
            centre = box.corners.mean(0)
            numbers = zip(
                ("xtl", "ytl", "xbr", "ybr", "rotation"), (*centre - half, *centre + half, box.degrees), strict=True
            )
            fixed = {"label": box.name, "source": "auto", "occluded": "0", "z_order": "0"}
            SubElement(image, "box", fixed | {key: f"{value:.3f}" for key, value in numbers})
    _write_xml(folder / "annotations.xml", root)
    return "make a task from images/, with these classes, and upload annotations.xml as 'CVAT 1.1'"


def write_label_studio(folder: Path, proposals: list[Proposal], names: list[str]) -> str:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image", canRotate="true")
    for name in names:
        SubElement(labels, "Label", value=name)
    _write_xml(folder / "interface.xml", view)
    tasks = []
    for proposal in proposals:
        (width, height) = proposal.sample.size
        regions = []
        shared = {"from_name": "label", "to_name": "image", "type": "rectanglelabels", "image_rotation": 0}
        shared |= {"original_width": width, "original_height": height}
        for index, box in enumerate(_boxes(proposal, names)):
            percents = np.array([*box.corners[0], box.width, box.height]) * 100 / (width, height, width, height)
            value = dict(zip(("x", "y", "width", "height"), percents.tolist(), strict=True))
            value |= {"rotation": box.degrees, "rectanglelabels": [box.name]}
            regions.append(shared | {"id": f"box{index}", "score": box.score, "value": value})
        address = f"/data/local-files/?d={quote(proposal.sample.image.relative_to(folder).as_posix())}"
        tasks.append({"data": {"image": address}, "predictions": [{"model_version": "jcpb_yolo", "result": regions}]})
    _write_json(folder / "tasks.json", tasks)
    return "serve this folder as local files, paste interface.xml as the labelling interface, and import tasks.json"


def write_anylabeling(folder: Path, proposals: list[Proposal], names: list[str]) -> str:
    for proposal in proposals:
        image = proposal.sample.image
        (width, height) = proposal.sample.size
        shapes: list[dict[str, object]] = [
            {"label": box.name, "score": box.score, "points": box.corners.round(3).tolist(), "shape_type": "rotation"}
            | {"direction": math.radians(box.degrees), "group_id": None, "difficult": False, "flags": {}}
            for box in _boxes(proposal, names)
        ]
        content: dict[str, object] = {
            "version": "2.4.0",
            "flags": {},
            "description": "Model-labelled",
            "shapes": shapes,
        }
        content |= {"imagePath": image.name, "imageData": None, "imageHeight": height, "imageWidth": width}
        _write_json(image.with_suffix(".json"), content)
    write_file(folder / "classes.txt", "".join(f"{name}\n" for name in names))
    return "open images/ in X-AnyLabeling"


# Each returns what to do next.
TOOLS: dict[str, Callable[[Path, list[Proposal], list[str]], str]] = {
    "cvat": write_cvat,
    "label-studio": write_label_studio,
    "x-anylabeling": write_anylabeling,
}
