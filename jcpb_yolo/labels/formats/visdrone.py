"""VisDrone's detection labels: `left,top,width,height,score,category,truncation,occlusion`, upright and in pixels."""

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import SLIVER, Annotation, Report, Shape
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.rows import Row
from jcpb_yolo.labels.formats.values import collect, is_number, number, rectangle

NAME = "VisDrone"
_COLUMNS = 8
# Categories 1 to 10. Its own scoring leaves out 0, ignored regions, and 11, others.
_NAMES = ["pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"]


def recognises(file: LabelFile) -> bool:
    fields = file.rows[0].fields if not file.first_fields and file.rows else []
    is_numbers = len(fields) == _COLUMNS and all(map(is_number, fields))
    return is_numbers and float(fields[4]) in {0, 1} and all(float(field) in {-1, 0, 1, 2} for field in fields[6:])


def read(file: LabelFile, report: Report) -> list[Annotation]:
    return [Annotation(collect(file.rows, _read_row, report), names=_NAMES, format=NAME)]


def _read_row(row: Row) -> Shape:
    if len(row.fields) != _COLUMNS:
        raise InputError(f"found {len(row.fields)} columns; expected VisDrone's {_COLUMNS}")
    left, top, width, height, score, category, _, _ = map(number, row.fields)
    if category not in range(len(_NAMES) + 2):
        raise InputError(f"the category is {row.fields[5]}; VisDrone's are 0 to {len(_NAMES) + 1}")
    corners = rectangle(left, top, left + width, top + height)
    if score and 1 <= category <= len(_NAMES):
        return Shape(corners, _NAMES[int(category) - 1], 0, row.where, is_upright=True)
    return Shape(corners, 0, SLIVER, row.where, is_upright=True)
