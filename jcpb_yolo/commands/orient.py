"""`jcpb label data=`: an upright dataset as an oriented one."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from jcpb_yolo.backends.loading import load_network
from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.evaluation.report import thumbnail
from jcpb_yolo.files import Document, csv_rows, write_file
from jcpb_yolo.imagery.opening import copy_image, open_scene
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.writing import DatasetWriter
from jcpb_yolo.model import YOLO
from jcpb_yolo.orienting import ALL_TURNS, Oriented, orient
from jcpb_yolo.pages import write_page
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import ValSettings, resolve

_DOUBTFUL, _GALLERY_SIZE = 0.5, 200
_HEADER = ["confidence", "kind", "image", "object", "label"]


def orient_dataset(detector: YOLO, data: str, to: str, keys: Document) -> Path:
    """Every label keeps its object and class. `keys` are val's. Returns the new folder."""
    settings = resolve(ValSettings, {"imgsz": detector.overrides.get("imgsz", 640)}, keys)
    dataset = load_dataset(data, settings)
    samples = [sample for own in dataset.splits.values() for sample in own]
    if not any(sample.has_upright for sample in samples):
        raise InputError(f"{dataset.source} has no upright labels; if its unturned boxes are, set labels=upright")
    DatasetWriter(dataset, to, settings.save_dir or settings.planned_save_dir() / "new")  # refuses before the work
    network = load_network(detector.model, settings)
    results = orient(samples, network, settings, ALL_TURNS)
    folder = settings.claim_save_dir()
    writer = DatasetWriter(dataset, to, folder)
    oriented = {own.sample.image: replace(own.sample, upright=None) for own in results}
    for split, own in dataset.splits.items():
        paths = writer.image_paths(split)
        for sample, path in zip(own, paths, strict=True):
            copy_image(sample.image, path)
        writer.write_labels(split, [replace(oriented[s.image], image=path) for s, path in zip(own, paths, strict=True)])
    description = writer.write_description("Model-labelled: a model gave the upright labels their angles and widths")
    doubtful = _write_doubts(folder, samples, results, dataset.names, settings.scaling(network.profile.scaling))
    count = sum(np.count_nonzero(sample.slack) for sample in samples)
    LOGGER.info(f"Oriented {count} labels: data={description}\n{doubtful} are doubtful; see {folder / 'doubtful.html'}")
    return folder


def _write_doubts(
    folder: Path, samples: list[Sample], results: list[Oriented], names: list[str], scaling: PixelMapping
) -> int:
    doubts = sorted(
        (round(float(own.confidence[number]), 3), index, number)
        for index, own in enumerate(results)
        for number in np.flatnonzero(own.confidence < _DOUBTFUL).tolist()
    )
    rows = []
    by_image = defaultdict(list)
    figures: list[dict[str, str]] = []
    for confidence, index, number in doubts:
        sample = results[index].sample
        kind = "not seen, so left upright" if sample.slack[number] else "unsure"
        rows.append([confidence, kind, str(sample.image), number + 1, names[sample.classes[number]]])
        if len(figures) < _GALLERY_SIZE:
            figures.append({"kind": kind, "caption": names[sample.classes[number]], "file": sample.image.name})
            by_image[index].append((number, figures[-1]))
    for index, own in by_image.items():
        with open_scene(samples[index].image, scaling) as scene:
            for number, figure in own:
                figure["picture"] = thumbnail(
                    scene, samples[index].corners[number], results[index].sample.corners[number]
                )
    write_file(folder / "doubtful.csv", csv_rows([_HEADER, *rows]))
    text = "The labels whose angle and width the model is least sure of, worst first. doubtful.csv has the whole list."
    write_page(folder / "doubtful.html", "suspects.html", title="Labels to look at", text=text, figures=figures)
    return len(rows)
