"""The settings of a resumed run."""

from jcpb_yolo.checkpoint import Checkpoint
from jcpb_yolo.errors import InputError
from jcpb_yolo.settings import TrainSettings, resolve
from jcpb_yolo.settings.modes import defaults_of
from jcpb_yolo.settings.resolving import checked
from jcpb_yolo.training.loggers import LOGGERS

# These say where and how fast a run goes; the rest decide what it learns.
SPEED_KEYS = {"device", "workers", "cache", "plots", "save_period", "verbose", "plugins", "cuda_graph", *LOGGERS}
_MAY_CHANGE = SPEED_KEYS | {
    "data",
    "aoi",
    "distill_model",
    "batch",
    "patience",
    "time",
    "val",
    "amp",
    "model",
    "project",
    "name",
    "exist_ok",
}


def resumed_settings(checkpoint: Checkpoint, given: dict[str, object]) -> TrainSettings:
    """The stored settings, for the folder in which the checkpoint now lies."""
    if checkpoint.training is None:
        raise InputError(
            f"{checkpoint.path} has nothing to resume: only an unfinished run's last.pt does. "
            "Without resume, a new run starts from its weights"
        )
    names = TrainSettings.key_names()
    stored = {key: value for key, value in checkpoint.arguments.items() if key in names and key != "cfg"}
    stored.setdefault("labels", "oriented")  # as 0.1.0 took them all
    given = resolve(TrainSettings, {}, given).given
    for key, value in given.items():
        kept = (defaults_of(TrainSettings) | stored)[key]
        if key not in _MAY_CHANGE and checked(key, value) != kept:
            raise InputError(f"{key}={value}: a resumed run keeps its {key}={kept}; start a new run instead")
    folder = checkpoint.path.resolve().parent
    in_place = {"save_dir": str(folder.parent) if folder.name == "weights" else None}
    return resolve(TrainSettings, {}, stored | {k: v for k, v in given.items() if k in _MAY_CHANGE} | in_place)
