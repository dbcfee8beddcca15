"""Treating NumPy arrays and tensors alike, without importing torch for those who only use NumPy."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # an np.ndarray or a torch.Tensor


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def namespace(value: Array) -> ModuleType:
    return sys.modules["torch"] if is_tensor(value) else np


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
