"""`val predictions=ships.gpkg`: a map layer against labels, which are a vector file or a dataset of rasters."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from pyproj import CRS

from jcpb_yolo.config import name_key
from jcpb_yolo.errors import InputError
from jcpb_yolo.evaluation.matching import Outlines
from jcpb_yolo.imagery.opening import image_georeference
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.labels.vectors import VectorLayer, read_vector
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import ValSettings
from jcpb_yolo.survey.areas import read_areas
from jcpb_yolo.survey.globe import Globe

_SCORE_FIELDS = ("score", "confidence", "conf")
_MOST_OUTSIDE = 0.25  # of the predictions, beyond the labels


class Scored(NamedTuple):
    samples: list[Sample]
    found: list[Outlines]
    names: list[str]


def has_vector_labels(settings: ValSettings) -> bool:
    data = Path(settings.data or "")
    return data.is_file() and data.suffix.lower() not in {".yaml", ".yml"}


def read_scored_layer(settings: ValSettings) -> Scored:
    layer = _one_visit(read_vector(Path(settings.predictions or "")), settings.visit)
    layer.require_polygons()
    if has_vector_labels(settings):
        return _against_vectors(layer, read_vector(Path(settings.data or "")), settings)
    samples, names, _ = scored_samples(settings)
    classes = _classes(layer, names, settings)
    return Scored(samples, [_on_image(layer, classes, sample) for sample in samples], names)


def _one_visit(layer: VectorLayer, visit: int | None) -> VectorLayer:
    visits = sorted(set(layer.fields["visit"].tolist())) if "visit" in layer.fields else []
    if visit is None and len(visits) > 1:
        raise InputError(
            f"{layer.path} has the visits {visits}; name the one that the labels show, as visit={visits[0]}"
        )
    if visit is None:
        return layer
    if visit not in visits:
        raise InputError(f"visit={visit}: {layer.path} has {visits or 'no visits'}")
    return _only(layer, layer.fields["visit"] == visit)


def _only(layer: VectorLayer, is_kept: np.ndarray) -> VectorLayer:
    fields = {name: column[is_kept] for name, column in layer.fields.items()}
    return layer._replace(shapes=layer.shapes[is_kept], fields=fields)


def _against_vectors(layer: VectorLayer, labels: VectorLayer, settings: ValSettings) -> Scored:
    labels.require_polygons(may_be_missing=True)
    labels = _only(labels, ~shapely.is_missing(labels.shapes))
    if not len(labels.shapes):
        raise InputError(f"{labels.path} holds no polygons")
    globe = Globe.around(_centres(labels)[:, 0])
    if settings.aoi:
        areas = read_areas(Path(settings.aoi), globe)
        layer, labels = (
            _only(own, areas.holds(globe.outlines(_centres(own)[:, None])[:, 0])) for own in (layer, labels)
        )
        if not len(labels.shapes):
            raise InputError(f"no label of {labels.path} lies in {settings.aoi}")
    # Conformal, so that shapes and angles are true. IoU doesn't depend on the scale.
    plane = CRS(proj="stere", lon_0=globe.middle, lat_0=_centres(labels)[:, 1].mean(), datum="WGS84")
    names, true_classes = _label_classes(labels, layer, settings)
    true = _corners(labels.in_crs(plane))
    sample = Sample(labels.path, (1, 1), true, true_classes, np.zeros(len(true), int))
    found = _outlines(layer, _classes(layer, names, settings), _corners(layer.in_crs(plane)))
    if not settings.aoi:
        _require_labelled_ground(sample, found)
    if settings.classes is not None:
        sample = sample.keep(np.isin(sample.classes, settings.classes))
    return Scored([sample], [found], names)


def _centres(layer: VectorLayer) -> np.ndarray:
    return shapely.get_coordinates(layer.in_crs("OGC:CRS84", shapely.point_on_surface(layer.shapes)))


def _label_classes(labels: VectorLayer, layer: VectorLayer, settings: ValSettings) -> tuple[list[str], np.ndarray]:
    stated = labels.class_names(settings.class_field)
    predicted = sorted(set(layer.class_names(None) or ["item"]))
    if settings.single_cls or (stated is None and len(predicted) == 1):
        return ["item"] if settings.single_cls else predicted, np.zeros(len(labels.shapes), int)
    if stated is None:
        raise InputError(f"{labels.path} has no field for the class; name it as class_field=, or set single_cls=True")
    by_key = {name_key(name): name for name in sorted(set(stated), reverse=True)}
    keys = sorted(by_key)
    return [by_key[key] for key in keys], np.searchsorted(keys, [name_key(name) for name in stated])


def _classes(layer: VectorLayer, names: list[str], settings: ValSettings) -> np.ndarray:
    """Each prediction's place in `names`, or −1."""
    stated = layer.class_names(None)
    if settings.single_cls or (stated is None and len(names) == 1):
        return np.zeros(len(layer.shapes), int)
    if stated is None:
        raise InputError(f"{layer.path} has no field for the class; set single_cls=True")
    renamed = {name_key(own): theirs for own, theirs in (settings.class_map or {}).items()}
    index_of = {name_key(renamed.get(name_key(name), name)): index for index, name in enumerate(names)}
    strangers = sorted({name for name in stated if name_key(name) not in index_of})
    if strangers and len(strangers) == len(set(stated)):
        raise InputError(f"the labels have {names}, and {layer.path} has {strangers}; pair them with class_map=")
    if strangers:
        LOGGER.warning(f"The labels have no {', '.join(strangers)}, so those are not scored; class_map= pairs names.")
    return np.array([index_of.get(name_key(name), -1) for name in stated], int)


def _corners(shapes: np.ndarray) -> np.ndarray:
    """(N, 4, 2): a quadrilateral as it is, and any other shape's smallest box."""
    hulls = shapely.convex_hull(shapes)
    quadrilaterals = np.where(shapely.get_num_coordinates(hulls) == 5, hulls, shapely.oriented_envelope(hulls))
    return shapely.get_coordinates(quadrilaterals).reshape(-1, 5, 2)[:, :4]


def _outlines(layer: VectorLayer, classes: np.ndarray, corners: np.ndarray) -> Outlines:
    field = next((name for name in _SCORE_FIELDS if name in layer.fields), None)
    if field is None and len(classes):
        raise InputError(f"{layer.path} has no field called {' or '.join(_SCORE_FIELDS)}; is it the labels?")
    try:
        scores = layer.fields[field].astype(float) if field else np.empty(0)
    except (TypeError, ValueError):
        scores = np.array([np.nan])
    if not np.isfinite(scores).all():
        raise InputError(f"{layer.path}: not every {field} is a number")
    return Outlines(corners, scores, classes).take(np.flatnonzero(classes >= 0))


def _require_labelled_ground(sample: Sample, found: Outlines) -> None:
    hull = shapely.multipoints(sample.corners.reshape(-1, 2)).convex_hull
    labelled = hull.buffer(sample.boxes[:, 2].max() + 0.1 * np.sqrt(hull.area))
    outside = int((~shapely.intersects_xy(labelled, *found.corners.mean(1).T)).sum())
    if outside > _MOST_OUTSIDE * len(found.scores):
        raise InputError(
            f"{outside} of {len(found.scores)} predictions lie beyond all labels, where they may be right or wrong; "
            "give the ground that was labelled as aoi="
        )


def _on_image(layer: VectorLayer, classes: np.ndarray, sample: Sample) -> Outlines:
    if (georeference := image_georeference(sample.image)) is None:
        raise InputError(f"{sample.image} is on no map, so a layer can't be scored on it")
    outline = georeference.outlines(np.array([[[0, 0], [sample.size[0], 0], sample.size, [0, sample.size[1]]]], float))
    centres = Globe(outline[0, 0, 0]).outlines(_centres(layer)[:, None])[:, 0]
    is_inside = shapely.contains_xy(shapely.Polygon(outline[0]), *centres.T)
    own = _only(layer, is_inside)
    if not len(own.shapes):
        return _outlines(own, classes[is_inside], np.empty((0, 4, 2)))
    in_pixels = shapely.transform(own.in_crs("OGC:CRS84"), georeference.of_degrees)
    return _outlines(own, classes[is_inside], _corners(in_pixels))
