"""What the pretend device remembers."""

import threading
import traceback
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Record:
    syncs: Counter = field(default_factory=Counter)  # waits that leave the device idle, by what and where
    event_waits: int = 0  # for one result, while later work goes on
    launches: int = 0  # outside graphs
    captures: int = 0
    replays: int = 0
    first_layer_shapes: Counter = field(default_factory=Counter)  # of the images that eager code convolved
    convolving_threads: set = field(default_factory=set)
    layouts: set = field(default_factory=set)  # of the images: whether they were channels-last
    unrepeatable: set = field(default_factory=set)  # operations whose result depends on the order of threads


class _Thread(threading.local):
    graph = None  # the one that it is capturing
    stream = None
    is_placed = False  # the running call says where its results go
    makes_on_device = False  # for an operation without inputs


class Device:
    def __init__(self):
        self.record = Record()
        self.thread = _Thread()
        self.queue_lock = threading.RLock()
        self.in_flight = []  # copies to the host that have not arrived: (target, values)
        self.events = 0
        self.generator_is_capturing = False
        self.generator_is_for_inference = None  # as its first capture was
        self.allocator_is_capturing = False

    def wait(self, what):
        if graph := self.thread.graph:
            graph.is_spoiled = True
            raise RuntimeError(f"operation not permitted when stream is capturing: {what} at {place()}")
        self.record.syncs[f"{what} at {place()}"] += 1
        self.deliver(len(self.in_flight))

    def deliver(self, count):
        """The first so many copies arrive."""
        with self.queue_lock:
            for index in range(count):
                if copy := self.in_flight[index]:
                    target, values = copy
                    target[...] = values
                    self.in_flight[index] = None

    def empty_cache(self):
        if self.allocator_is_capturing:
            raise RuntimeError("captures_underway.empty() INTERNAL ASSERT FAILED")

    def end_allocating(self, device, pool):
        self.allocator_is_capturing = False


def place():
    """The innermost line of the product, or of Ultralytics."""
    for frame, line in traceback.walk_stack(None):
        parts = frame.f_code.co_filename.replace("\\", "/").split("/")
        if {"jcpb_yolo", "ultralytics"} & {*parts[-4:-1]} and "tests" not in parts[-4:]:
            return f"{'/'.join(parts[-2:])}:{line}"
    return "a test"
