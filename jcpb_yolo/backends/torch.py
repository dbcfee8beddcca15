"""A PyTorch model, or an export that needs torch, behind the detector's interface."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.nn.modules import OBB
from ultralytics.utils.torch_utils import attempt_compile, select_device

from jcpb_yolo import processes
from jcpb_yolo.backends import open_export, runs_without_torch
from jcpb_yolo.backends.base import CPU_STREAMS, Network, Streams, stock_profile
from jcpb_yolo.backends.converted import Converted, on_onnxruntime
from jcpb_yolo.backends.graphed import GraphedNetwork
from jcpb_yolo.config import PROFILE_KEY, InputProfile
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.channels import swap_red_and_blue
from jcpb_yolo.nn.cpu_fusion import pack_convolutions
from jcpb_yolo.nn.heads.jcpb import JCPB
from jcpb_yolo.runtime import CPU_THREADS
from jcpb_yolo.settings import Settings

_INPUTS_WORTH_CONVERTING = 128
_STATELESS_PACKAGES = {"torch", "ultralytics", "jcpb_yolo"}  # whose blocks several threads may run at once


class TorchNetwork(Network):
    """Wraps a module as it is, for one thread; `load` prepares one for speed."""

    def __init__(self, module: nn.Module, device: torch.device, profile: InputProfile) -> None:
        described: Any = module  # AutoBackend and the models share these attributes, but no type
        self.module, self.device, self.profile = module, device, profile
        self.names, self.stride = described.names, int(torch.as_tensor(described.stride).max())
        self.gives_final_boxes, self.is_on_gpu = bool(described.end2end), device.type != "cpu"
        is_export = getattr(module, "format", "pt") != "pt"
        self.input_size = described.imgsz if is_export else None
        self.any_size = not is_export or bool(described.dynamic)
        self.export_args = {}
        # If set, it holds the head's last raw outputs for each shape of batch, for val's losses.
        self.raw_outputs: dict[tuple[int, ...], object] | None = None
        self._run: Callable[[Tensor], Tensor] = self._forward
        self._lock: AbstractContextManager[object] = threading.Lock()
        self._stream_count, self._inputs = 0, 0
        self._convertible: nn.Module | str | None = None
        self._converted: Converted | None = None

    @classmethod
    def load(cls, model: nn.Module | str, settings: Settings) -> "TorchNetwork":
        """From a module, which is copied and fused, or the path of an export."""
        backend = _open_backend(model, settings)
        stored = backend.metadata.get(PROFILE_KEY)
        usual = getattr(model, "profile", None) or stock_profile(backend.metadata)
        profile = InputProfile.from_stored(json.loads(stored)) if stored else usual
        network = cls(backend, backend.device, profile)
        if settings.compile:
            network.module = attempt_compile(backend, device=backend.device, mode=settings.compile)
        elif backend.format == "pt" and backend.device.type == "cpu":
            network._prepare_for_cpu(backend.model)
            if isinstance(backend.model.model[-1], JCPB | OBB) and not (network.gives_final_boxes or backend.fp16):
                network._convertible = model
        elif backend.format == "pt" and backend.device.type == "cuda":
            network._stream_count = min(CPU_THREADS, 4)
            if settings.cuda_graph and isinstance(backend.model.model[-1], JCPB | OBB):
                network._run = GraphedNetwork(network._forward, backend.model)
        return network

    def _prepare_for_cpu(self, model: Any) -> None:
        pack_convolutions(model)
        if all(type(block).__module__.partition(".")[0] in _STATELESS_PACKAGES for block in model.modules()):
            head, lock = model.model[-1], self._lock
            if isinstance(head, OBB):  # its decoding keeps state
                head._inference = partial(_locked, lock, head._inference)
            self._lock, self._stream_count = nullcontext(), CPU_STREAMS

    def expect(self, inputs: int) -> None:
        self._inputs += inputs
        if self._inputs >= _INPUTS_WORTH_CONVERTING and (model := self._convertible) is not None:
            self._convertible = None
            self._converted = on_onnxruntime(model, self.stride, lambda images: np.array(self(images, 0.0)))

    @contextmanager
    def streams(self) -> Iterator[Streams]:
        if self._converted:
            yield self._converted.streams
            return
        if self.is_on_gpu or not self._stream_count:
            yield Streams(self._stream_count)
            return
        threads = torch.get_num_threads()
        count = min(self._stream_count, threads)
        try:
            yield Streams(count, partial(_limit_threads, threads // count))
        finally:
            torch.set_num_threads(threads)

    @torch.inference_mode()
    def __call__(self, images: np.ndarray, conf: float) -> Sequence[np.ndarray]:
        if self._converted:
            return list(self._converted(images))
        pixels = torch.from_numpy(images)
        if self.device.type == "cuda":
            pixels = pixels.pin_memory()
        with self._lock, torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
            output = self._run(pixels.to(self.device, non_blocking=pixels.is_pinned()))
            if self.gives_final_boxes or not self.is_on_gpu:
                return list(output.float().cpu().numpy())
            return candidates_over(output, conf, len(self.names))

    def _forward(self, pixels: Tensor) -> Tensor:
        outputs = self.module(_to_input(pixels))
        if self.raw_outputs is not None:
            self.raw_outputs[tuple(pixels.shape)] = outputs
        return outputs if isinstance(outputs, Tensor) else outputs[0]


def load_network(model: nn.Module | str, settings: Settings) -> Network:
    if isinstance(model, str) and runs_without_torch(model):
        return open_export(model, settings.device)
    return TorchNetwork.load(model, settings)


def candidates_over(output: Tensor, conf: float, classes: int) -> list[np.ndarray]:
    """Of each image's (4 + classes + 1, cells), the cells that score over `conf`. Only those leave the device."""
    image, cell = (output[:, 4 : 4 + classes].amax(1).float() > conf).nonzero(as_tuple=True)
    rows = torch.column_stack([output[image, :, cell].float(), image]).cpu().numpy()
    return [part[:, :-1].T for part in np.split(rows, np.searchsorted(rows[:, -1], range(1, len(output))))]


def choose_device(settings: Settings) -> torch.device:
    device = select_device(processes.own_device(settings.device), verbose=False)
    torch.set_num_threads(CPU_THREADS)  # Ultralytics leaves a core idle for workers that a CPU run doesn't have
    return device


def _open_backend(model: nn.Module | str, settings: Settings) -> AutoBackend:
    if len(processes.device_list(own := processes.own_device(settings.device))) > 1:
        raise InputError(f"device={own}: val and predict use several devices under torchrun")
    try:
        backend = AutoBackend(
            deepcopy(model),
            choose_device(settings),
            fp16=settings.quantize == 16,
            verbose=False,
            channels_last=settings.channels_last,
            end2end=settings.nms is False,
        ).eval()
    except TypeError as error:
        raise InputError(f"{model} is damaged or not a supported model file") from error
    if isinstance(model, str) and backend.metadata.get("task") != "obb":
        raise InputError(f"{model} is not an oriented-box export of this package or of Ultralytics")
    if backend.format == "pt" and backend.end2end:  # one more than max_det, so that reaching it shows
        backend.model.set_head_attr(max_det=settings.max_det + 1, agnostic_nms=settings.agnostic_nms)
    if backend.format == "openvino":  # by default it decodes in bfloat16 where it can, which moves boxes by pixels
        compile_model = backend.backend.compile_model
        config = compile_model.keywords["config"] | {"INFERENCE_PRECISION_HINT": "f32"}
        file = next(Path(str(model)).glob("*.xml"), model)
        backend.backend.ov_compiled_model = compile_model(str(file), config=config)
    return backend


def _to_input(pixels: Tensor) -> Tensor:
    """8-bit BGR (B, H, W, C) as RGB (B, C, H, W) from 0 to 1. Memory stays channels-last, which is the faster."""
    if pixels.device.type == "cpu":  # torch flips a last axis slowly
        rgb = torch.from_numpy(swap_red_and_blue(pixels.flatten(0, 1).numpy())).view_as(pixels)
    else:
        rgb = torch.cat([pixels[..., :3].flip(-1), pixels[..., 3:]], -1) if pixels.shape[3] > 3 else pixels.flip(-1)
    return rgb.permute(0, 3, 1, 2).float().div_(255)


def _limit_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call into torch would undo the setting
    torch.set_num_threads(count)


def _locked(lock: AbstractContextManager[object], function: Callable[..., Tensor], *arguments: object) -> Tensor:
    with lock:
        return function(*arguments)
