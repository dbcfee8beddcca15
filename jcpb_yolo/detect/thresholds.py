"""Each class's own least score."""

import json
from pathlib import Path

import numpy as np

from jcpb_yolo.backends.base import Network
from jcpb_yolo.config import name_key
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import read_text
from jcpb_yolo.settings import DetectorSettings

_BELOW = 1e-6  # val's threshold is the score of the last box to keep


def class_thresholds(network: Network, settings: DetectorSettings) -> np.ndarray:
    """A class that `conf=` doesn't name has the mode's default."""
    asked = settings.class_conf
    thresholds = np.full(len(network.names), settings.conf)
    if asked == "best":
        if not network.profile.best_conf:
            raise InputError("conf=best: this model holds no thresholds; run val, and give conf=its/metrics.json")
        asked = {
            name: best - _BELOW
            for name, best in zip(network.names.values(), network.profile.best_conf, strict=True)
            if best
        }
    elif isinstance(asked, str):
        asked = _scored_thresholds(Path(asked))
    indices = {str(index): index for index in network.names} | {name_key(n): i for i, n in network.names.items()}
    for name, threshold in (asked or {}).items():
        if name_key(str(name)) not in indices:
            raise InputError(f"conf: the model has no class '{name}'.{did_you_mean(name, network.names.values())}")
        thresholds[indices[name_key(str(name))]] = threshold
    return thresholds


def _scored_thresholds(file: Path) -> dict[str, float]:
    try:
        classes = json.loads(read_text(file))["classes"]
        return {name: scores["best_conf"] - _BELOW for name, scores in classes.items() if scores["best_conf"]}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"conf={file}: expected the metrics.json that val writes") from None
