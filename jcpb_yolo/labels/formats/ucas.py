"""UCAS-AOD: `x1 y1 ... x4 y4 angle x y w h` in pixels. The class is the folder's, or an added first column."""

from pathlib import Path

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.rows import Row
from jcpb_yolo.labels.formats.values import collect, is_number, points

NAME = "UCAS-AOD"
_COLUMNS = 13
_SLACK = 10  # px
_CLASS_OF_FOLDER = {"car": "car", "plane": "plane", "airplane": "plane"}


def recognises(file: LabelFile) -> bool:
    fields = file.first_fields
    values = fields if fields and is_number(fields[0]) else fields[1:]
    # A YOLO polygon of six points has as many columns, but no value in pixels.
    values = values[:_COLUMNS]
    return len(values) == _COLUMNS and all(map(is_number, values)) and max(map(float, values[1:])) > 3


def read(file: LabelFile, report: Report) -> list[Annotation]:
    return [Annotation(collect(file.rows, lambda row: read_row(row, file.path), report))]


def read_row(row: Row, path: Path) -> Shape:
    has_name = not is_number(row.fields[0])
    values = row.fields[has_name:]
    if len(values) != _COLUMNS:
        raise InputError(f"found {len(row.fields)} columns; expected UCAS-AOD's {_COLUMNS}")
    folders = (_CLASS_OF_FOLDER.get(part.lower()) for part in reversed(path.parts[-3:-1]))
    category = row.fields[0] if has_name else next(filter(None, folders), None)
    corners = points(values[:8])
    (start, size) = points(values[9:])
    if (abs(corners.mean(0) - start - size / 2) > abs(size) + _SLACK).any():
        raise InputError("the corners and the upright box are far apart; expected x1 y1 ... x4 y4 angle x y w h")
    return Shape(corners, category or 0, 0, row.where)
