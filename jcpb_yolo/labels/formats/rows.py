"""Splitting a text label file into rows of fields, however it was typed or saved."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_text
from jcpb_yolo.labels.formats.values import is_number

MOST_MEGABYTES, MOST_LINES = 64, 500_000
FEWEST_FIELDS = 9  # of any format with corners
_FEWEST_UPRIGHT_FIELDS = 5
_COMMENT = re.compile(r"(^|\s)#(?!N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!).*")  # a spreadsheet's error is no comment
_METADATA = re.compile(r"(imagesource|gsd|acquisition dates)\s*:|sep=.$", re.IGNORECASE)  # DOTA's and Excel's
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_CORNER_COLUMNS = ["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"]


class Row(NamedTuple):
    fields: list[str]
    where: str


def read_label_text(path: Path) -> str:
    text = read_text(path, MOST_MEGABYTES)
    if max(text.count("\n"), text.count("\r")) > MOST_LINES:
        raise InputError(f"{path} has over {MOST_LINES:,} lines, the limit for one image's labels")
    return text


def iterate_rows(path: Path, text: str) -> Iterator[Row]:
    """The data rows, without comments, blank rows, DOTA's metadata, or a title and column names above the data."""
    has_rows = False
    title = None
    name = str(path)
    for number, line in enumerate(text.splitlines(), 1):
        line, where = (_COMMENT.sub("", line) if "#" in line else line).strip("\ufeff\x1a \t"), f"{name}:{number}"
        fields = [] if _METADATA.match(line) else _split(line, where)
        if not fields:
            continue
        corners = [word for word in map(str.lower, fields) if word in _CORNER_COLUMNS] if "x1" in line.lower() else []
        if len(corners) == len(_CORNER_COLUMNS):
            if corners != _CORNER_COLUMNS:
                raise InputError(f"{where}: the columns are {' '.join(corners)}; expected {' '.join(_CORNER_COLUMNS)}")
            title = None
        elif not has_rows and not is_number(fields[0]) and sum(map(is_number, fields)) < 4:
            title = title or Row(fields, where)
        else:
            has_rows = True
            yield Row(fields, where)
    # Words alone are not a title: passing them on gets them reported, not taken for an image without objects.
    if title and not has_rows:
        yield title


def _split(line: str, where: str) -> list[str]:
    fields = line.replace('"', " ").replace(";", " ").replace("|", " ").replace("\u2212", "-").split()
    if "," not in line:
        return fields
    if len(fields) < _FEWEST_UPRIGHT_FIELDS or not any(map(_DECIMAL_COMMA.fullmatch, fields)):
        return " ".join(fields).replace(",", " ").split()
    with_comma = [field for field in fields if _DECIMAL_COMMA.fullmatch(field)]
    if all(map(_THOUSANDS_OR_DECIMALS.fullmatch, with_comma)):
        raise InputError(f"{where}: {with_comma[0]} could be thousands or decimals; write it with a point or no mark")
    return [field.replace(",", ".") if field in with_comma else field for field in fields]
