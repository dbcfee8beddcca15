"""A PyTorch model, or an export that needs torch, behind the detector's interface."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from ultralytics.nn.modules import OBB
from ultralytics.nn.tasks import BaseModel

from jcpb_yolo.backends.base import CPU_STREAMS, Network, Streams
from jcpb_yolo.config import InputProfile
from jcpb_yolo.imagery.channels import swap_red_and_blue

# Gets the model's raw outputs for a batch, and which image each of their rows belongs to.
Watcher = Callable[[object, list[int]], None]
_OWN_PACKAGES = {"torch", "torchvision", "timm", "ultralytics", "jcpb_yolo"}


class TorchNetwork(Network):
    """Runs a module as it is, so it follows any change to the module's weights."""

    def __init__(
        self, module: nn.Module, device: torch.device, profile: InputProfile, layout: torch.memory_format
    ) -> None:
        described: BaseModel = module  # AutoBackend and the models share these attributes, but no type
        is_export = getattr(module, "format", "pt") != "pt"
        input_type = torch.float32 if is_export else next(module.parameters()).dtype
        self.module = module
        self.device = device
        self.profile = profile
        self.names = described.names
        self.stride = stride_of(module)
        self.gives_final_boxes = bool(described.end2end)
        self.is_on_gpu = device.type != "cpu"
        self.input_size = described.imgsz if is_export else None
        self.any_size = not is_export or bool(described.dynamic)
        self.export_args = {}
        self.runtime = f"torch on {device}"
        self._forward = partial(_forward, module, layout, input_type)
        # The stock head keeps its anchors between calls.
        is_stateless = has_only_known_blocks(module) and not any(isinstance(block, OBB) for block in module.modules())
        is_compiled = hasattr(module, "_orig_mod")
        self._is_reentrant = is_stateless and not (is_export or is_compiled or self.is_on_gpu)
        self._lock: AbstractContextManager[object] = nullcontext() if self._is_reentrant else threading.Lock()

    @contextmanager
    def streams(self) -> Iterator[Streams]:
        if not self._is_reentrant:
            yield Streams(0)
            return
        threads = torch.get_num_threads()
        count = min(CPU_STREAMS, threads)
        try:
            yield Streams(count, partial(_limit_threads, threads // count))
        finally:
            torch.set_num_threads(threads)

    @torch.no_grad()
    def __call__(self, images: np.ndarray, watch: Watcher | None = None) -> Sequence[np.ndarray]:
        with self._lock:
            output, raw = self._forward(torch.from_numpy(images).to(self.device))
            if watch:
                watch(raw, list(range(len(images))))
            return list(output.cpu().numpy())


def stride_of(module: BaseModel) -> int:
    """What the sides of its inputs are multiples of."""
    return max(int(torch.as_tensor(module.stride).max()), 32)


def has_only_known_blocks(module: nn.Module) -> bool:
    """A user's own block or hook may keep state, or branch on its input."""
    return all(
        type(block).__module__.partition(".")[0] in _OWN_PACKAGES
        and not (block._forward_hooks or block._forward_pre_hooks)
        for block in module.modules()
    )


def _forward(
    module: nn.Module, layout: torch.memory_format, kind: torch.dtype, pixels: Tensor
) -> tuple[Tensor, object]:
    """For 8-bit BGR (B, H, W, C): the decoded output, and all that the module gave."""
    raw = module(_in_rgb(pixels).permute(0, 3, 1, 2).to(torch.float32, memory_format=layout).div_(255).to(kind))
    return (raw if isinstance(raw, Tensor) else raw[0]).float(), raw


def _in_rgb(pixels: Tensor) -> Tensor:
    if pixels.is_cpu:  # torch flips a last axis slowly
        return torch.from_numpy(swap_red_and_blue(pixels.flatten(0, 1).numpy())).view_as(pixels)
    return torch.cat([pixels[..., :3].flip(-1), pixels[..., 3:]], -1) if pixels.shape[3] > 3 else pixels.flip(-1)


def _limit_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call into torch would undo the setting
    torch.set_num_threads(count)
