"""Which mixed precision a device trains in."""

import re

import torch

from jcpb_yolo import processes
from jcpb_yolo.nn.devices import has_fast_bfloat16
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import TrainSettings

# Cards whose half precision gives NaN in training, as listed by Ultralytics.
_BROKEN_HALF = re.compile(r"16[356]0|\bT(400|550|600|1000|1200|2000)\b|K40m", re.IGNORECASE)


def choose_precision(settings: TrainSettings, device: torch.device, coarsest_stride: float) -> torch.dtype:
    """For `amp=True`, bfloat16 where the device has it: it needs no loss scaling."""
    if settings.amp in {False, "fp32"} or device.type == "mps":
        return torch.float32
    if device.type == "cpu":
        # In bfloat16, oneDNN leaves garbage in the gradient of a kernel's taps that see only padding.
        has_one_cell = settings.side * (1 - settings.multi_scale) <= coarsest_stride
        is_bfloat16 = settings.amp != "fp16" and has_fast_bfloat16(device) and not has_one_cell
        return torch.bfloat16 if is_bfloat16 else torch.float32
    if settings.amp == "bf16":
        return torch.bfloat16
    if settings.amp is True and all(processes.gathered(has_fast_bfloat16(device))):
        return torch.bfloat16
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    if any(processes.gathered(bool(_BROKEN_HALF.search(name)))):
        LOGGER.warning(f"AMP is off: half precision is unreliable on the {name}.")
        return torch.float32
    return torch.float16
