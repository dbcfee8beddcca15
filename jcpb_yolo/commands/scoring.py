"""`jcpb val predictions=DIR`: scoring any detector's files, without a model or torch."""

from pathlib import Path

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.evaluation.prediction_files import read_predictions
from jcpb_yolo.evaluation.scorecard import HEADER, Scorecard
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import ValSettings, resolve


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
    elif options.aoi or options.class_field or options.visit:
        raise InputError("aoi=, class_field= and visit= are for scoring a map layer")
    else:
        samples, names = scored_samples(options)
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
