"""A model of any format behind the detector's interface."""

import json
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.utils.checks import check_imgsz
from ultralytics.utils.torch_utils import attempt_compile, select_device

from jcpb_yolo.config import InputProfile, Settings
from jcpb_yolo.engine.arguments import use_all_threads
from jcpb_yolo.errors import InputError
from jcpb_yolo.inference.detector import Detector
from jcpb_yolo.inference.selection import Selection
from jcpb_yolo.inference.views import ViewPlanner

PROFILE_KEY = "jcpb_profile"  # in an export's metadata
SETUP_KEYS = ("device", "dnn", "nms", "compile", "channels_last", "quantize")  # changing one needs a new Network


class Network:
    """Wraps a module as it is; `load` prepares one for inference first."""

    def __init__(self, module: Any, device: torch.device, profile: InputProfile) -> None:
        self.module, self.device, self.profile = module, device, profile
        self.names: dict[int, str] = module.names
        self.stride = int(torch.as_tensor(module.stride).max())
        self.gives_final_boxes = bool(module.end2end)
        is_static = getattr(module, "format", "pt") != "pt" and not module.dynamic
        self.fixed_size: list[int] | None = module.imgsz if is_static else None  # height, width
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

    def detector(self, args: Any, settings: Settings, every_class: bool = False) -> Detector:
        """A detector with the run's sizes and thresholds."""
        height, width = self.fixed_size or check_imgsz(args.imgsz, stride=self.stride, min_dim=2)
        planner = ViewPlanner(
            input_size=(width, height),
            stride=self.stride,
            any_size=not self.fixed_size,
            rect=args.rect,
            profile=self.profile,
            tile=settings.tile,
            overlap=settings.overlap,
            scales=tuple(settings.scales),
            augment=args.augment,
        )
        classes = None if args.classes is None else np.atleast_1d(args.classes).tolist()
        if unknown := [index for index in classes or [] if index not in self.names]:
            raise InputError(f"classes={unknown[0]}: the model's classes are {self.names}")
        agnostic = args.agnostic_nms or args.single_cls
        if hasattr(model := getattr(self.module, "model", None), "set_head_attr") and self.gives_final_boxes:
            model.set_head_attr(max_det=args.max_det + 1, agnostic_nms=agnostic)  # one more, to see the cap reached
        selection = Selection(args.conf, args.iou, args.max_det, classes, agnostic, every_class)
        return Detector(self, planner, selection, batch=max(int(args.batch), 1))


def to_input(images: np.ndarray, device: torch.device) -> torch.Tensor:
    """8-bit BGR (B, H, W, 3) as RGB (B, 3, H, W) from 0 to 1. Memory stays channels-last, which is the faster."""
    return torch.from_numpy(images).to(device).flip(3).permute(0, 3, 1, 2).float().div_(255)
