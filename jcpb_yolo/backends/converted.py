"""A PyTorch model on onnxruntime, which runs it on a CPU in two thirds of the time. Converting takes about a second."""

import io
import threading
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from jcpb_yolo.backends.base import to_float_input
from jcpb_yolo.runtime import LOGGER

_TOLERANCE = 1e-4  # of the output's norm
_EXPORTING = threading.Lock()  # torch's exporter keeps global state


class Converted:
    def __init__(self, model: Any, stride: int) -> None:
        from jcpb_yolo.backends.onnx import Sessions

        self._sessions = Sessions(_exported(model, 2 * stride))
        self.streams = self._sessions.cpu_streams

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From 8-bit images to the raw output."""
        return self._sessions.run({"images": to_float_input(images)})


def on_onnxruntime(model: Any, stride: int, reference: Callable[[np.ndarray], np.ndarray]) -> Converted | None:
    """None if its output differs from `reference`'s, at another size than it was traced at."""
    images = np.random.default_rng(0).integers(
        0, 255, (2, 3 * stride, 4 * stride, model.yaml.get("channels", 3)), np.uint8
    )
    try:
        converted, expected = Converted(model, stride), reference(images)
        if np.linalg.norm(converted(images) - expected) <= _TOLERANCE * np.linalg.norm(expected):
            return converted
    except Exception as error:  # neither library's errors share a base class, and torch still serves
        LOGGER.debug(f"The model stays on torch: {error}")
    return None


def _exported(model: Any, side: int) -> bytes:
    copy, file = deepcopy(model).cpu().eval().fuse(verbose=False), io.BytesIO()
    head = copy.model[-1]
    copy.end2end, head.export, head.dynamic, head.format = False, True, True, "onnx"
    with _EXPORTING, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, about constants
        torch.onnx.export(
            copy,
            (torch.zeros(1, model.yaml.get("channels", 3), side, side),),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}},
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
