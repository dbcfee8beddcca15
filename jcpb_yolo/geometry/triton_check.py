"""Whether the Triton kernels can be used."""

import os
from functools import cache
from importlib.util import find_spec

from jcpb_yolo.geometry.arrays import Array, namespace
from jcpb_yolo.runtime import LOGGER


def uses_triton(tensor: Array) -> bool:
    """Triton comes with torch's CUDA builds for Linux. JCPB_TRITON=0 turns it off."""
    return tensor.is_cuda and os.environ.get("JCPB_TRITON") != "0" and _works(namespace(tensor), tensor.device)


@cache
def _works(torch: Array, device: object) -> bool:
    """Its first launch needs a C compiler, Python's headers and a GPU that it knows. Only trying tells."""
    if not find_spec("triton"):
        return False
    try:
        from jcpb_yolo.geometry.iou_triton import pairwise_iou

        box = torch.ones(1, 5, device=device)
        if abs(float(pairwise_iou(box, box)) - 1) < 1e-3:
            return True
        problem = "its results are wrong"
    except Exception as error:  # a compiler's, a driver's or Triton's own
        problem = str(error).partition("\n")[0]
    LOGGER.warning(f"IoU and NMS on this GPU run without Triton, which is slower: {problem}")
    return False
