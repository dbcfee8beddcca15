"""The settings of a resumed run."""

from typing import Any

from jcpb_yolo.engine.checkpoint import Checkpoint
from jcpb_yolo.errors import InputError
from jcpb_yolo.settings import Settings, resolve
from jcpb_yolo.settings.resolving import KNOWN_KEYS, checked, mode_defaults
from jcpb_yolo.settings.schema import KEYS

# These say where and how fast a run goes; the rest decide what it learns.
SPEED_KEYS = {"device", "workers", "cache", "plots", "save_period", "verbose", "plugins", "cuda_graph"}
_MAY_CHANGE = SPEED_KEYS | {"data", "batch", "patience", "time", "val", "amp", "model", "project", "name", "exist_ok"}


def resumed_settings(checkpoint: Checkpoint, given: dict[str, Any]) -> Settings:
    """The stored settings, for the folder in which the checkpoint now lies."""
    if checkpoint.training is None:
        raise InputError(
            f"{checkpoint.path} has nothing to resume: only an unfinished run's last.pt does. "
            "Without resume, a new run starts from its weights"
        )
    stored = {key: value for key, value in checkpoint.arguments.items() if key in KNOWN_KEYS and key != "cfg"}
    given = resolve("train", {}, given).given
    for key, value in given.items():
        kept = (mode_defaults("train") | stored).get(key)
        if key not in _MAY_CHANGE and (checked(key, value) if key in KEYS else value) != kept:
            raise InputError(f"{key}={value}: a resumed run keeps its {key}={kept}; start a new run instead")
    folder = checkpoint.path.resolve().parent
    in_place = {"save_dir": str(folder.parent) if folder.name == "weights" else None}
    return resolve("train", {}, stored | {k: v for k, v in given.items() if k in _MAY_CHANGE} | in_place)
