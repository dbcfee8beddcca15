"""The arguments of a resumed run."""

from typing import Any

from jcpb_yolo.arguments import Arguments
from jcpb_yolo.engine.checkpoint import Checkpoint
from jcpb_yolo.engine.options import DEFAULTS, resolve
from jcpb_yolo.errors import InputError

# These say where and how fast a run goes; the rest decide what it learns.
_MAY_CHANGE = {"data", "device", "batch", "workers", "cache", "patience", "time", "val", "plots", "save_period"}
_MAY_CHANGE |= {"amp", "verbose", "plugins", "model", "project", "name", "exist_ok"}


def resumed_arguments(checkpoint: Checkpoint, given: dict[str, Any]) -> Arguments:
    """The stored arguments, for the folder in which the checkpoint now lies."""
    if checkpoint.training is None:
        raise InputError(
            f"{checkpoint.path} has nothing to resume: only an unfinished run's last.pt does. "
            "Without resume, a new run starts from its weights"
        )
    stored = {key: value for key, value in checkpoint.arguments.items() if key in DEFAULTS and key != "cfg"}
    for key, value in resolve("train", {}, given).given.items():
        if key not in _MAY_CHANGE and value != stored.get(key):
            raise InputError(f"{key}={value}: a resumed run keeps its {key}={stored.get(key)}; start a new run instead")
    folder = checkpoint.path.resolve().parent
    in_place = {"save_dir": str(folder.parent) if folder.name == "weights" else None}
    return resolve("train", {}, stored | {k: v for k, v in given.items() if k in _MAY_CHANGE} | in_place)
