"""Converting a PyTorch model for onnxruntime, and checking the result against the model."""

import io
import threading
import warnings
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import asdict

import numpy as np
import torch
from ultralytics.nn.tasks import BaseModel

from jcpb_yolo.backends.base import to_float_input
from jcpb_yolo.backends.converted import ConvertedNetwork, Entry
from jcpb_yolo.backends.torch import has_only_known_blocks, stride_of
from jcpb_yolo.files import Document
from jcpb_yolo.runtime import LOGGER

_TOLERANCE = 1e-3  # of a value, plus as much of its row's mean size
_SHARE_OF_CELLS = 0.95  # at a tie, rounding gives the second look another box
_EXPORTING = threading.Lock()  # torch's exporter keeps global state


def converted(model: BaseModel) -> ConvertedNetwork | None:
    """From the cache, or made now. None for a model that has to stay on torch."""
    if not has_only_known_blocks(model):
        return None
    copy = _exportable(model)
    description = _describe(model)
    entry = Entry(*_all_that_counts(copy))
    try:
        if (kept := entry.read()) and _agrees(network := ConvertedNetwork(kept[0], description), copy):
            return network
        if _agrees(network := ConvertedNetwork(_exported(copy, 2 * description["stride"]), description), copy):
            entry.write(network.content, description)
            return network
        LOGGER.debug("The model stays on torch: onnxruntime gives other numbers")
    except Exception as error:  # neither library's errors share a base class, and torch still serves
        LOGGER.debug(f"The model stays on torch: {error}")
    return None


def _all_that_counts(model: BaseModel) -> Iterator[bytes]:
    """The model as it is in memory, where a script may have changed it."""
    yield repr(model.yaml).encode()
    for block in model.model.modules():
        plain = {
            key: value for key, value in vars(block).items() if isinstance(value, int | float | str | list | tuple)
        }
        yield f"{type(block)} {plain}".encode()
    for tensor in model.state_dict().values():
        yield tensor.numpy().tobytes()


def _describe(model: BaseModel) -> Document:
    return {"names": list(model.names.values()), "stride": stride_of(model), "profile": asdict(model.profile)}


def _exportable(model: BaseModel) -> BaseModel:
    copy = deepcopy(model).cpu().float().eval().requires_grad_(False)
    copy.end2end = False
    head = copy.model[-1]
    head.export = head.dynamic = True
    head.format = "onnx"
    return copy


def _agrees(network: ConvertedNetwork, model: BaseModel) -> bool:
    """At another size than it was traced at."""
    shape = 2, 3 * network.stride, 4 * network.stride, model.yaml.get("channels", 3)
    images = to_float_input(np.random.default_rng(0).integers(0, 255, shape, np.uint8))
    expected = model(torch.from_numpy(images)).numpy()
    found = network.sessions.narrow.run(None, {"images": images})[0]
    if not getattr(model.model[-1], "has_fixed_cells", True):  # proposals with tied scores may swap
        expected, found = np.sort(expected), np.sort(found)
    allowed = _TOLERANCE * (np.abs(expected) + np.abs(expected).mean(2, keepdims=True)) + 1e-6
    return bool((np.abs(found - expected) <= allowed).mean((0, 2)).min() >= _SHARE_OF_CELLS)


def _exported(model: BaseModel, side: int) -> bytes:
    file = io.BytesIO()
    with _EXPORTING, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, about constants
        torch.onnx.export(
            model.fuse(verbose=False),
            (torch.zeros(1, model.yaml.get("channels", 3), side, side),),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}},
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
