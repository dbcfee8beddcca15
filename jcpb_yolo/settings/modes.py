"""Which mode takes which key."""

from dataclasses import fields

from jcpb_yolo.settings.common import Settings
from jcpb_yolo.settings.exporting import ExportSettings
from jcpb_yolo.settings.predicting import PredictSettings, TrackSettings
from jcpb_yolo.settings.training import TrainSettings, ValSettings

MODES: tuple[type[Settings], ...] = (TrainSettings, ValSettings, PredictSettings, TrackSettings, ExportSettings)
KEYS = {item.name: item.type for kind in MODES for item in fields(kind) if item.metadata}

# Ultralytics' keys that do nothing here, with its defaults. Those values are accepted, so that its files are.
STOCK_ONLY: dict[str, object] = {
    "auto_augment": "randaugment",
    "cutmix": 0.0,
    "dgrad": 0.5,
    "dlam": 1.0,
    "dlog": 1.0,
    "dnn": False,
    "dropout": 0.0,
    "embed": None,
    "erasing": 0.4,
    "kobj": 1.0,
    "mask_ratio": 4,
    "overlap_mask": True,
    "perspective": 0.0,
    "pose": 12.0,
    "profile": False,
    "retina_masks": False,
    "rle": 1.0,
    "visualize": False,
}
KNOWN_KEYS = {"mode", *KEYS, *STOCK_ONLY}


def modes_with(key: str) -> list[type[Settings]]:
    return [kind for kind in MODES if key in kind.key_names()]


def defaults_of(kind: type[Settings]) -> dict[str, object]:
    usual = {item.name: item.metadata["default"] for item in fields(kind) if item.metadata}
    return {key: kind.own_defaults.get(key, usual[key]) for key in kind.key_names()}
