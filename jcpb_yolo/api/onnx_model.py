"""`YOLO` for an ONNX file: predict and track with neither torch nor the engine."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jcpb_yolo.api import YOLO
from jcpb_yolo.arguments import OUR_DEFAULTS, Arguments
from jcpb_yolo.errors import InputError
from jcpb_yolo.inference.array_results import ArrayResults
from jcpb_yolo.inference.callbacks import Callbacks, CallsBack
from jcpb_yolo.inference.onnx_network import OnnxNetwork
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


class OnnxModel(YOLO):
    task = "obb"

    def _open(self, model: str, verbose: bool, plugins: Any) -> None:
        if not Path(model).is_file():
            raise InputError(f"model={model}: no such file")
        self.model, self.overrides, self._memory = model, {"model": model}, RunMemory()
        self._networks: dict[str, OnnxNetwork] = {}
        self.callbacks: Callbacks = defaultdict(list)

    def add_callback(self, event: str, func: Callable[[Any], None]) -> None:
        self.callbacks[event].append(func)

    def clear_callback(self, event: str) -> None:
        self.callbacks[event] = []

    def reset_callbacks(self) -> None:
        self.callbacks.clear()

    @property
    def names(self) -> dict[int, str]:
        return (next(iter(self._networks.values()), None) or self._network(None)).names

    def _network(self, device: Any) -> OnnxNetwork:
        network = self._networks.get(str(device)) or OnnxNetwork(self.model, device)
        self._networks = {str(device): network}
        return network

    def _results(self, mode: str, source: Any, persist: bool, given: dict[str, Any]) -> Iterator[ArrayResults]:
        defaults = ENGINE_DEFAULTS | OUR_DEFAULTS | dict.fromkeys(("task", "mode", "save_dir", *_FIXED_AT_EXPORT))
        arguments = Arguments.merge(mode, defaults | MODE_DEFAULTS[mode] | self.overrides, given)
        run = PredictRun(arguments, self._network(arguments.engine["device"]), source, self._memory, persist)
        self.predictor = predictor = CallsBack(self.callbacks)
        predictor.args, predictor.save_dir = run.options, run.save_dir or arguments.planned_save_dir()
        return predictor.stream(run, lambda prediction: ArrayResults(prediction, run.save_dir))
