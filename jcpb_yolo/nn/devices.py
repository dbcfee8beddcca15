"""Choosing a torch device, and what differs between devices."""

import sys

import numpy as np
import torch
from torch import Tensor
from ultralytics.utils.torch_utils import select_device

from jcpb_yolo import processes
from jcpb_yolo.errors import InputError
from jcpb_yolo.runtime import CPU_THREADS
from jcpb_yolo.settings import DetectorSettings


def choose_device(settings: DetectorSettings) -> torch.device:
    device = select_device(processes.own_device(settings.device), verbose=False)
    torch.set_num_threads(CPU_THREADS)  # Ultralytics leaves a core idle for workers that a CPU run doesn't have
    return device


def choose_layout(settings: DetectorSettings, device: torch.device) -> torch.memory_format:
    """For weights and images alike: a convolution goes channels-last if either is.

    Ultralytics found it wrong on Apple GPUs, and up to three times as slow with CUDA on Windows.
    """
    if device.type == "mps" and settings.channels_last:
        raise InputError("channels_last=True gives wrong results on device=mps; leave it out")
    is_faster = device.type == "cpu" or (device.type == "cuda" and sys.platform != "win32")
    is_wanted = is_faster if settings.channels_last is None else settings.channels_last
    return torch.channels_last if is_wanted else torch.contiguous_format


def has_fast_bfloat16(device: torch.device) -> bool:
    """Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu" or not (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()):
        return False
    return torch.backends.mkldnn.is_available() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class Download:
    """A tensor on its way to the host. With CUDA, starting one doesn't wait for the device, and any thread may wait."""

    def __init__(self, tensor: Tensor) -> None:
        self._arrival: torch.cuda.Event | None = None
        if not tensor.is_cuda:
            self._copy = tensor.cpu()
            return
        self._copy = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        self._copy.copy_(tensor, non_blocking=True)
        self._arrival = torch.cuda.Event(blocking=True)  # a waiting thread sleeps, and leaves its core to the others
        self._arrival.record()

    @property
    def is_done(self) -> bool:
        return self._arrival is None or self._arrival.query()

    def wait(self) -> np.ndarray:
        if not self.is_done and self._arrival:
            self._arrival.synchronize()
        return self._copy.numpy()
