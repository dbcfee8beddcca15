"""FAIR1M's XML, one file per image."""

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.documents import Element, xml_size
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.values import collect, points, polygon

NAME = "FAIR1M"


def recognises(file: LabelFile) -> bool:
    return file.root_tag == "annotation" and file.xml.child("objects") is not None


def read(file: LabelFile, report: Report) -> list[Annotation]:
    return [Annotation(collect(file.xml.descendants("object"), _read_object, report), size=xml_size(file.xml))]


def _read_object(element: Element) -> Shape:
    result = element.child("possibleresult")
    corners = element.child("points")
    if result is None or corners is None:
        raise InputError("an object under <objects> needs FAIR1M's <possibleresult> and <points>")
    if element.get("coordinate").lower() not in {"", "pixel"}:
        raise InputError(f"its coordinates are '{element.get('coordinate')}'; expected pixel")
    values = [value for point in corners.children("point") for value in (point.node.text or "").split(",")]
    return Shape(polygon(points(values)), result.text("name"), 0, element.where)
