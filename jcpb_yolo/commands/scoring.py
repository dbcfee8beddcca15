"""`jcpb val predictions=DIR`: scoring any detector's files, without a model or torch."""

from pathlib import Path

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.evaluation.prediction_files import read_predictions
from jcpb_yolo.evaluation.scorecard import HEADER, Scorecard
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import ValSettings, resolve


def score_predictions(**values: object) -> Scorecard:
    """Score the files in `predictions=` against a split of `data=`, and write metrics.json and the report."""
    options = resolve(ValSettings, {}, values)
    samples, names = scored_samples(options)
    found = read_predictions(Path(options.predictions or ""), samples, names, options.iou)
    if options.single_cls:
        found = [own._replace(classes=own.classes * 0) for own in found]
        names = ["item"]
    card = Scorecard(samples, found, dict(enumerate(names)), options.protocol)
    LOGGER.info(HEADER)
    card.log(per_class=True)
    folder = options.claim_save_dir()
    card.save(folder)
    if options.plots:
        from jcpb_yolo.evaluation.report import write_report

        title = f"{Path(options.predictions or '').name} on {Path(options.data or '').name}, {options.split}"
        write_report(card, folder / "report.html", title, options.scaling(PixelMapping()))
    LOGGER.info(f"Results saved to {folder}")
    return card
