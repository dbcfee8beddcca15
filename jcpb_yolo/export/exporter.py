"""The engine's exporter, with our metadata, precision handling, in-graph NMS and self-check."""

import json
import logging
import shutil
import tempfile
from copy import deepcopy
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
import torch
import ultralytics.utils
from ultralytics.engine import exporter

from jcpb_yolo.arguments import Arguments
from jcpb_yolo.config import PROFILE_KEY, InputProfile, choose
from jcpb_yolo.engine.isolation import Isolated
from jcpb_yolo.engine.network import Network, load_network
from jcpb_yolo.errors import InputError
from jcpb_yolo.export.graph_nms import GraphNms, append_nms
from jcpb_yolo.export.naming import free_path
from jcpb_yolo.export.probes import probe_batches
from jcpb_yolo.export.verification import Difference, compare
from jcpb_yolo.files import replacing
from jcpb_yolo.inference.onnx_network import to_float_input
from jcpb_yolo.inference.selection import Selection
from jcpb_yolo.nn.heads.base import Head
from jcpb_yolo.runtime import LOGGER

EXPORT_DEFAULTS = {"batch": 1, "device": None, "data": None, "conf": 0.25, "max_det": 3000}  # TensorRT's TopK: < 3,840
_FORMATS = {name: name for name in ("onnx", "openvino", "engine", "torchscript")} | {"tensorrt": "engine"}
_NEEDS = {"openvino": "openvino", "engine": "tensorrt"}
_CALIBRATION_IMAGES, _CHECKED_IMAGES = 256, 4
_MOST_FLOAT32_PIXELS = 0.1
_BUILT_INTO_NMS = ("conf", "iou", "max_det", "nms_rule", "merge")


class Exporter(Isolated, exporter.Exporter):
    difference: Difference

    def __init__(self, arguments: Arguments, callbacks: Any = None) -> None:
        self.arguments, args = arguments, arguments.engine
        kind = args["format"] = choose("format", args["format"], _FORMATS)
        if kind in _NEEDS and not find_spec(_NEEDS[kind]):
            raise InputError(f"format={kind} needs a package that is not installed: pip install {_NEEDS[kind]}")
        if args["nms"] and kind != "onnx":
            raise InputError("nms=True is for format=onnx; TensorRT can build its engine from that file")
        if args["quantize"] not in {None, 32, 16, 8} or (args["quantize"] == 8 and kind not in {"onnx", "engine"}):
            raise InputError(f"quantize={args['quantize']} is not supported for format={kind}")
        if args["quantize"] == 8 and not args["data"]:
            raise InputError("INT8 needs data= to calibrate on")
        # The engine writes the raw float32 network; its own NMS is approximate, and its FP16 rounds coordinates.
        raw = {"nms": args["nms"] and None, "data": args["data"] if kind == "engine" else None, "fraction": 1.0}
        super().__init__(
            overrides=args | raw | {"split": "val"} | ({"quantize": None} if kind == "onnx" else {}),
            _callbacks=callbacks,
        )

    def __call__(self, model: Any) -> str:
        """Export into a temporary folder, check the result, and only then put it beside the weights."""
        profile, settings = getattr(model, "profile", InputProfile()), self.arguments.settings
        settings.nms_rule = settings.nms_rule or profile.nms_rule
        self.profile = replace(profile, nms_rule=settings.nms_rule)
        beside = Path(getattr(model, "pt_path", None) or Path(model.yaml.get("yaml_file", "model.pt")).name)
        copy = deepcopy(model)
        for module in copy.modules():
            if isinstance(module, Head):
                module.export, module.max_det = True, self.args.max_det
        with tempfile.TemporaryDirectory() as folder:
            copy.pt_path = str(Path(folder, f"{beside.stem}.pt"))
            ultralytics.utils.LOGGER.addFilter(_is_warning)  # its advice is to run the stock command
            try:
                made = Path(super().__call__(copy))
            except AssertionError as error:
                raise InputError(str(error).removeprefix("ERROR ❌️ ")) from error
            finally:
                ultralytics.utils.LOGGER.removeFilter(_is_warning)
            self._check(model, made)
            target = beside.with_name(made.name)
            if made.suffix == ".onnx" and not self.args.exist_ok:
                target = free_path(made, target)
            for file in made.iterdir() if made.is_dir() else [made]:
                with replacing(target / file.name if made.is_dir() else target) as temporary:
                    shutil.copyfile(file, temporary)
        LOGGER.info(f"Exported to {target}\nPredict with: jcpb predict model={target} source=...")
        return str(target)

    def run_callbacks(self, event: str) -> None:
        if event == "on_export_start":  # the metadata exists by now, and no format has written it yet
            args = self.arguments.as_dict()
            self.metadata[PROFILE_KEY] = json.dumps(asdict(self.profile))
            self.metadata["description"] = "jcpb_yolo oriented-box model"  # the engine's names the dataset's path
            self.metadata["args"] |= {"data": None, "quantize": args["quantize"], "nms": self._adds_nms or args["nms"]}
            self.metadata["args"] |= {key: args[key] for key in _BUILT_INTO_NMS} if self._adds_nms else {}
        super().run_callbacks(event)

    @property
    def _adds_nms(self) -> bool:
        return bool(self.arguments.engine["nms"])

    def export_onnx(self) -> str:
        file, args, settings = Path(super().export_onnx()), self.arguments.engine, self.arguments.settings
        if args["format"] != "onnx":
            return str(file)
        network = onnx.load(file)
        if args["quantize"] in {8, 16}:
            from jcpb_yolo.export.precision import to_fp16, to_int8

            if args["quantize"] == 8:
                file = file.with_stem(f"{file.stem}_int8")
                network = to_int8(network, map(to_float_input, self._probes(_CALIBRATION_IMAGES)))
            else:
                network = to_fp16(network)
        if self._adds_nms:
            limits = settings.nms_candidates, settings.nms_depth, settings.nms_rule == "shape", settings.merge
            network = append_nms(
                network, GraphNms(args["conf"], args["iou"], args["max_det"], args["agnostic_nms"], *limits)
            )
        onnx.helper.set_model_props(network, {key: str(value) for key, value in self.metadata.items()})
        onnx.checker.check_model(network)
        onnx.save(network, file)
        return str(file)

    def get_int8_calibration_dataloader(self, prefix: str = "") -> Any:
        """For TensorRT's own calibrator."""
        images = [image for batch in self._probes(_CALIBRATION_IMAGES) for image in batch]
        examples: Any = [{"img": torch.from_numpy(image).flip(2).permute(2, 0, 1)} for image in images]
        return torch.utils.data.DataLoader(examples, self.args.batch)

    def _probes(self, count: int) -> Any:
        return probe_batches(self.arguments, self.imgsz, self.profile, count)

    def _check(self, model: Any, made: Path) -> None:
        options = self.arguments.namespace()
        is_float32, options.quantize, options.device = options.quantize in {None, 32}, None, self.args.device or "cpu"
        selection = Selection(
            options.conf,
            options.iou,
            options.max_det,
            agnostic=options.agnostic_nms,
            by_shape=options.nms_rule == "shape",
            merge=options.merge,
        )
        exported = load_network(str(made), options)
        probes, in_order = self._probes(_CHECKED_IMAGES), getattr(model.model[-1], "has_fixed_cells", True)
        self.difference = compare(Network.load(model, options), exported, probes, selection, in_order)
        images = "images of data=" if options.data else "generated images (data= checks on yours)"
        LOGGER.info(f"Checked against PyTorch on {_CHECKED_IMAGES} {images}: {self.difference}")
        if not self.difference.pixels <= (_MOST_FLOAT32_PIXELS if is_float32 else float("inf")):
            LOGGER.warning(f"A float32 export should agree within {_MOST_FLOAT32_PIXELS} px. Run val on it before use.")


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING
