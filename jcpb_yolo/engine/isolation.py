"""Closing the engine's ways to the network that its environment switches leave open."""

import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
from ultralytics.engine import trainer
from ultralytics.utils import callbacks, plotting

from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.runtime import LOGGER

# Cards whose half precision gives NaN in training, as listed by the engine.
_BROKEN_HALF = re.compile(r"16[356]0|\bT(400|550|600|1000|1200|2000)\b|K40m", re.IGNORECASE)


class Isolated:
    """Marks our engine classes: they get no analytics, upload or logger callbacks."""


def install() -> None:
    """Stock objects in the same process keep their callbacks and AMP check."""
    stock_callbacks, stock_amp_check = callbacks.add_integration_callbacks, trainer.check_amp

    def add_callbacks(instance: Any) -> None:
        if not isinstance(instance, Isolated):
            stock_callbacks(instance)

    def check_amp(model: Any) -> bool:
        model = getattr(model, "_orig_mod", model)  # under torch.compile
        return (
            supports_half(next(model.parameters()).device)
            if isinstance(model, OrientedModel)
            else stock_amp_check(model)
        )

    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # OpenVINO then uses its silent stub
    callbacks.add_integration_callbacks, trainer.check_amp, plotting.check_font = add_callbacks, check_amp, _local_font


def supports_half(device: torch.device) -> bool:
    """The engine's check downloads a model to find this out."""
    if device.type == "cuda" and _BROKEN_HALF.search(name := torch.cuda.get_device_name(device)):
        LOGGER.warning(f"AMP is off: half precision is unreliable on the {name}.")
        return False
    return device.type not in {"cpu", "mps"}


@cache
def _local_font(name: str = "") -> str:
    """The font `name` if it is on this machine, or else matplotlib's own. The engine would download it."""
    from matplotlib import font_manager
    from ultralytics.utils import USER_CONFIG_DIR

    installed = [font.fname for font in font_manager.fontManager.ttflist if Path(font.fname).name == name]
    files = [name, str(USER_CONFIG_DIR / name), *installed]
    return next((file for file in files if Path(file).is_file()), font_manager.findfont("DejaVu Sans"))
