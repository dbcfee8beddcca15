"""Treating NumPy arrays and tensors alike, without importing torch for those who only use NumPy."""

import os
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

Array = Any  # an np.ndarray or a torch.Tensor


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def namespace(value: Array) -> Any:
    return sys.modules["torch"] if is_tensor(value) else np


def uses_triton(tensor: Array) -> bool:
    """Triton comes with torch's CUDA builds for Linux. JCPB_TRITON=0 turns it off."""
    return tensor.is_cuda and os.environ.get("JCPB_TRITON") != "0" and _has_triton()


@cache
def _has_triton() -> bool:
    """It compiles a launcher at first use."""
    return bool(find_spec("triton") and (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")))


def as_float64(value: Array) -> np.ndarray:
    return np.ascontiguousarray(value.detach().cpu().double() if is_tensor(value) else value, dtype=np.float64)


def as_box_rows(boxes: Array, name: str) -> Array:
    """`boxes` as (N, 5); one bare box or an empty list will do."""
    boxes = boxes if is_tensor(boxes) else np.asarray(boxes)
    if tuple(boxes.shape) in {(0,), (5,)}:
        return boxes.reshape(len(boxes) // 5, 5)
    if boxes.ndim != 2 or boxes.shape[1] != 5:
        raise ValueError(f"{name} must have shape (N, 5): cx, cy, w, h, angle; got {tuple(boxes.shape)}")
    return boxes
