"""Export, through the engine's exporter."""

import json
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from ultralytics.engine import exporter

from jcpb_yolo.arguments import Arguments
from jcpb_yolo.config import PROFILE_KEY, InputProfile, choose
from jcpb_yolo.engine.isolation import Isolated
from jcpb_yolo.errors import InputError
from jcpb_yolo.nn.heads.base import Head

_FORMATS = {"onnx": "onnx", "torchscript": "torchscript"}


class Exporter(Isolated, exporter.Exporter):
    def __init__(self, arguments: Arguments, callbacks: Any = None) -> None:
        args = arguments.engine
        args["format"] = choose("format", args["format"], _FORMATS)
        if args["nms"] or args["quantize"] == 8:
            raise InputError("export supports neither nms=True nor INT8; predict applies exact NMS to the raw export")
        super().__init__(overrides=args, _callbacks=callbacks)

    def __call__(self, model: Any) -> str:
        model = deepcopy(model)
        if isinstance(model.model[-1], Head):
            model.model[-1].export = True
        self.profile = getattr(model, "profile", InputProfile())
        return super().__call__(model)

    def run_callbacks(self, event: str) -> None:
        if event == "on_export_start":  # the metadata exists by now, and no format has written it yet
            self.metadata[PROFILE_KEY] = json.dumps(asdict(self.profile))
            self.metadata["description"] = "jcpb_yolo oriented-box model"  # the engine's names the dataset's path
        super().run_callbacks(event)
