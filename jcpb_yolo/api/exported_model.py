"""`YOLO` for ONNX, TensorRT and ncnn exports: predict and track with neither torch nor Ultralytics."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jcpb_yolo.api import YOLO
from jcpb_yolo.arguments import OUR_DEFAULTS, Arguments
from jcpb_yolo.backends import open_export
from jcpb_yolo.backends.base import Device, ExportedNetwork
from jcpb_yolo.errors import InputError
from jcpb_yolo.inference.array_results import ArrayResults
from jcpb_yolo.inference.callbacks import Callbacks, CallsBack
from jcpb_yolo.inference.run import MODE_DEFAULTS, PredictRun, RunMemory

# The engine's keys that prediction reads, with the engine's values.
ENGINE_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("model", "source", "device", "conf", "classes", "line_width", "project", "name", "cfg", "data")),
    **dict.fromkeys(("augment", "agnostic_nms", "single_cls", "stream_buffer", "show", "exist_ok", "resume"), False),
    **dict.fromkeys(("save_txt", "save_conf", "save_crop", "save_json", "save_frames"), False),
    **dict.fromkeys(("verbose", "show_boxes", "show_labels", "show_conf"), True),
    "imgsz": 640,
    "vid_stride": 1,
}
_FIXED_AT_EXPORT = ("half", "quantize", "nms")  # accepted, so that one script serves a .pt and its export


class ExportedModel(YOLO):
    task = "obb"

    def _open(self, model: str, verbose: bool, plugins: Any) -> None:
        if not Path(model).exists():
            raise InputError(f"model={model}: no such file")
        self.model, self.overrides, self._memory = model, {"model": model}, RunMemory()
        self._networks: dict[str, ExportedNetwork] = {}
        self.callbacks: Callbacks = defaultdict(list)

    def export(self, **kwargs: Any) -> str:
        """Build a TensorRT engine from an ONNX file, beside it. This is the step to run on the device."""
        source = Path(self.model)
        if source.suffix.lower() != ".onnx" or str(kwargs.pop("format", "")).lower() not in {"engine", "tensorrt"}:
            raise InputError(f"{source}: other exports need the .pt; only format=engine can be made from an ONNX file")
        if fixed := kwargs.keys() - {"batch", "device", "workspace", "exist_ok"}:
            raise InputError(f"{min(fixed)}= is part of {source}; set it when you export that from the .pt")
        from jcpb_yolo.export.engine import export_engine

        return str(export_engine(source, **kwargs))

    def add_callback(self, event: str, func: Callable[[Any], None]) -> None:
        self.callbacks[event].append(func)

    def clear_callback(self, event: str) -> None:
        self.callbacks[event] = []

    def reset_callbacks(self) -> None:
        self.callbacks.clear()

    @property
    def names(self) -> dict[int, str]:
        return (next(iter(self._networks.values()), None) or self._network(None)).names

    def _network(self, device: Device) -> ExportedNetwork:
        network = self._networks.get(str(device)) or open_export(self.model, device)
        self._networks = {str(device): network}
        return network

    def _results(self, mode: str, source: Any, persist: bool, given: dict[str, Any]) -> Iterator[ArrayResults]:
        defaults = ENGINE_DEFAULTS | OUR_DEFAULTS | dict.fromkeys(("task", "mode", "save_dir", *_FIXED_AT_EXPORT))
        arguments = Arguments.merge(mode, defaults | MODE_DEFAULTS[mode] | self.overrides, given)
        run = PredictRun(arguments, self._network(arguments.engine["device"]), source, self._memory, persist)
        self.predictor = predictor = CallsBack(self.callbacks)
        predictor.args, predictor.save_dir = run.options, run.save_dir or arguments.planned_save_dir()
        return predictor.stream(run, lambda prediction: ArrayResults(prediction, run.save_dir))
