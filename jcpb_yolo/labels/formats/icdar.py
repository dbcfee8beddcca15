"""ICDAR's scene text: `x1,y1,x2,y2,x3,y3,x4,y4,transcription`. It has one class, and `###` marks unreadable text."""

import re

from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.values import points

NAME = "ICDAR"
CLASS = "text"
_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_CORNERS = rf'(?:"?{_NUMBER}"? *[,;\t][ \t]*){{8}}'
_ROW = re.compile(rf"[\ufeff \t]*({_CORNERS})(.*)")
_UNREADABLE = re.compile(r'(.*[,;\t])?"?###"?[\s,;]*')
_NOT_BLANK = re.compile(r"[^\s,;\ufeff\x1a]")


def recognises(file: LabelFile) -> bool:
    """Its rows are also DOTA's with commas, so something else must show that the words are no classes."""
    is_named = file.among_icdar or file.path.name.lower().startswith("gt_")
    if not (is_named or "###" in file.text):
        return False
    rows = [row for line in file.text.splitlines() if (row := _ROW.fullmatch(line))]
    return bool(rows) and (is_named or any(_UNREADABLE.fullmatch(row[2]) for row in rows))


def read(file: LabelFile, report: Report) -> list[Annotation]:
    shapes = []
    for number, line in enumerate(file.text.splitlines(), 1):
        where = f"{file.path}:{number}"
        if row := _ROW.fullmatch(line):
            corners = points(re.findall(_NUMBER, row[1]))
            shapes.append(Shape(corners, CLASS, int(bool(_UNREADABLE.fullmatch(row[2]))), where))
        elif _NOT_BLANK.search(line):
            report.errors.append(f"{where}: expected ICDAR's x1,y1,x2,y2,x3,y3,x4,y4,transcription")
    return [Annotation(shapes, format=NAME)]
