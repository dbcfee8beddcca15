"""HTML pages, from the templates in this folder. They open from disk, and fetch nothing."""

import base64
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from jcpb_yolo.files import write_file

if TYPE_CHECKING:
    import jinja2


def write_page(path: Path, template: str, **values: object) -> None:
    write_file(path, _environment().get_template(template).render(**values).encode(errors="backslashreplace"))


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # slow to import, and most runs write no page

    return jinja2.Environment(loader=jinja2.PackageLoader(__name__, ""), autoescape=True, trim_blocks=True)


def as_jpeg_text(image: np.ndarray) -> str:
    return base64.b64encode(cv2.imencode(".jpg", image)[1].tobytes()).decode()
