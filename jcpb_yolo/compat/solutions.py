"""Letting Ultralytics' solutions take our `YOLO` as `model=`. They wrap it in a stock model, and track with that."""

from copy import deepcopy
from typing import Any

from ultralytics.engine.model import Model

from jcpb_yolo.errors import InputError


def install() -> None:
    open_stock = Model.__init__

    def open_either(self: Model, model: Any = "yolo26n.pt", task: str | None = None, verbose: bool = False) -> None:
        if not hasattr(model, "predict_run"):  # ours alone has that
            open_stock(self, model, task, verbose)
            return
        if isinstance(model.model, str):
            raise InputError(f"give Ultralytics the export's path, {model.model}, in place of this object")
        open_stock(self, "yolov8n-obb.yaml", "obb")
        self.model = deepcopy(model.model)  # it would be fused and moved
        self.overrides |= {key: value for key, value in model.overrides.items() if key in {"imgsz", "device"}}

    Model.__init__ = open_either
