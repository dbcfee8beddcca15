"""The pretend device's streams, events, generator and graphs."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tests.pretend_cuda.tensors import storage_of, tensors_in

_EVENTS_BEHIND = 2  # how far the device lags


class Stream:
    def __init__(self, device=None):
        self.is_spoiled = False

    def wait_stream(self, other):
        pass


_DEFAULT_STREAM = Stream()


def current_stream(device, index=None):
    return device.thread.stream or _DEFAULT_STREAM


@contextmanager
def on_stream(device, stream):
    before, device.thread.stream = device.thread.stream, stream
    try:
        yield
    finally:
        device.thread.stream = before


class Event:
    def __init__(self, device, **_):
        self._device = device

    def record(self):
        self._device.events += 1
        self._number, self._copies = self._device.events, len(self._device.in_flight)

    def query(self):
        is_done = self._device.events >= self._number + _EVENTS_BEHIND
        if is_done:
            self._device.deliver(self._copies)
        return is_done

    def synchronize(self):
        self._device.record.event_waits += 1
        self._device.deliver(self._copies)


class Generator:
    """It draws from the CPU's."""

    get_state = staticmethod(torch.default_generator.get_state)
    set_state = staticmethod(torch.default_generator.set_state)

    def __init__(self, device):
        self._device = device

    def clone_state(self):
        return self

    def graphsafe_set_state(self, state):
        self._device.generator_is_capturing, self._device.generator_is_for_inference = False, None


class Graph:
    def __init__(self, device):
        self._device = device
        self.is_spoiled = False
        self._operations = []
        self._made = {}  # storages, by their id
        self._outside = {}  # those from before the capture, with their contents then

    def __del__(self):
        if self._operations and (other := self._device.thread.graph):
            other.is_spoiled = True

    def note_inputs(self, tensors):
        for storage in map(storage_of, tensors):
            if id(storage) not in self._made and id(storage) not in self._outside:
                self._outside[id(storage)] = storage, storage.clone()

    def note(self, operation, args, kwargs, results, are_new):
        self._operations.append((operation, args, kwargs, tensors_in(results), are_new))
        for result, is_new in zip(tensors_in(results), are_new, strict=True):
            if is_new:
                self._made[id(storage_of(result))] = storage_of(result)

    def undo(self):
        """A capture runs nothing: it leaves its inputs as they were, and rubbish in its results."""
        with _unobserved():
            for storage, content in self._outside.values():
                storage.copy_(content)
            for storage in self._made.values():
                storage.fill_(255)
        self._outside.clear()

    def replay(self):
        self._device.record.replays += 1
        with _unobserved():
            for operation, args, kwargs, results, are_new in self._operations:
                for old, new, is_new in zip(results, tensors_in(operation(*args, **kwargs)), are_new, strict=True):
                    if is_new:
                        old.copy_(new)


class Capture:
    """As `torch.cuda.graph`, which leaves its stream, the generator and the allocator as they are if it fails."""

    def __init__(self, device, graph, pool=None, stream=None, capture_error_mode="global"):
        self._device, self._graph, self._stream = device, graph, stream or Stream()

    def __enter__(self):
        device = self._device
        device.wait("starting a capture")
        device.empty_cache()
        if device.generator_is_for_inference is None:
            device.generator_is_for_inference = torch.is_inference_mode_enabled()
        if device.generator_is_for_inference and not torch.is_inference_mode_enabled():
            raise RuntimeError("Inplace update to inference tensor outside InferenceMode is not allowed")
        device.record.captures += 1
        device.generator_is_capturing = device.allocator_is_capturing = True
        self._stream_before, device.thread.stream = device.thread.stream, self._stream
        device.thread.graph = self._graph

    def __exit__(self, *_):
        device = self._device
        device.thread.graph = None
        self._graph.undo()
        if self._graph.is_spoiled:
            self._stream.is_spoiled = True
            raise RuntimeError("operation failed due to a previous error during capture")
        device.generator_is_capturing = device.allocator_is_capturing = False
        device.thread.stream = self._stream_before


@contextmanager
def _unobserved():
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch.no_grad(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        yield
