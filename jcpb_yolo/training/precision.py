"""Which mixed precision a device trains in."""

import re

import torch

from jcpb_yolo import processes
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import Settings

# Cards whose half precision gives NaN in training, as listed by Ultralytics.
_BROKEN_HALF = re.compile(r"16[356]0|\bT(400|550|600|1000|1200|2000)\b|K40m", re.IGNORECASE)


def choose_precision(settings: Settings, device: torch.device, coarsest_stride: float) -> torch.dtype:
    """For `amp=True`, bfloat16 where the device has it: it needs no loss scaling, which reads back every step."""
    if settings.amp in {False, "fp32"} or device.type == "mps":
        return torch.float32
    if device.type == "cpu":
        # In bfloat16, oneDNN leaves garbage in the gradient of a kernel's taps that see only padding.
        has_one_cell = settings.side * (1 - settings.multi_scale) <= coarsest_stride
        is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()  # emulated, it is slow
        return torch.bfloat16 if settings.amp != "fp16" and is_native and not has_one_cell else torch.float32
    if settings.amp == "bf16":
        return torch.bfloat16
    is_cuda = device.type == "cuda"
    if settings.amp is True and all(processes.gathered(is_cuda and torch.cuda.get_device_capability(device) >= (8, 0))):
        return torch.bfloat16
    name = torch.cuda.get_device_name(device) if is_cuda else ""
    if any(processes.gathered(bool(_BROKEN_HALF.search(name)))):
        LOGGER.warning(f"AMP is off: half precision is unreliable on the {name}.")
        return torch.float32
    return torch.float16
