"""A model of any format behind the detector's interface."""

import json
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.utils.torch_utils import attempt_compile, select_device

from jcpb_yolo.config import PROFILE_KEY, InputProfile
from jcpb_yolo.engine.options import use_all_threads
from jcpb_yolo.errors import InputError

# Changing one of these needs a new Network.
SETUP_KEYS = ("device", "dnn", "nms", "compile", "channels_last", "quantize", "max_det", "agnostic_nms")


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
        self.last_output: Any = None

    @classmethod
    def load(cls, model: Any, args: Any) -> "Network":
        """From a module, which is copied and fused, or the path of an export."""
        device = select_device(args.device, verbose=False)
        use_all_threads()
        try:
            backend = AutoBackend(
                deepcopy(model),
                device,
                dnn=args.dnn,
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
        stored = backend.metadata.get(PROFILE_KEY)
        profile = InputProfile.from_stored(json.loads(stored)) if stored else getattr(model, "profile", InputProfile())
        network = cls(backend, backend.device, profile)
        network.module = attempt_compile(backend, device=device, mode=args.compile)
        return network

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        self.last_output = self.module(to_input(images, self.device))
        output = self.last_output if isinstance(self.last_output, torch.Tensor) else self.last_output[0]
        return output.float().cpu().numpy()


def to_input(images: np.ndarray, device: torch.device) -> torch.Tensor:
    """8-bit BGR (B, H, W, 3) as RGB (B, 3, H, W) from 0 to 1. Memory stays channels-last, which is the faster."""
    return torch.from_numpy(images).to(device).flip(3).permute(0, 3, 1, 2).float().div_(255)
