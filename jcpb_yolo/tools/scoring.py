"""`jcpb val predictions=DIR`: scoring any detector's files, without a model or torch."""

from pathlib import Path
from typing import Any

from jcpb_yolo.arguments import OUR_DEFAULTS, Arguments
from jcpb_yolo.config import Scaling
from jcpb_yolo.evaluation.prediction_files import read_predictions
from jcpb_yolo.evaluation.scorecard import HEADER, Scorecard
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.runtime import LOGGER

_DEFAULTS = {"data": None, "split": "val", "classes": None, "single_cls": False, "fraction": 1.0}
_DEFAULTS |= {"plots": True, "project": None, "name": None, "exist_ok": False, "save_dir": None, "cfg": None}


def score_predictions(**values: Any) -> Scorecard:
    """Score the files in `predictions=` against a split of `data=`, and write metrics.json and the report."""
    arguments = Arguments.merge("val", OUR_DEFAULTS | _DEFAULTS, values)
    options = arguments.namespace()
    samples, names = scored_samples(arguments.engine)
    found = read_predictions(Path(options.predictions), samples, names, options.iou)
    if options.single_cls:
        found, names = [own._replace(classes=own.classes * 0) for own in found], ["item"]
    card = Scorecard(samples, found, dict(enumerate(names)), options.protocol)
    LOGGER.info(HEADER)
    card.log(per_class=True)
    folder = arguments.claim_save_dir()
    card.save(folder)
    if options.plots:
        from jcpb_yolo.evaluation.report import write_report

        title = f"{Path(options.predictions).name} on {Path(options.data).name}, {options.split}"
        write_report(card, folder / "report.html", title, arguments.settings.scaling(Scaling()))
    LOGGER.info(f"Results saved to {folder}")
    return card
