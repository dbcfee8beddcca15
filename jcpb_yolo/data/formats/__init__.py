"""Label formats, one module each. A file's content decides its format, so nothing has to be declared."""

from pathlib import Path

from jcpb_yolo.data.formats import dota, yolo
from jcpb_yolo.data.formats.rows import read_rows
from jcpb_yolo.data.formats.values import collect
from jcpb_yolo.data.labels import Annotation, Report

LABEL_SUFFIXES = {".txt"}


def read_labels(path: Path, report: Report) -> list[Annotation] | None:
    """What the file says, with every row that can't be read added to `report`. None if it is not a label file."""
    rows = read_rows(path)
    module = dota if rows and dota.recognises(rows[0].fields, path) else yolo
    return [Annotation(collect(rows, module.read_row, report), units=module.UNITS)]
