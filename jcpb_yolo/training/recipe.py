"""What a run does where the user has set nothing. docs/accuracy.md has the reason for each value."""

import math
from dataclasses import replace

from jcpb_yolo.config import choose
from jcpb_yolo.files import Document
from jcpb_yolo.settings import TrainSettings
from jcpb_yolo.training.schedule import MOST_WARM_UP

# Learning rates from scratch, and from pretrained weights.
_RATES = {"SGD": (0.01, 0.01), "MuSGD": (0.02, 0.005), "RMSprop": (0.001, 0.0003)}
_RATES |= dict.fromkeys(("Adam", "Adamax", "AdamW", "NAdam", "RAdam"), (0.003, 0.001))

_POSES = {"upright": 0.5, "as_is": 0.75}
_FINE_TUNING = {"cls": 1.0, "antialias": True}
_FRESH_RATE = 10.0  # tuned for MuSGD only
_WARM_UP_STEPS = 20
_SMALLEST_STEP = 8  # images
_WITHOUT_MOSAIC = 0.25  # of the run


def with_recipe(
    settings: TrainSettings, images: int, is_pretrained: bool, is_yolo: bool, has_heading: bool = False
) -> TrainSettings:
    """With values for the keys that the user left unset, for a new run on so many train `images`."""
    given = settings.given
    automatic = "AdamW" if is_pretrained and not is_yolo else "MuSGD"
    optimizers = {"auto": automatic} | {name.lower(): name for name in _RATES}
    settings = replace(settings, optimizer=choose("optimizer", settings.optimizer, optimizers))
    values: Document = {"lr0": _RATES[settings.optimizer][is_pretrained]}
    # Those who set a turn mean every view, and a heading must be learned all round.
    if given.keys().isdisjoint({"degrees", "flipud"}) and not has_heading:
        values |= _POSES
    if is_pretrained and is_yolo:
        if "nbs" not in given and 1 <= settings.batch < settings.nbs:
            settings = replace(settings, nbs=max(int(settings.batch), _SMALLEST_STEP))
        step = max(settings.batch, settings.nbs)
        values |= _FINE_TUNING | _by_length(settings.epochs, math.ceil(images / step))
        if settings.optimizer == "MuSGD":
            values["fresh_rate"] = _FRESH_RATE
    return replace(settings, **{key: value for key, value in values.items() if key not in given})


def _by_length(epochs: int, steps_per_epoch: int) -> dict[str, object]:
    warm_up = min(max(_WARM_UP_STEPS / steps_per_epoch, 1.0), MOST_WARM_UP * epochs)
    return {"warmup_epochs": round(warm_up, 2), "close_mosaic": math.ceil(_WITHOUT_MOSAIC * epochs)}
