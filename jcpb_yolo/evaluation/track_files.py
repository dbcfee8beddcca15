"""Reading tracks: track's own predictions.csv, MOTChallenge's text, and CVAT for video."""

import csv
from pathlib import Path

import numpy as np

from jcpb_yolo.errors import InputError, bullet_list
from jcpb_yolo.evaluation.tracks import Tracked
from jcpb_yolo.files import read_text
from jcpb_yolo.geometry import box_corners, fit_boxes
from jcpb_yolo.labels.annotations import Report
from jcpb_yolo.labels.formats import cvat
from jcpb_yolo.labels.formats.documents import stream_children
from jcpb_yolo.labels.formats.rows import Row
from jcpb_yolo.labels.formats.values import collect, is_number, number, rectangle

_BOX = ("cx", "cy", "length", "width", "angle_deg")
_CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_MOT_COLUMNS = 6

Entry = tuple[float, str, np.ndarray]  # frame, id and corners


def read_tracks(path: Path) -> tuple[Tracked, bool]:
    """And whether its boxes are upright. Frames count from 1."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; tracks are scored against one file of labelled tracks")
    report = Report()
    entries, is_upright = (
        (_from_cvat(path, report), False) if path.suffix.lower() == ".xml" else _from_table(path, report)
    )
    seen = set()
    for frame, track, _ in entries:
        if (frame, track) in seen:
            report.errors.append(f"{path}: the id {track} stands twice in frame {frame:g}")
        seen.add((frame, track))
    if report.errors:
        raise InputError(f"{path} has {len(report.errors)} problem(s):{bullet_list(report.errors)}")
    frames, ids, corners = zip(*entries, strict=True) if entries else ((), (), ())
    return Tracked.of(np.array(frames, int), np.array(ids, str), np.reshape(corners, (-1, 4, 2))), is_upright


def _from_cvat(path: Path, report: Report) -> list[Entry]:
    tracks = (cvat.read_track(element, report) for element in stream_children(path) if element.tag == "track")
    return [(frame + 1, track, _as_box(shape.points)) for own in tracks for frame, shape, track in own]


def _as_box(points: np.ndarray) -> np.ndarray:
    return points if len(points) == 4 else box_corners(fit_boxes(points[None]))[0]


def _from_table(path: Path, report: Report) -> tuple[list[Entry], bool]:
    lines = [(n, line) for n, line in enumerate(read_text(path).splitlines(), 1) if line.strip(" \t,;")]
    if not lines:
        return [], False
    delimiter = max(",;\t ", key=lambda mark: lines[0][1].count(mark) > 3)
    cells = csv.reader((line.strip() for _, line in lines), delimiter=delimiter, skipinitialspace=True)
    rows = [Row([cell.strip() for cell in own], f"{path}:{n}") for (n, _), own in zip(lines, cells, strict=True)]
    if is_number(rows[0].fields[0]):
        return collect(rows, _mot_entry, report), True
    titles = [title.lower() for title in rows[0].fields]
    shape = next((own for own in (_BOX, _CORNERS) if {"frame", "id", *own} <= set(titles)), None)
    if shape is None:
        raise InputError(f"{rows[0].where}: expected the columns frame, id, and {','.join(_BOX)} or x1,y1,...,x4,y4")
    if "file" in titles and len({row.fields[titles.index("file")] for row in rows[1:]}) > 1:
        raise InputError(f"{path} holds several videos; score one at a time")

    def read_row(row: Row) -> Entry:
        if len(row.fields) != len(titles):
            raise InputError(f"found {len(row.fields)} columns; the header has {len(titles)}")
        named = dict(zip(titles, row.fields, strict=True))
        values = np.array([number(named[title].replace(",", "."), title) for title in shape])
        corners = values.reshape(4, 2) if shape is _CORNERS else box_corners(values * (1, 1, 1, 1, np.pi / 180))
        return number(named["frame"], "frame"), named["id"], corners

    return collect(rows[1:], read_row, report), False


def _mot_entry(row: Row) -> Entry | None:
    """None for a row whose seventh column, 0, says to leave it out."""
    if len(row.fields) < _MOT_COLUMNS:
        raise InputError(f"found {len(row.fields)} columns; expected MOTChallenge's frame,id,left,top,width,height")
    frame, track, left, top, width, height, *rest = map(number, row.fields)
    return None if rest[:1] == [0] else (frame, f"{track:.0f}", rectangle(left, top, left + width, top + height))
