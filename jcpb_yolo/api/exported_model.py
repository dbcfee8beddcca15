"""`YOLO` for ONNX, TensorRT and ncnn exports: predict and track with neither torch nor Ultralytics."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jcpb_yolo.api import YOLO
from jcpb_yolo.backends import open_export
from jcpb_yolo.errors import InputError
from jcpb_yolo.predict.predictor import Predictor
from jcpb_yolo.results.arrays import ArrayResults
from jcpb_yolo.settings import PredictSettings, SourceSettings


class ExportedModel(YOLO):
    task = "obb"

    def _open(self, model: str, verbose: bool, plugins: Any) -> None:
        if not Path(model).exists():
            raise InputError(f"model={model}: no such file")
        self.model, self.overrides, self.predictor = model, {"model": model}, None
        self.callbacks = defaultdict(list)

    def export(self, **kwargs: Any) -> str:
        """Build a TensorRT engine from an ONNX file, beside it. This is the step to run on the device."""
        source = Path(self.model)
        if source.suffix.lower() != ".onnx" or str(kwargs.pop("format", "")).lower() not in {"engine", "tensorrt"}:
            raise InputError(f"{source}: other exports need the .pt; only format=engine can be made from an ONNX file")
        if fixed := kwargs.keys() - {"batch", "device", "workspace", "exist_ok"}:
            raise InputError(f"{min(fixed)}= is part of {source}; set it when you export that from the .pt")
        from jcpb_yolo.export.tensorrt import export_engine

        return str(export_engine(source, **kwargs))

    def add_callback(self, event: str, func: Callable[[Any], None]) -> None:
        self.callbacks[event].append(func)

    def clear_callback(self, event: str) -> None:
        self.callbacks[event] = []

    def reset_callbacks(self) -> None:
        self.callbacks.clear()

    @property
    def names(self) -> dict[int, str]:
        return (self.predictor or self._predictor(self._settings(PredictSettings, {}))).model.names

    def _new_predictor(self, settings: SourceSettings) -> Predictor[ArrayResults]:
        return Predictor(open_export(self.model, settings.device), settings, self.callbacks, ArrayResults)
