"""`jcpb val predictions=DIR`: scoring any detector's files, without a model or torch."""

import json
from pathlib import Path

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.evaluation.prediction_files import read_predictions
from jcpb_yolo.evaluation.scorecard import HEADER, Scorecard
from jcpb_yolo.files import write_file
from jcpb_yolo.geometry.boxes import upright_bounds
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import ValSettings, resolve


def are_tracks(predictions: object) -> bool:
    return Path(str(predictions)).suffix.lower() == ".csv"


def score_tracks(**values: object) -> dict[str, float]:
    """Score track's predictions.csv against the labelled tracks in `data=`, whatever their classes."""
    from jcpb_yolo.evaluation import tracks
    from jcpb_yolo.evaluation.track_files import read_tracks

    options = resolve(ValSettings, {}, values)
    if idle := options.given.keys() - {"predictions", "data", "project", "name", "save_dir", "exist_ok"}:
        raise InputError(f"{min(idle)}= does nothing when tracks are scored")
    true, is_upright = read_tracks(Path(options.data or ""))
    found, _ = read_tracks(Path(options.predictions or ""))
    if not len(true.ids):
        raise InputError(f"{options.data} holds no tracks")
    if is_upright:
        LOGGER.info("The labelled boxes are upright, so the tracked boxes' upright bounds are scored.")
        found = found._replace(corners=upright_bounds(found.corners))
    scores = tracks.score_tracks(true, found)
    folder = options.claim_save_dir()
    write_file(folder / "metrics.json", json.dumps(scores, indent=2) + "\n")
    LOGGER.info("".join(f"{title:>10}" for title in scores))
    LOGGER.info("".join(f"{value:>10.3f}" if isinstance(value, float) else f"{value:>10}" for value in scores.values()))
    LOGGER.info(f"Results saved to {folder}")
    return scores


def score_predictions(**values: object) -> Scorecard:
    """Score the layer or files in `predictions=` against `data=`, and write metrics.json and the report."""
    options = resolve(ValSettings, {}, values)
    source = Path(options.predictions or "")
    is_layer = source.is_file() and source.suffix.lower() != ".txt"
    has_images = True
    if is_layer:
        from jcpb_yolo.survey.scoring import has_vector_labels, read_scored_layer

        samples, found, names = read_scored_layer(options)
        has_images = not has_vector_labels(options)
    elif options.visit:
        raise InputError("visit= is for scoring a map layer")
    else:
        samples, names, _ = scored_samples(options)
        found = read_predictions(source, samples, names, options.iou)
    if options.single_cls:
        found = [own._replace(classes=own.classes * 0) for own in found]
        names = ["item"]
    card = Scorecard(samples, found, dict(enumerate(names)), options.protocol)
    LOGGER.info(HEADER)
    card.log(per_class=True)
    folder = options.claim_save_dir()
    card.save(folder)
    if options.plots and has_images:
        from jcpb_yolo.evaluation.report import write_report

        title = f"{Path(options.predictions or '').name} on {Path(options.data or '').name}, {options.split}"
        write_report(card, folder / "report.html", title, options.scaling(PixelMapping()))
    LOGGER.info(f"Results saved to {folder}")
    return card
