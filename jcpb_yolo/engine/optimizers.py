"""What `optimizer=auto` and an unset `lr0` mean."""

from typing import Any

from jcpb_yolo.config import choose

_AUTO = "AdamW"
_LEARNING_RATES = {"SGD": 0.01, "MuSGD": 0.01, "RMSprop": 0.001}
_LEARNING_RATES |= dict.fromkeys(("Adam", "Adamax", "AdamW", "NAdam", "RAdam"), 0.003)


def choose_optimizer(args: dict[str, Any], given: dict[str, Any]) -> None:
    """Fill in `args`' optimizer and rate. A rate that the user gave always stands; the engine's `auto` drops it."""
    names = {"auto": _AUTO} | {name.lower(): name for name in _LEARNING_RATES}
    args["optimizer"] = choose("optimizer", args["optimizer"], names)
    if "lr0" not in given:
        args["lr0"] = _LEARNING_RATES[args["optimizer"]]
