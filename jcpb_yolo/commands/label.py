"""`jcpb label`: model-labelled data for a labelling tool to correct."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jcpb_yolo.config import choose
from jcpb_yolo.data.objects import LEAST_VISIBLE
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError, SourcesFailed
from jcpb_yolo.files import write_file
from jcpb_yolo.geometry import crop_boxes
from jcpb_yolo.imagery.opening import is_raster
from jcpb_yolo.imagery.pictures import read_header, write_image
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.tiling import STANDARD_TILE, tile_name, tile_windows
from jcpb_yolo.imagery.windows import Window, window_size
from jcpb_yolo.labels.annotations import Report, Sample
from jcpb_yolo.labels.dataset import Dataset
from jcpb_yolo.labels.handover import TOOLS, Proposal
from jcpb_yolo.labels.writing import DatasetWriter, require_empty
from jcpb_yolo.model import YOLO
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.predict.run import PredictRun
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import SourceSettings
from jcpb_yolo.settings.resolving import checked
from jcpb_yolo.sources.finding import Source, SourceLike
from jcpb_yolo.sources.reading import SourceReader

_LARGEST_WHOLE = 4096  # px; labelling tools load an image at once
_SHOWN_BY_BROWSERS = {".jpg", ".jpeg", ".png"}
_TARGETS = {name: name for name in (*TOOLS, "yolo", "dota")}
_TARGETS |= {"labelstudio": "label-studio", "label_studio": "label-studio", "anylabeling": "x-anylabeling"}


@dataclass
class Piece:
    """An image, a frame or a tile."""

    source: Source
    frame: int
    name: str
    window: Window
    found: Detections  # in its own pixels


def label(
    model: str,
    source: SourceLike | None = None,
    to: str | None = None,
    out: str | None = None,
    top: int | None = None,
    data: str | None = None,
    **keys: object,
) -> Path:
    """Write the images of `source`, or `top` of them at even steps, with the model's boxes. Returns the new folder.

    `keys` are predict's. With `data` in place of `source`, that dataset's upright labels become oriented ones.
    """
    if data and not (source or top):
        from jcpb_yolo.commands.orient import orient_dataset

        detector = YOLO(model, plugins=checked("plugins", keys.get("plugins")))
        return orient_dataset(detector, data, to or "yolo", {"name": "label"} | keys | {"save_dir": out})
    if source is None or to is None or data:
        raise InputError("label needs source= and to=; or data= alone, to orient a dataset's upright labels")
    to = choose("to", to, _TARGETS)
    if top is not None and not (type(top) is int and top > 0):
        raise InputError(f"top={top} is not valid; expected a whole number from 1")
    if out:
        require_empty(out)
    detector = YOLO(model, plugins=checked("plugins", keys.get("plugins")))
    keys = {"name": "label", "verbose": False} | keys | {"exist_ok": False, "save_dir": out}
    run = detector.predict_run(source, **keys)
    if live := [own.name for own in run.sources if own.kind == "live"]:
        raise InputError(f"{live[0]} never ends; record it, and label the file")
    pieces: list[Piece] = []
    failure = None
    try:
        for prediction in run.predictions():
            pieces += _pieces(prediction, run.options.tile)
    except SourcesFailed as error:
        failure = error
    if top and top < len(pieces):
        middles = (np.arange(top) + 0.5) * len(pieces) / top
        pieces = [pieces[int(middle)] for middle in middles]
    folder = _write(run, pieces, to) if pieces else Path()
    if failure:
        raise failure
    return folder


def _pieces(prediction: Prediction, tile: int | None) -> Iterator[Piece]:
    scene = prediction.scene
    found = prediction.detections
    name = str(prediction.output)
    side = tile or (STANDARD_TILE if max(scene.size) > _LARGEST_WHOLE and tile is None else max(scene.size))
    for window in (windows := tile_windows(scene.size, side, 0)):
        boxes, visible = crop_boxes(found.boxes, window)
        own = replace(found, boxes=boxes - (*window[:2], 0, 0, 0))[visible >= LEAST_VISIBLE]
        own_name = tile_name(name, side, window) if len(windows) > 1 else name
        frame = prediction.frame.number if prediction.frame else 0
        yield Piece(prediction.source, frame, own_name, window, own)


def _write(run: PredictRun[SourceSettings], pieces: list[Piece], to: str) -> Path:
    folder = run.options.claim_save_dir()
    names = list(run.names.values())
    if to in TOOLS:
        proposals = list(_proposals(run, pieces, folder / "images", is_for_tool=True))
        advice = TOOLS[to](folder, proposals, names)
    else:
        writer = DatasetWriter(Dataset(folder, folder, names, {"train": []}, Report(), set()), to, folder)
        proposals = list(_proposals(run, pieces, writer.image_folder("train"), is_for_tool=False))
        writer.write_labels("train", [proposal.sample for proposal in proposals])
        advice = f"correct the labels, and train with data={writer.write_description('Model-labelled')}"
    boxes = sum(len(proposal.scores) for proposal in proposals)
    LOGGER.info(f"Wrote {len(proposals)} images with {boxes} model-labelled boxes to {folder}\nNext, {advice}.")
    return folder


def _proposals(
    run: PredictRun[SourceSettings], pieces: list[Piece], folder: Path, is_for_tool: bool
) -> Iterator[Proposal]:
    """Read the sources once more, and write the pieces' images."""
    wanted = defaultdict(list)
    for piece in pieces:
        wanted[piece.source.output, piece.frame].append(piece)
    outputs = {output for output, _ in wanted}
    indices = [index for index, source in enumerate(run.sources) if source.output in outputs]
    readers = run.detector.network.readers
    stride = run.options.vid_stride
    reader = SourceReader(run.sources, run.scaling, lambda *_: None, readers, frame_stride=stride)  # reported before
    for request in reader.requests(dict.fromkeys(indices, 0)):
        with request.scene:
            for piece in wanted[run.sources[request.index].output, request.frame.number if request.frame else 0]:
                image = _write_image(piece, request.scene, folder, is_for_tool)
                found = piece.found
                sample = Sample(
                    image, window_size(piece.window), found.corners, found.classes, np.zeros(len(found), int)
                )
                yield Proposal(sample, found.scores)


def _write_image(piece: Piece, scene: Scene, folder: Path, is_for_tool: bool) -> Path:
    """A dataset keeps every band and bit. A tool gets what any viewer shows alike."""
    file = piece.source.location
    is_whole = window_size(piece.window) == scene.size
    if piece.source.kind == "image" and is_raster(file) and not is_for_tool:
        from jcpb_yolo.imagery.rasters import RasterScene

        assert isinstance(scene, RasterScene)
        scene.copy_window(piece.window, target := folder / f"{piece.name}.tif")
        return target
    if piece.source.kind == "image" and is_whole and not is_raster(file):
        is_plain = (
            file.suffix.lower() in _SHOWN_BY_BROWSERS and scene.dtype == "uint8" and not any(read_header(file).turn)
        )
        if is_plain or not is_for_tool:
            write_file(target := folder / f"{piece.name}{file.suffix}", file.read_bytes())
            return target
    write_image(target := folder / f"{piece.name}{'.jpg' if piece.frame else '.png'}", scene.picture(piece.window))
    return target
