"""`jcpb review`: the viewer's marks, applied to a layer or turned into labels."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from jcpb_yolo.commands.marks import Reviewed, read_marks
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.opening import copy_image, image_georeference, image_size
from jcpb_yolo.labels.annotations import Report, Sample
from jcpb_yolo.labels.dataset import Dataset
from jcpb_yolo.labels.writing import DatasetWriter
from jcpb_yolo.runtime import LOGGER

_SAME_PLACE, _SAME_SCORE = 2e-7, 1e-4  # degrees, which is 2 cm; pages and layers round both


def review(marks: str, out: str, layer: str | None = None, to: str | None = None, run: str | None = None) -> Path:
    """Write a corrected copy of `layer` as the file `out`; or with `to`, the reviewed images as a dataset there."""
    if bool(layer) == bool(to):
        raise InputError("review needs either layer=, to correct a map layer, or to=yolo, dota or coco, for labels")
    pages = read_marks(Path(marks).expanduser(), run)
    target = Path(out).expanduser()
    result = _write_layer(pages, Path(layer).expanduser(), target) if layer else _write_labels(pages, str(to), target)
    tally = Counter(mark for page in pages for mark in page.marks if mark)
    LOGGER.info(f"Applied {', '.join(f'{count} {mark}' for mark, count in sorted(tally.items()))}: {result}")
    return result


def _write_layer(pages: list[Reviewed], path: Path, out: Path) -> Path:
    import pyarrow as pa

    from jcpb_yolo.labels.vectors import read_vector
    from jcpb_yolo.predict.layer_file import SUFFIXES, LayerFile

    if out.exists() or out.suffix.lower() not in SUFFIXES:
        raise InputError(f"out={out} must be a new file, whose suffix is one of {', '.join(SUFFIXES)}")
    layer = read_vector(path)
    if not {"class", "score"} <= layer.fields.keys():
        raise InputError(f"{path} has no class and score, so it is not this run's layer")
    names = layer.fields["class"].astype(object)
    verdicts = layer.fields.get("review", np.full(len(names), None)).astype(object)
    tree = shapely.STRtree(layer.in_crs("OGC:CRS84"))
    for page in pages:
        for index in np.flatnonzero(page.marks != "").tolist():
            feature = _feature_of(page, index, tree, layer.fields["score"], path)
            names[feature] = page.names[page.classes[index]]
            verdicts[feature] = page.marks[index]
    is_kept = verdicts != "rejected"
    fields = layer.fields | {"class": names, "review": verdicts}
    columns = {name: pa.array(values[is_kept], from_pandas=True) for name, values in fields.items()}
    kinds = {name: pa.string() if pa.types.is_null(column.type) else column.type for name, column in columns.items()}
    out.parent.mkdir(parents=True, exist_ok=True)
    with closing(LayerFile(out.parent, layer.crs, kinds, "Polygon")) as file:
        file.add_shapes(layer.shapes[is_kept], columns)
        file.save(out)
    return out


def _feature_of(page: Reviewed, index: int, tree: shapely.STRtree, scores: np.ndarray, path: Path) -> int:
    """By its place and score, since a GIS may have put the layer in another order."""
    if "degrees" not in page.content:
        raise InputError(f"{page.content['file']} is on no map, so its marks belong to no layer")
    corners = np.reshape(page.content["degrees"][8 * index : 8 * index + 8], (4, 2))
    corners[:, 0] = (corners[:, 0] + 180) % 360 - 180
    touching = [tree.query(point, "dwithin", _SAME_PLACE) for point in shapely.points(corners)]
    for feature in sorted(set.intersection(*map(set, touching))):
        if abs(scores[feature] - page.content["scores"][index]) < _SAME_SCORE:
            return int(feature)
    raise InputError(
        f"{path} has no object at {corners.mean(0).round(6).tolist()}, where one is marked; is it this run's?"
    )


def _write_labels(pages: list[Reviewed], to: str, out: Path) -> Path:
    """Of the images that have a mark. Their other boxes stay as the model gave them."""
    if any(page.content.get("is_partial") for page in pages):
        raise InputError(
            "this survey looked only inside its aoi=, so its rasters can't be labelled whole. "
            "Apply the marks with layer=, and train on that layer with the same aoi="
        )
    samples = [_sample(page, source) for page in pages for source in np.unique(page.sources[page.marks != ""])]
    writer = DatasetWriter(Dataset(out, out / "none", pages[0].names, {"train": samples}, Report(), set()), to, out)
    copies = [replace(sample, image=path) for sample, path in zip(samples, writer.image_paths("train"), strict=True)]
    for sample, copy in zip(samples, copies, strict=True):
        copy_image(sample.image, copy.image)
    writer.write_labels("train", copies)
    LOGGER.info(f"{len(samples)} images have marks. Their boxes without a mark stay as the model gave them.")
    return writer.write_description("Model-labelled, and reviewed")


def _sample(page: Reviewed, source: int) -> Sample:
    content = page.content
    raster = content["rasters"][source]
    image = Path(raster["name"])
    if not image.is_file() or list(image_size(image)) != raster["size"]:
        raise InputError(f"{image} is no longer the image that was reviewed")
    is_kept = page.marks != "rejected"
    corners = np.reshape(content["corners"], (-1, 4, 2))
    if "sources" in content and (georeference := image_georeference(image)):
        # A survey lists an object in an overlap once, but each raster of its visit must have its label.
        is_kept &= np.array([own["visit"] == raster["visit"] for own in content["rasters"]])[page.sources]
        corners = georeference.of_degrees(np.reshape(content["degrees"], (-1, 2))).reshape(-1, 4, 2)
        is_kept &= ((corners.max(1) > 0) & (corners.min(1) < raster["size"])).all(1)
    width, height = raster["size"]
    return Sample(image, (width, height), corners, page.classes, np.zeros(len(corners), int)).keep(is_kept)
