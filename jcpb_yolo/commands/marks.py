"""The file that the viewer's "Save marks" writes, joined with the pages that it is about."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.labels.formats.documents import Node, read_json
from jcpb_yolo.pages.viewer import read_viewer

_MARKS = ("accepted", "rejected", "reclassified")


class Reviewed(NamedTuple):
    """A page that has marks."""

    content: Document
    marks: np.ndarray  # for each object; empty where it has none
    classes: np.ndarray  # as corrected

    @property
    def names(self) -> list[str]:
        return [entry["name"] for entry in self.content["classes"]]

    @property
    def sources(self) -> np.ndarray:
        """Each object's place among the page's rasters."""
        return np.array(self.content.get("sources", [0] * len(self.marks)), int)


def read_marks(path: Path, run: str | None) -> list[Reviewed]:
    if not path.is_file():
        raise InputError(f"marks={path}: no such file")
    root = read_json(path)
    if not isinstance(root.value, dict) or root.get("jcpb_marks") != 1:
        raise InputError(f"{path} is not a file that the viewer's 'Save marks' wrote")
    try:
        folder = Path(run or root.need("run", str))
        pages = [_reviewed(page, folder) for page in root.items("pages") if page.get("marks")]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not pages:
        raise InputError(f"{path} holds no marks")
    return pages


def _reviewed(page: Node, folder: Path) -> Reviewed:
    name = PurePosixPath(page.need("file", str))
    if name.is_absolute() or ".." in name.parts or not (folder / name).is_file():
        raise InputError(f"its page {name} is not in {folder}; if the run has moved, give its folder as run=")
    content = read_viewer(folder / name)
    if content.get("id") != page.get("id"):
        raise InputError(f"{folder / name} now shows other boxes than those that were marked")
    classes = np.array(content["categories"], int)
    marks = np.full(len(classes), "", object)
    for key, value in page.need("marks", dict).items():
        mark = Node(value, page.where)
        category = mark.get("class")
        is_class = category is None or category in range(len(content["classes"]))
        if not (key.isdecimal() and int(key) < len(classes) and mark.get("mark") in _MARKS and is_class):
            raise InputError(f"the mark {key} of {name} is not one that the viewer makes")
        marks[int(key)] = mark.get("mark")
        classes[int(key)] = mark.get("class", classes[int(key)])
    return Reviewed(content, marks, classes)
