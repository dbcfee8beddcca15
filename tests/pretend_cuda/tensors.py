"""Where tensors are, and what may be done with them there."""

import threading
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

GPU = torch.device("cuda", 0)
_ANSWERS = {"device": GPU, "is_cuda": True, "is_cpu": False}
_UNTOUCHED = {"__set__", "_parse_to", "device", "_has_compatible_shallow_copy_type"}
_FROM_HOST_DATA = {"tensor", "new_tensor", "as_tensor"}
# Their result, or its shape, is needed on the host.
_READING_BACK = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive"}
_READING_BACK |= {"equal", "allclose", "bincount", "nms", "repeat_interleave"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# From the documentation of torch.use_deterministic_algorithms.
_NEVER_REPEATABLE = {"grid_sampler_2d_backward", "_adaptive_avg_pool2d_backward", "reflection_pad2d_backward", "put_"}
_SUMMING_SCATTERS = {"index_add", "index_add_", "scatter_add", "scatter_add_"}


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            found += tensors_in(*(value.values() if isinstance(value, dict) else value))
    return found


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def is_on_device(tensor):
    return hasattr(storage_of(tensor), "is_on_device")


def _is_pinned(tensor):
    return hasattr(storage_of(tensor), "is_page_locked")


def _marked(values, mark):
    for tensor in tensors_in(values):
        setattr(storage_of(tensor), mark, True)
    return values


def _names_the_gpu(device):
    return isinstance(device, int) or str(device).startswith("cuda")


class Placement(TorchFunctionMode):
    """Sees Python's calls: it answers questions about devices, and turns `cuda` into `cpu` and a mark."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            question = getattr(function.__self__, "__name__", "")
            return _ANSWERS[question] if question in _ANSWERS and is_on_device(args[0]) else function(*args)
        if name in _UNTOUCHED:
            return function(*args, **kwargs)
        if name == "pin_memory":
            return _marked(args[0].clone(), "is_page_locked")
        if name == "is_pinned":
            return _is_pinned(args[0])
        if name in {"numpy", "__array__"} and is_on_device(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "tolist" and is_on_device(args[0]):
            self._device.wait("tolist")
        if name in {"to", "cuda", "cpu", "type_as"}:
            return self._moved(name, *args, **kwargs)
        if name == "as_tensor" and torch.is_tensor(args[0]):
            return self._moved("to", args[0], device=kwargs.get("device"), dtype=kwargs.get("dtype"))
        return self._made(function, name, args, kwargs)

    def _made(self, function, name, args, kwargs):
        wants_pinning, asked = kwargs.pop("pin_memory", False), kwargs.get("device")
        inputs = args[:1] if name == "__deepcopy__" else tensors_in(args, kwargs)
        on_device = any(map(is_on_device, inputs)) if asked is None else _names_the_gpu(asked)
        if on_device and asked is not None:
            kwargs["device"] = "cpu"
        if on_device and name in _FROM_HOST_DATA:
            self._device.wait("a copy from the host")
            return _marked(function(*args, **kwargs).clone(), "is_on_device")
        with self._placing(on_device, asked is not None or name == "__deepcopy__"):
            result = function(*args, **kwargs)
        if wants_pinning:
            _marked(result, "is_page_locked")
        return _marked(result, "is_on_device") if on_device and name == "__deepcopy__" else result

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        place, dtype, is_async, layout = name, None, False, None
        if args and torch.is_tensor(args[0]):
            place, dtype = GPU if is_on_device(args[0]) else "cpu", args[0].dtype
        elif name == "to":
            given = {key: value for key, value in kwargs.items() if value is not None}
            place, dtype, is_async, layout = torch._C._nn._parse_to(*args, **given)
        on_device = is_on_device(tensor) if place is None else _names_the_gpu(place)
        crosses = on_device != is_on_device(tensor)
        if crosses and not (on_device and is_async and _is_pinned(tensor)) and tensor.numel():
            self._device.wait("a copy between host and device")
        real_place = "meta" if str(place) == "meta" or tensor.is_meta else "cpu"
        with self._placing(on_device, True):
            layout = layout or torch.preserve_format
            return tensor.to(real_place, dtype or tensor.dtype, copy=copy or crosses, memory_format=layout)

    @contextmanager
    def _placing(self, on_device, is_placed):
        thread = self._device.thread
        before = thread.makes_on_device, thread.is_placed
        thread.makes_on_device, thread.is_placed = on_device, is_placed
        try:
            yield
        finally:
            thread.makes_on_device, thread.is_placed = before


@cache
def _is_made_of_others(operation):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(operation.name(), "CompositeImplicitAutograd") and not has_kernel(operation.name(), "CPU")


class Kernels(TorchDispatchMode):
    """Sees every kernel, those of the backward pass too."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, thread = kwargs or {}, self._device.thread
        if _is_made_of_others(operation):
            with self:
                return operation._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        inputs = tensors_in(args, kwargs)
        on_device = any(map(is_on_device, inputs)) if inputs and not thread.is_placed else thread.makes_on_device
        if not on_device:
            return operation(*args, **kwargs)
        name = operation._opname
        if name == "copy_" and _is_pinned(args[0]) and args[2:] == (True,):
            return self._start_download(*args[:2])
        if not thread.is_placed:
            self._check_inputs(operation, name, args, inputs)
        self._check_state(operation)
        if thread.graph:
            thread.graph.note_inputs(inputs)
        results = operation(*args, **kwargs)
        known = {id(storage_of(tensor)) for tensor in inputs}
        are_new = [id(storage_of(tensor)) not in known for tensor in tensors_in(results)]
        _marked([tensor for tensor, is_new in zip(tensors_in(results), are_new, strict=True) if is_new], "is_on_device")
        is_kernel = operation._schema.is_mutable or (any(are_new) and "empty" not in name)
        if is_kernel and thread.graph:
            thread.graph.note(operation, args, kwargs, results, are_new)
        if is_kernel:
            self._count(name, args)
        return results

    def _start_download(self, target, source):
        with self._device.queue_lock:
            self._device.in_flight.append((target.numpy(), source.detach().numpy().copy()))
            target.numpy()[...] = np.nan
        return target

    def _check_inputs(self, operation, name, args, inputs):
        on_host = [tensor for tensor in inputs if not is_on_device(tensor) and tensor.ndim and tensor.numel()]
        if name == "copy_" and not all(map(is_on_device, inputs)):
            if not (_is_pinned(args[1]) and args[2:] == (True,)):
                self._device.wait("a copy between host and device")
        elif on_host and name in _INDEXING and is_on_device(args[0]):
            self._device.wait("indices from the host")
        elif on_host:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
        has_mask = name in _INDEXING and any(index.dtype == torch.bool for index in tensors_in(args[1]))
        if has_mask or name in _READING_BACK:
            self._device.wait(name)
        elif name in _SUMMING_SCATTERS and torch.are_deterministic_algorithms_enabled():  # it checks its indices
            self._device.wait(f"deterministic {name}")

    def _check_state(self, operation):
        device = self._device
        if device.thread.stream and device.thread.stream.is_spoiled:
            raise RuntimeError("operation failed due to a previous error during capture")
        is_random = torch.Tag.nondeterministic_seeded in operation.tags
        if is_random and device.generator_is_capturing and not device.thread.graph:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly")

    def _count(self, name, args):
        record, is_eager = self._device.record, not self._device.thread.graph
        record.launches += is_eager
        if name == "convolution":
            record.convolving_threads.add(threading.current_thread())
        if name == "convolution" and args[0].shape[1] == 3:
            record.first_layer_shapes[tuple(args[0].shape)] += is_eager
            record.layouts.add(not args[0].is_contiguous() or not args[1].is_contiguous())
        is_unordered_sum = name in _SUMMING_SCATTERS and not torch.are_deterministic_algorithms_enabled()
        if name in _NEVER_REPEATABLE or (is_unordered_sum and _adds_floats_at_one_place(name, *args)):
            record.unrepeatable.add(name)


def _adds_floats_at_one_place(name, target, axis, index, values):
    """Whether three or more terms other than zero meet. With two, the order changes nothing."""
    if not values.is_floating_point():
        return False
    terms = getattr((target != 0).long(), name)(axis, index, (values != 0).long())
    return bool((terms > 2).any())
