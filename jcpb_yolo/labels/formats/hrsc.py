"""HRSC2016's XML, at any of the three levels of its class tree."""

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import box_corners
from jcpb_yolo.geometry.headings import front_first
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.documents import Element, stated_size
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.values import collect, difficulty

NAME = "HRSC2016"
_FIRST_ID = 100_000_000
# The dataset's sysdata.xml, by the last digits of Class_ID. A ship of unknown type keeps its coarser class.
_FAMILIES = {1: "ship", 2: "aircraft carrier", 3: "warcraft", 4: "merchant ship", 27: "submarine"}
_TYPES = {
    2: {5: "Nimitz", 6: "Enterprise", 12: "Kitty Hawk", 13: "Kuznetsov", 16: "Tarawa"}
    | {31: "Ford", 32: "Midway", 33: "Invincible"},
    3: {7: "Arleigh Burke", 8: "Whidbey Island", 9: "Perry", 10: "San Antonio", 11: "Ticonderoga", 14: "Abukuma"}
    | {15: "Austin", 17: "Blue Ridge", 19: "command ship", 28: "lute-shaped warship", 29: "medical ship"},
    4: {18: "container ship", 20: "car carrier A", 22: "hovercraft", 24: "yacht", 25: "cargo ship"}
    | {26: "cruise ship", 30: "car carrier B"},
}
_NAMES_BY_LEVEL = {index: ("ship", name, name) for index, name in _FAMILIES.items()} | {
    index: ("ship", _FAMILIES[family], name) for family, types in _TYPES.items() for index, name in types.items()
}


def recognises(file: LabelFile) -> bool:
    return file.root_tag == "hrsc_image"


def read(file: LabelFile, report: Report) -> list[Annotation]:
    root, level = file.xml, file.hrsc_level

    def read_object(element: Element) -> Shape:
        box = np.array(element.numbers("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"))
        names = _NAMES_BY_LEVEL.get(int(element.numbers("class_id")[0]) - _FIRST_ID) if level > 1 else ("ship",)
        if names is None:
            raise InputError(f"Class_ID {element.get('class_id')} is not one of HRSC2016's")
        corners = box_corners(box)
        if element.get("header_x") and element.get("header_y"):  # the bow
            corners = front_first(corners[None], np.array([element.numbers("header_x", "header_y")]) - box[:2])[0]
        return Shape(corners, names[level - 1], difficulty(element.get("difficult")), element.where)

    annotation = Annotation(
        collect(root.descendants("hrsc_object"), read_object, report),
        size=stated_size(root.get("img_sizewidth"), root.get("img_sizeheight")),
        names=list(dict.fromkeys(names[level - 1] for _, names in sorted(_NAMES_BY_LEVEL.items()))),
    )
    return [annotation]
