"""The viewer's page: one file with its scripts and its objects, which finds its tiles in folders beside it."""

import hashlib
import json
import os
import re
from importlib.resources import files
from pathlib import Path, PurePath
from urllib.parse import quote

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document, read_text
from jcpb_yolo.pages import write_page

INDEX = "index.html"
_SCRIPTS = ("objects.js", "picture.js", "list.js", "downloads.js", "viewer.js")
_CONTENT = re.compile(r'<script id="content" type="application/json">(.*?)</script>', re.DOTALL)


def write_viewer(folder: Path, file: PurePath, title: str, content: Document) -> None:
    """`file` lies below the run's `folder`."""
    own = files("jcpb_yolo.pages")
    leaflet = files("xstatic.pkg.leaflet") / "data"
    boxes = json.dumps([content[key] for key in ("corners", "scores", "categories")])
    content = content | {"run": str(folder.resolve()), "file": file.as_posix()}
    content["id"] = hashlib.sha256(boxes.encode()).hexdigest()[:16]
    write_page(
        folder / file,
        "viewer.html",
        title=title,
        home="" if file == PurePath(INDEX) else link(file, PurePath(INDEX)),
        styles=(leaflet / "leaflet.css").read_text("utf-8") + (own / "viewer.css").read_text("utf-8"),
        leaflet=(leaflet / "leaflet.js").read_text("utf-8").partition("//# sourceMappingURL")[0],
        scripts="\n".join((own / name).read_text("utf-8") for name in _SCRIPTS),
        content=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),  # or a name could end the script
    )


def read_viewer(path: Path) -> Document:
    if not (found := _CONTENT.search(read_text(path))):
        raise InputError(f"{path} is not a page that save_html=True wrote")
    return json.loads(found[1])


def link(page: PurePath, target: PurePath) -> str:
    """From one file of a run to another."""
    return "../" * (len(page.parts) - 1) + quote(os.fsencode(target.as_posix()))
