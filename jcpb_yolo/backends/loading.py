"""From a model and a run's settings to the network that runs it fastest."""

import json
from copy import deepcopy

import torch
from torch import nn
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.utils.torch_utils import attempt_compile

from jcpb_yolo import processes
from jcpb_yolo.backends import open_export, runs_without_torch
from jcpb_yolo.backends.base import Network, stock_profile
from jcpb_yolo.backends.conversion import converted
from jcpb_yolo.backends.converted import suits_onnxruntime
from jcpb_yolo.backends.cuda import CudaNetwork
from jcpb_yolo.backends.torch import TorchNetwork
from jcpb_yolo.config import PROFILE_KEY, InputProfile
from jcpb_yolo.errors import InputError
from jcpb_yolo.nn.devices import choose_device, choose_layout
from jcpb_yolo.settings import DetectorSettings


def load_network(model: nn.Module | str, settings: DetectorSettings) -> Network:
    """`model` is a module, which is left as it is, or the path of an export."""
    if len(processes.device_list(own := processes.own_device(settings.device))) > 1:
        raise InputError(f"device={own}: val and predict use several devices under torchrun")
    if isinstance(model, str):
        return open_export(model, settings.device) if runs_without_torch(model) else load_on_torch(model, settings)
    if suits_onnxruntime(settings) and choose_device(settings).type == "cpu" and (network := converted(model)):
        return network
    return load_on_torch(model, settings)


def load_on_torch(model: nn.Module | str, settings: DetectorSettings) -> TorchNetwork:
    """A fused copy."""
    backend = _open_backend(model, settings)
    stored = backend.metadata.get(PROFILE_KEY)
    usual = getattr(model, "profile", None) or stock_profile(backend.metadata)
    profile = InputProfile.from_stored(json.loads(stored)) if stored else usual
    if backend.format != "pt":
        return wrap(backend, backend.device, profile, settings)
    module = backend.model.to(memory_format=choose_layout(settings, backend.device))
    return wrap(attempt_compile(module, backend.device, mode=settings.compile), backend.device, profile, settings)


def wrap(module: nn.Module, device: torch.device, profile: InputProfile, settings: DetectorSettings) -> TorchNetwork:
    """`module` itself, which is on `device` already."""
    is_export = getattr(module, "format", "pt") != "pt"
    layout = torch.contiguous_format if is_export else choose_layout(settings, device)
    if device.type != "cuda":
        return TorchNetwork(module, device, profile, layout)
    has_fixed_shapes = all(getattr(block, "has_fixed_cells", True) for block in module.modules())
    replays = settings.cuda_graph and has_fixed_shapes and not (is_export or settings.compile)
    batch = getattr(module, "batch", None) if is_export else settings.fixed_batch
    return CudaNetwork(module, device, profile, layout, batch, replays)


def _open_backend(model: nn.Module | str, settings: DetectorSettings) -> AutoBackend:
    device = choose_device(settings)
    try:
        backend = AutoBackend(
            deepcopy(model),
            device,
            fp16=settings.quantize == 16,
            verbose=False,
            channels_last=False,
            end2end=settings.nms is False,
        ).eval()
    except TypeError as error:
        raise InputError(f"{model} is damaged or not a supported model file") from error
    if isinstance(model, str) and backend.metadata.get("task") != "obb":
        raise InputError(f"{model} is not an oriented-box export of this package or of Ultralytics")
    if backend.format == "pt" and backend.end2end:  # one more than max_det, so that reaching it shows
        backend.model.set_head_attr(max_det=settings.max_det + 1, agnostic_nms=settings.agnostic_nms)
    return backend
