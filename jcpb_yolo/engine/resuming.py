"""The arguments of a resumed run."""

from typing import Any

from jcpb_yolo.arguments import Arguments
from jcpb_yolo.engine.checkpoint import Checkpoint
from jcpb_yolo.engine.options import DEFAULTS, resolve
from jcpb_yolo.errors import InputError

# These say where and how fast a run goes; the rest decide what it learns.
SPEED_KEYS = {"device", "workers", "cache", "plots", "save_period", "verbose", "plugins"}
_MAY_CHANGE = SPEED_KEYS | {"data", "batch", "patience", "time", "val", "amp", "model", "project", "name", "exist_ok"}


def resumed_arguments(checkpoint: Checkpoint, given: dict[str, Any]) -> Arguments:
    """The stored arguments, for the folder in which the checkpoint now lies."""
    if checkpoint.training is None:
        raise InputError(
            f"{checkpoint.path} has nothing to resume: only an unfinished run's last.pt does. "
            "Without resume, a new run starts from its weights"
        )
    stored = {key: value for key, value in checkpoint.arguments.items() if key in DEFAULTS and key != "cfg"}
    given = resolve("train", {}, given).given
    for key, value in given.items():
        if key not in _MAY_CHANGE and value != (kept := stored.get(key, DEFAULTS[key])):
            raise InputError(f"{key}={value}: a resumed run keeps its {key}={kept}; start a new run instead")
    folder = checkpoint.path.resolve().parent
    in_place = {"save_dir": str(folder.parent) if folder.name == "weights" else None}
    return resolve("train", {}, stored | {k: v for k, v in given.items() if k in _MAY_CHANGE} | in_place)
