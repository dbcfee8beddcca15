"""Label formats, one module each. A file's content decides its format, so nothing has to be declared."""

from pathlib import Path

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report
from jcpb_yolo.labels.formats import coco, cvat, dota, geojson, hrsc, labelme, ucas, voc, yolo
from jcpb_yolo.labels.formats.documents import read_json, read_xml
from jcpb_yolo.labels.formats.rows import read_label_text, read_rows
from jcpb_yolo.labels.formats.values import collect

LABEL_SUFFIXES = {".txt", ".xml", ".json", ".geojson"}


def read_labels(path: Path, report: Report, hrsc_level: int = 1) -> list[Annotation] | None:
    """What the file says, with every object that can't be read added to `report`. None if it is not a label file."""
    try:
        return _read_by_content(path, report, hrsc_level)
    except MemoryError:
        raise InputError(f"{path} is too large for this machine's memory") from None


def _read_by_content(path: Path, report: Report, hrsc_level: int) -> list[Annotation] | None:
    suffix = path.suffix.lower()
    if suffix == ".txt":
        return [_read_text_labels(path, report)]
    if suffix == ".xml":
        root = read_xml(path)
        if root.tag == "hrsc_image":
            return [hrsc.read(root, report, hrsc_level)]
        xml_reader = {"annotation": voc.read, "annotations": cvat.read}.get(root.tag)
        return xml_reader(root, report) if xml_reader else None
    content = read_json(path)
    keys = content.value.keys() if isinstance(content.value, dict) else set()
    reader = next((module for module in (coco, labelme, geojson) if keys >= module.KEYS), None)
    return reader.read(content, report) if reader else None


def _read_text_labels(path: Path, report: Report) -> Annotation:
    text = read_label_text(path)
    if shapes := dota.read_machine_written(path, text):
        return Annotation(shapes)
    rows = read_rows(path, text)
    if rows and ucas.recognises(rows[0].fields):
        return Annotation(collect(rows, lambda row: ucas.read_row(row, path), report))
    if rows and dota.recognises(rows[0].fields, path):
        return Annotation(collect(rows, dota.read_row, report))
    return Annotation(collect(rows, yolo.read_row, report), units="shares")
