"""A model of any format behind the detector's interface."""

import json
import threading
from copy import deepcopy
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.utils.torch_utils import attempt_compile, select_device

from jcpb_yolo import processes
from jcpb_yolo.backends import open_export, runs_without_torch
from jcpb_yolo.backends.base import CPU_BATCH_PIXELS, GPU_BATCH_PIXELS, ExportedNetwork
from jcpb_yolo.config import PROFILE_KEY, InputProfile
from jcpb_yolo.engine.options import use_all_threads
from jcpb_yolo.errors import InputError
from jcpb_yolo.nn.cpu_fusion import pack_convolutions

# Changing one of these needs a new Network.
SETUP_KEYS = ("device", "nms", "compile", "channels_last", "quantize", "max_det", "agnostic_nms")


class Network:
    """Wraps a module as it is; `load` prepares one for inference first."""

    def __init__(self, module: Any, device: torch.device, profile: InputProfile) -> None:
        self.module, self.device, self.profile = module, device, profile
        self.names: dict[int, str] = module.names
        self.stride = int(torch.as_tensor(module.stride).max())
        self.gives_final_boxes = bool(module.end2end)
        is_export = getattr(module, "format", "pt") != "pt"
        self.input_size: list[int] | None = module.imgsz if is_export else None
        self.any_size = not is_export or bool(module.dynamic)
        self.runs_on_any_thread = device.type != "cpu"
        self.batch_pixels = CPU_BATCH_PIXELS if device.type == "cpu" else GPU_BATCH_PIXELS
        self.last_output: Any = None  # for val's losses
        self._lock = threading.Lock()  # stock heads and OpenVINO keep state between calls

    @classmethod
    def load(cls, model: Any, args: Any) -> "Network":
        """From a module, which is copied and fused, or the path of an export."""
        if len(processes.device_list(own := processes.own_device(args.device))) > 1:
            raise InputError(f"device={own}: val and predict use several devices under torchrun")
        device = select_device(own, verbose=False)
        use_all_threads()
        try:
            backend = AutoBackend(
                deepcopy(model),
                device,
                fp16=args.quantize == 16,
                verbose=False,
                channels_last=args.channels_last,
                end2end=args.nms is False,
            ).eval()
        except TypeError as error:
            raise InputError(f"{model} is damaged or not a supported model file") from error
        if isinstance(model, str) and backend.metadata.get("task") != "obb":
            raise InputError(f"{model} is not an oriented-box export of this package or of Ultralytics")
        if backend.format == "pt" and backend.end2end:  # one more than max_det, so that reaching it shows
            backend.model.set_head_attr(max_det=args.max_det + 1, agnostic_nms=args.agnostic_nms)
        if backend.format == "pt" and device.type == "cpu" and not args.compile:
            pack_convolutions(backend.model)
        if backend.format == "openvino":  # by default it decodes in bfloat16 where it can, which moves boxes by pixels
            compile_model = backend.backend.compile_model
            config = compile_model.keywords["config"] | {"INFERENCE_PRECISION_HINT": "f32"}
            backend.backend.ov_compiled_model = compile_model(
                str(next(Path(model).glob("*.xml"), model)), config=config
            )
        stored = backend.metadata.get(PROFILE_KEY)
        profile = InputProfile.from_stored(json.loads(stored)) if stored else getattr(model, "profile", InputProfile())
        network = cls(backend, backend.device, profile)
        network.module = attempt_compile(backend, device=device, mode=args.compile)
        return network

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        with self._lock:
            self.last_output = outputs = self.module(to_input(images, self.device))
            output = outputs if isinstance(outputs, torch.Tensor) else outputs[0]
            return output.float().cpu().numpy()


def load_network(model: Any, args: Any) -> Network | ExportedNetwork:
    """Exports run as they do in predict."""
    return open_export(model, args.device) if runs_without_torch(model) else Network.load(model, args)


def to_input(images: np.ndarray, device: torch.device) -> torch.Tensor:
    """8-bit BGR (B, H, W, 3) as RGB (B, 3, H, W) from 0 to 1. Memory stays channels-last, which is the faster."""
    rgb = cv2.cvtColor(images.reshape(-1, *images.shape[2:]), cv2.COLOR_BGR2RGB).reshape(images.shape)
    return torch.from_numpy(rgb).to(device).permute(0, 3, 1, 2).float().div_(255)
