"""Exact IoU of oriented boxes."""

import numpy as np

from jcpb_yolo.geometry import iou_cpu
from jcpb_yolo.geometry.arrays import Array, as_box_rows, as_float64, is_tensor, namespace
from jcpb_yolo.geometry.jit import over_rows
from jcpb_yolo.geometry.triton_check import uses_triton


def rotated_iou(a: Array, b: Array, aligned: bool = False) -> Array:
    """Exact IoU of boxes `a` (N, 5) and `b` (M, 5): a matrix (N, M), or with `aligned` a vector (N,) of row pairs.

    Tensors stay on their device and carry gradients. The result is float64 if an input is, and otherwise float32.
    A box without area, or with a NaN, overlaps nothing.
    """
    a, b = as_box_rows(a, "a"), as_box_rows(b, "b")
    if aligned and len(a) != len(b):
        raise ValueError(f"aligned IoU needs as many boxes on each side; got {len(a)} and {len(b)}")
    if not (is_tensor(a) or is_tensor(b)):
        return _compiled_iou(a, b, aligned)

    tensor = a if is_tensor(a) else b
    torch = namespace(tensor)
    a, b = (torch.as_tensor(boxes, device=tensor.device) for boxes in (a, b))
    needs_gradient = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    if tensor.device.type == "cpu" and not needs_gradient:
        return torch.from_numpy(_compiled_iou(a, b, aligned))
    if uses_triton(tensor) and not (needs_gradient or aligned):
        from jcpb_yolo.geometry import iou_triton

        return iou_triton.pairwise_iou(a, b)

    from jcpb_yolo.geometry import iou_torch

    return iou_torch.aligned_iou(a, b) if aligned else iou_torch.pairwise_iou(a, b)


def _compiled_iou(a: Array, b: Array, aligned: bool) -> np.ndarray:
    dtype = np.float64 if any(boxes.dtype == namespace(boxes).float64 for boxes in (a, b)) else np.float32
    first = iou_cpu.box_table(as_float64(a))
    second = iou_cpu.box_table(as_float64(b))
    out = np.zeros(len(a) if aligned else (len(a), len(b)), dtype)
    fill = iou_cpu.aligned_iou if aligned else iou_cpu.pairwise_iou
    over_rows(lambda rows: fill(first, second, rows.start, rows.stop, out), len(a), out.size)
    return out
