"""HTML pages, from the templates in this folder. They open from disk, and fetch nothing."""

import base64
from pathlib import Path

import cv2
import numpy as np

from jcpb_yolo.files import write_file


def write_page(path: Path, template: str, **values: object) -> None:
    import jinja2  # slow to import, and most runs write no page

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, ""), autoescape=True, trim_blocks=True)
    write_file(path, environment.get_template(template).render(**values))


def as_jpeg_text(image: np.ndarray) -> str:
    return base64.b64encode(cv2.imencode(".jpg", image)[1].tobytes()).decode()
