"""Ultralytics' NDJSON: a line for the dataset, then one for each image. Images are never fetched."""

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_text
from jcpb_yolo.labels.annotations import Annotation, Report
from jcpb_yolo.labels.formats import yolo
from jcpb_yolo.labels.formats.documents import MOST_JSON_MEGABYTES, Node, parse_json, stated_size
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.rows import Row
from jcpb_yolo.labels.formats.values import collect

NAME = "NDJSON"


def recognises(file: LabelFile) -> bool:
    return True


def read(file: LabelFile, report: Report) -> list[Annotation]:
    lines = enumerate(read_text(file.path, MOST_JSON_MEGABYTES).splitlines(), 1)
    records = [parse_json(line, file.path, number) for number, line in lines if line.strip()]
    if not records or not isinstance(records[0].value, dict) or records[0].get("type") != "dataset":
        raise InputError(f"{file.path}:1: expected Ultralytics' first line, with the type 'dataset'")
    listed = records[0].get("class_names", {})
    if not isinstance(listed, dict) or set(listed) != set(map(str, range(len(listed)))):
        raise InputError(f"{file.path}:1: class_names must number the classes from 0")
    names = [str(listed[str(index)]) for index in range(len(listed))]

    def read_image(record: Node) -> Annotation:
        objects = Node(record.get("annotations", {}), record.where)
        if objects.get("segments") or objects.get("pose"):
            raise InputError("it holds masks or poses; export boxes")
        boxes = objects.items("obb") + objects.items("boxes")
        rows = [Row(list(map(str, box.value)) if isinstance(box.value, list) else [], box.where) for box in boxes]
        size = stated_size(record.get("width"), record.get("height"))
        shapes = collect(rows, yolo.read_row, report)
        return Annotation(shapes, record.need("file", str), size, "shares", names, split=str(record.get("split", "")))

    return collect(records[1:], read_image, report)
