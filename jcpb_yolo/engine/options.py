"""Arguments as the engine checks them."""

from typing import Any

import torch
from ultralytics.cfg import _handle_deprecation, get_cfg
from ultralytics.utils import DEFAULT_CFG_DICT

from jcpb_yolo.arguments import OUR_DEFAULTS, Arguments, plain
from jcpb_yolo.data.photometric import plain_transforms
from jcpb_yolo.errors import InputError
from jcpb_yolo.runtime import CPU_THREADS

DEFAULTS = DEFAULT_CFG_DICT | {"save_dir": None} | OUR_DEFAULTS
# Refused unless left at the default, so that none is silently ignored.
_UNSUPPORTED = {
    "train": ("perspective", "cutmix", "copy_paste", "distill_model", "quantize", "rect"),
    "val": ("visualize", "embed", "dnn"),
    "predict": ("visualize", "embed", "dnn"),
    "track": ("visualize", "embed", "dnn"),
}


def resolve(mode: str, inherited: dict[str, Any], given: dict[str, Any]) -> Arguments:
    """The defaults, then `inherited` (the model's and the mode's), then what the user has `given`."""
    arguments = Arguments.merge(mode, DEFAULTS | inherited, _handle_deprecation(dict(given)))
    engine, settings = arguments.engine, arguments.settings
    for key in _UNSUPPORTED.get(mode, ()):
        if engine[key]:
            raise InputError(f"{key}={engine[key]} is not supported in {mode}")
    if isinstance(engine["device"], torch.device):
        engine["device"] = str(engine["device"])
    settings.augmentations = plain(plain_transforms(settings.augmentations))
    try:
        arguments.engine = vars(get_cfg(overrides=engine))
    except (TypeError, ValueError) as error:
        raise InputError(str(error)) from error
    return arguments


def use_all_threads() -> None:
    """The engine leaves a core idle for loader workers, which it doesn't start on a CPU."""
    torch.set_num_threads(CPU_THREADS)
