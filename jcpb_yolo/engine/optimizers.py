"""What `optimizer=auto` and an unset `lr0` mean."""

from typing import Any

from jcpb_yolo.config import choose

# Learning rates from scratch, and from pretrained weights.
_RATES = {"SGD": (0.01, 0.01), "MuSGD": (0.02, 0.005), "RMSprop": (0.001, 0.0003)}
_RATES |= dict.fromkeys(("Adam", "Adamax", "AdamW", "NAdam", "RAdam"), (0.003, 0.001))


def choose_optimizer(args: dict[str, Any], given: dict[str, Any], is_pretrained: bool) -> None:
    """Fill in `args`' optimizer and rate. A rate that the user gave always stands; the engine's `auto` drops it."""
    names = {"auto": "AdamW" if is_pretrained else "MuSGD"} | {name.lower(): name for name in _RATES}
    args["optimizer"] = choose("optimizer", args["optimizer"], names)
    if "lr0" not in given:
        args["lr0"] = _RATES[args["optimizer"]][is_pretrained]
