"""`save_html=True`: a page for each image to review its boxes in, and one that lists them."""

from pathlib import Path, PurePath

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.imagery.drawing import colour
from jcpb_yolo.imagery.measures import Measures
from jcpb_yolo.pages import write_page
from jcpb_yolo.pages.viewer import INDEX, link, write_viewer
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.outputs.pyramid import PREVIEW, TILE, Pyramids, described, grid_over, tiles_of
from jcpb_yolo.predict.prediction import Prediction, count_classes
from jcpb_yolo.settings import SourceSettings
from jcpb_yolo.sources.finding import Source


class Viewer(Pyramids):
    def write(self, prediction: Prediction) -> None:
        source = prediction.source
        if prediction.frame:
            raise InputError(f"save_html=True shows still images, and {source.name} is a video")
        super().write(prediction)
        size = prediction.scene.size
        found = prediction.detections
        page = page_of(source)
        outlines = prediction.on_the_map
        content = viewer_content(
            self.names, found.corners, found.scores, found.classes, np.isfinite(found.heading_angles)
        )
        content |= {"size": size, "rasters": [described(source, size, self.folder, page, grid_over(size, 2))]}
        if outlines is not None:
            content |= on_the_map(outlines, found.headings)
        if outlines is None or self.options.gsd:
            content["measures"] = self._measures(found.boxes)
        write_viewer(self.folder, page, Path(source.name).name, content)

    def _measures(self, boxes: np.ndarray) -> Document:
        gsd = self.options.gsd
        unit = "m" if gsd else "px"
        (length, width) = (boxes[:, 2:4].T * (gsd or 1)).round(2).tolist()
        return {
            f"length_{unit}": length,
            f"width_{unit}": width,
            "angle_deg": np.degrees(boxes[:, 4]).round(2).tolist(),
        }


class Index(Output[SourceSettings]):
    spans_the_run = has_fixed_names = True

    def start(self) -> None:
        self._images: list[Document] = []
        self._open.callback(write_page, self.folder / INDEX, "index.html", title=self.folder.name, images=self._images)

    def write(self, prediction: Prediction) -> None:
        source = prediction.source
        classes = prediction.detections.classes.tolist()
        links = {"page": page_of(source), "preview": tiles_of(source) / "preview.jpg"}
        image: Document = {key: link(PurePath(INDEX), target) for key, target in links.items()}
        name = source.output.with_name(PurePath(source.name).name).as_posix()
        self._images.append(image | {"name": name, "count": len(classes), "found": count_classes(classes, self.names)})


def page_of(source: Source) -> PurePath:
    page = PurePath(f"{source.output}.html")
    return PurePath(f"{source.output}+.html") if str(page).lower() == INDEX else page


def viewer_content(
    names: dict[int, str], corners: np.ndarray, scores: np.ndarray, classes: np.ndarray, has_front: np.ndarray
) -> Document:
    return {
        "tile": TILE,
        "preview": PREVIEW,
        "visits": [""],
        "classes": [{"name": name, "colour": f"rgb{colour(index)[::-1]}"} for index, name in names.items()],
        "corners": corners.round(1).ravel().tolist(),
        "scores": scores.round(4).tolist(),
        "categories": classes.tolist(),
        "fronts": has_front.astype(int).tolist(),
    }


def on_the_map(outlines: np.ndarray, headings: np.ndarray | None) -> Document:
    """More content, from corners in longitude and latitude."""
    length, width, bearing = (values.round(2).tolist() for values in Measures.of(outlines, headings))
    turns = np.round(outlines[:, :1, :1] / 360)
    degrees = (outlines - turns * (360, 0)).round(8).ravel().tolist()
    return {"measures": {"length_m": length, "width_m": width, "bearing": bearing}, "degrees": degrees}
