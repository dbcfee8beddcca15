"""The engine's exporter, with our metadata, precision handling, in-graph NMS and self-check.

TensorRT engines, ncnn folders and INT8 OpenVINO folders are made from our ONNX file.
"""

import json
import logging
import shutil
import tempfile
from copy import deepcopy
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import onnx
import ultralytics.utils
from ultralytics.engine import exporter
from ultralytics.nn.tasks import BaseModel

from jcpb_yolo.backends.base import to_float_input
from jcpb_yolo.backends.loading import load_network, load_on_torch
from jcpb_yolo.compat.arguments import engine_values
from jcpb_yolo.compat.isolation import Isolated
from jcpb_yolo.config import PROFILE_KEY, InputProfile, choose
from jcpb_yolo.detect.detector import Detector
from jcpb_yolo.errors import InputError
from jcpb_yolo.export.cpu_int8 import to_cpu_int8
from jcpb_yolo.export.graph_nms import GraphNms, append_nms, default_candidates
from jcpb_yolo.export.graphs import take_bytes
from jcpb_yolo.export.naming import free_path
from jcpb_yolo.export.ncnn import write_ncnn
from jcpb_yolo.export.openvino import write_openvino
from jcpb_yolo.export.probes import Probes
from jcpb_yolo.export.quantize import to_fp16, to_int8
from jcpb_yolo.export.tensorrt import build_engine, require_gpu
from jcpb_yolo.export.torchscript import follow_the_input_device
from jcpb_yolo.export.verification import Difference
from jcpb_yolo.files import replacing
from jcpb_yolo.nn.heads.base import Head
from jcpb_yolo.nn.heads.rpn import OrientedRPN
from jcpb_yolo.predict.predictor import Callbacks
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import ExportSettings, PredictSettings, plain

_OPSET = 17  # the first with LayerNormalization; every JetPack 6 runtime takes it
_FORMATS = {name: name for name in ("onnx", "openvino", "engine", "ncnn", "torchscript")} | {"tensorrt": "engine"}
_NEEDS = {"openvino": ["openvino"], "engine": ["tensorrt"], "ncnn": ["ncnn", "pnnx"]}
_CALIBRATION_IMAGES, _CHECKED_IMAGES = 256, 4
_MOST_FLOAT32_PIXELS = 0.1
_BUILT_INTO_NMS = ("conf", "iou", "max_det", "nms_rule", "merge", "nms_candidates", "nms_depth")


class Exporter(Isolated, exporter.Exporter):
    difference: Difference

    def __init__(self, settings: ExportSettings, callbacks: Callbacks) -> None:
        self.kind = choose("format", settings.format, _FORMATS)
        self.settings = settings = replace(settings, format=self.kind)
        _require_supported(settings)
        if self.kind == "engine":
            require_gpu(settings.device)
        # The engine writes the raw float32 network; its own NMS is approximate, and its FP16 rounds coordinates.
        raw: dict[str, object] = {"nms": settings.nms and None, "data": None, "fraction": 1.0, "split": "val"}
        self._is_from_onnx = self.kind in {"onnx", "engine", "ncnn"} or settings.quantize == 8
        if self._is_from_onnx:
            raw |= {"format": "onnx", "quantize": None, "workspace": None, "opset": settings.opset or _OPSET}
            raw |= {"device": None}  # traced on the CPU, so that the graph is the same on every machine
        super().__init__(overrides=engine_values(settings) | raw, _callbacks=callbacks)

    def __call__(self, model: BaseModel) -> str:
        """Export into a temporary folder, check the result, and only then put it beside the weights."""
        profile = getattr(model, "profile", InputProfile())
        self.profile = replace(profile, nms_rule=self.settings.nms_rule or profile.nms_rule)
        if self.kind in {"onnx", "engine"} and any(isinstance(module, OrientedRPN) for module in model.modules()):
            problem = "TensorRT doesn't build two-stage models: their proposals' NMS has a data-dependent shape"
            if self.kind == "engine":
                raise InputError(problem)
            LOGGER.warning(f"{problem}. The file runs on onnxruntime.")
        beside = Path(getattr(model, "pt_path", None) or Path(model.yaml.get("yaml_file", "model.pt")).name)
        copy = deepcopy(model)
        for module in copy.modules():
            if isinstance(module, Head):
                module.export = True
                module.max_det = self.args.max_det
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
            if not self.args.exist_ok:
                target = free_path(made, target)
            parts = made.iterdir() if made.is_dir() else [made]
            for file in parts:
                with replacing(target / file.name if made.is_dir() else target) as temporary:
                    shutil.copyfile(file, temporary)
        LOGGER.info(f"Exported to {target}\nPredict with: jcpb predict model={target} source=...")
        return str(target)

    def run_callbacks(self, event: str) -> None:
        if event == "on_export_start":  # the metadata and the input's size exist by now, and nothing is written yet
            candidates = self.settings.nms_candidates or default_candidates(*self.imgsz)
            self.settings = settings = replace(self.settings, nms_candidates=candidates, nms_rule=self.profile.nms_rule)
            values = settings.as_dict()
            self.probes = Probes(settings, self.imgsz, self.profile)
            self.metadata[PROFILE_KEY] = json.dumps(asdict(self.profile))
            self.metadata["description"] = "jcpb_yolo oriented-box model"  # the engine's names the dataset's path
            self.metadata["args"] |= {"data": None} | {key: values[key] for key in ("quantize", "nms", "uint8")}
            self.metadata["args"] |= {key: values[key] for key in _BUILT_INTO_NMS} if settings.nms else {}
        super().run_callbacks(event)

    def export_torchscript(self) -> str:
        file = Path(super().export_torchscript())
        follow_the_input_device(file)
        return str(file)

    def export_onnx(self) -> str:
        file = Path(super().export_onnx())
        settings = self.settings
        network = onnx.load(file)
        if self.kind == "ncnn":
            folder = file.with_name(f"{file.stem}_ncnn_model")
            write_ncnn(network, plain(self.metadata), folder, settings.quantize == 16)
            return str(folder)
        if self.kind == "openvino":
            folder = file.with_name(f"{file.stem}_int8_openvino_model")
            write_openvino(self._in_int8(network), plain(self.metadata), folder / f"{file.stem}.xml")
            return str(folder)
        if settings.quantize == 8:
            file = file.with_stem(f"{file.stem}_int8{'_cpu' if self._is_for_cpu else ''}")
        onnx.save(self._finished(network), file)
        if self.kind == "engine":
            build_engine(file, file.with_suffix(".engine"), workspace=settings.workspace)
        return str(file.with_suffix(f".{self.kind}"))

    @property
    def _is_for_cpu(self) -> bool:
        return self.kind == "onnx" and str(self.settings.device).lower() == "cpu"

    def _in_int8(self, network: onnx.ModelProto) -> onnx.ModelProto:
        batches = map(to_float_input, self.probes.batches(_CALIBRATION_IMAGES))
        if self.kind == "openvino" or self._is_for_cpu:
            return to_cpu_int8(network, batches, rounds_sums=self._is_for_cpu)
        if self.kind == "onnx":
            LOGGER.info("This INT8 file is for TensorRT. For a CPU, export with format=openvino, or with device=cpu.")
        return to_int8(network, batches)

    def _finished(self, network: onnx.ModelProto) -> onnx.ModelProto:
        options = self.settings
        if options.quantize == 8:
            network = self._in_int8(network)
        elif options.quantize == 16:
            network = to_fp16(network)
        if options.nms:
            nms = GraphNms(
                options.conf,
                options.iou,
                options.max_det,
                options.agnostic_nms,
                options.nms_candidates or 0,
                options.nms_depth,
                by_shape=options.nms_rule == "shape",
                merge=options.merge,
                has_heading=bool(self.profile.has_front),
            )
            network = append_nms(network, nms)
        if options.uint8:
            take_bytes(network)
        onnx.helper.set_model_props(network, {key: str(value) for key, value in self.metadata.items()})
        onnx.checker.check_model(network)
        return network

    def _check(self, model: BaseModel, made: Path) -> None:
        settings = self.settings
        predicting = replace(PredictSettings.like(settings), quantize=None, device="cpu", given={})
        reference = Detector.for_run(load_on_torch(model, predicting), predicting)
        device = settings.device if self.kind == "engine" else self.args.device or "cpu"
        exported = Detector.for_run(load_network(str(made), replace(predicting, device=device)), predicting)

        self.difference = difference = Difference()
        for batch in self.probes.batches(_CHECKED_IMAGES):
            difference.add_outputs(reference, exported, batch, getattr(model.model[-1], "has_fixed_cells", True))
        difference.add_predictions(reference, exported, self.probes.scenes(_CHECKED_IMAGES))
        images = "images of data=" if settings.data else "generated images (data= checks on yours)"
        LOGGER.info(f"Checked against PyTorch on {images}: {difference}.")
        if not exported.network.any_size and (difference.same_boxes < difference.boxes or not settings.data):
            LOGGER.info(
                f"This export pads every image to {self.imgsz[1]}x{self.imgsz[0]}, which changes some boxes of images "
                "with another shape. The weights do the same with rect=False."
            )
        is_exact = settings.quantize in {None, 32} and self.kind != "engine"  # TensorRT computes float32 as TF32
        if not difference.pixels <= (_MOST_FLOAT32_PIXELS if is_exact else float("inf")):
            LOGGER.warning(f"A float32 export should agree within {_MOST_FLOAT32_PIXELS} px. Run val on it before use.")


def _require_supported(settings: ExportSettings) -> None:
    kind = settings.format
    if missing := [package for package in _NEEDS.get(kind, ()) if not find_spec(package)]:
        raise InputError(f"format={kind} needs a package that is not installed: pip install {' '.join(missing)}")
    is_onnx_inside = kind in {"onnx", "engine"}
    for key in ("nms", "uint8"):
        if getattr(settings, key) and not is_onnx_inside:
            raise InputError(f"{key}=True is for format=onnx and format=engine")
    if settings.quantize == 8 and not (is_onnx_inside or kind == "openvino"):
        raise InputError(f"quantize={settings.quantize} is not supported for format={kind}")
    if settings.quantize == 8 and not settings.data:
        raise InputError("INT8 needs data= to calibrate on")
    if kind == "ncnn" and (settings.dynamic or settings.batch != 1):
        raise InputError("format=ncnn takes one image of one size; leave out dynamic= and batch=")


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING
