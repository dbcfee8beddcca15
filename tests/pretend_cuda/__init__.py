"""A pretend CUDA device: the CPU's arithmetic under CUDA's rules. Inside `pretend_cuda()`, `device=0` works.

Tensors stay real CPU tensors, and a mark on their storage says that they are on the device. It refuses:

- an operation on tensors of both sides, and NumPy's view of a device tensor;
- in a capture, anything that makes the host wait, and freeing another graph;
- after a failed capture, random numbers and `empty_cache`, until torch's state has been mended.

A capture changes nothing, and a replay repeats its operations on the same memory with the same Python numbers. A copy
to pinned memory arrives only when someone waits for it. `Record` counts what costs time, and what can't be repeated.

It knows nothing of memory, of races between streams, or of a GPU's own arithmetic.
"""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
from torch.optim import Optimizer
from torch.utils._python_dispatch import _disable_current_modes

from tests.pretend_cuda.graphs import Capture, Event, Generator, Graph, Stream, current_stream, on_stream
from tests.pretend_cuda.state import Device, Record
from tests.pretend_cuda.tensors import Kernels, Placement, is_on_device

__all__ = ["Record", "pretend_cuda"]


class _Anywhere(nullcontext):
    def __init__(self, *_, **__):
        super().__init__()


def _cuda_module(device, capability):
    properties = SimpleNamespace(name="Pretend GPU", total_memory=8 << 30)
    return {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda _: None,
        "device": _Anywhere,
        "device_of": _Anywhere,
        "get_device_capability": lambda _=None: capability,
        "get_device_name": lambda _=None: properties.name,
        "get_device_properties": lambda _=None: properties,
        "memory_reserved": lambda _=None: 0,
        "manual_seed_all": lambda _: None,
        "default_generators": (Generator(device),),
        "synchronize": lambda _=None: device.wait("synchronize"),
        "empty_cache": device.empty_cache,
        "Stream": Stream,
        "current_stream": partial(current_stream, device),
        "stream": partial(on_stream, device),
        "Event": partial(Event, device),
        "CUDAGraph": partial(Graph, device),
        "graph": partial(Capture, device),
        "graph_pool_handle": lambda: (0, 1),
        "is_current_stream_capturing": lambda: device.thread.graph is not None,
    }


def _accelerator_module(device):
    """What the loader and the optimisers ask."""
    stream = SimpleNamespace(is_capturing=lambda: device.thread.graph is not None)
    return {
        "is_available": lambda: True,
        "current_accelerator": lambda check_available=False: torch.device("cuda"),
        "current_device_index": lambda: 0,
        "set_device_index": lambda _: None,
        "current_stream": lambda _=None: stream,
    }


@contextmanager
def pretend_cuda(capability=(8, 6)):
    """Yields the `Record`. Below a `capability` of 8.0, a GPU has no bfloat16."""
    from jcpb_yolo.backends import cuda
    from jcpb_yolo.nn.heads import dense

    device = Device()
    run_thread, start_autocast, is_autocast = threading.Thread.run, torch.autocast.__init__, torch.is_autocast_enabled

    export, group_tensors = torch.onnx.export, Optimizer._group_tensors_by_device_and_dtype

    def run_under_the_rules(thread):
        with Placement(device), Kernels(device):
            run_thread(thread)

    def export_unobserved(model, *args, **kwargs):
        assert not any(map(is_on_device, model.parameters())), "a tracer can't follow the pretend device"
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            return export(model, *args, **kwargs)

    def group_by_device(lists, with_indices=False):
        groups = group_tensors(lists, with_indices)
        return {(own[0][0][0].device, kind): own for (_, kind), own in groups.items()}

    def forget_the_device():
        cuda._device_thread(0).shutdown()
        for cached in (cuda._device_thread, dense._cell_table):
            cached.cache_clear()

    with ExitStack() as stack:
        stack.callback(forget_the_device)
        for rule in (
            mock.patch.multiple(torch.cuda, **_cuda_module(device, capability)),
            mock.patch.object(torch._C, "_cuda_endAllocateToPool", device.end_allocating, create=True),
            mock.patch.object(threading.Thread, "run", run_under_the_rules),
            mock.patch.object(
                torch.autocast, "__init__", lambda self, device_type, *a, **k: start_autocast(self, "cpu", *a, **k)
            ),
            mock.patch.object(torch, "is_autocast_enabled", lambda kind="cpu": is_autocast("cpu")),
            mock.patch.multiple(torch.accelerator, **_accelerator_module(device)),
            mock.patch.object(torch.onnx, "export", export_unobserved),
            mock.patch.object(Optimizer, "_group_tensors_by_device_and_dtype", staticmethod(group_by_device)),
            mock.patch.dict("os.environ", JCPB_TRITON="0"),
            Placement(device),
            Kernels(device),
        ):
            stack.enter_context(rule)
        yield device.record
