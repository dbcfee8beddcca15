"""A loaded network with its callbacks, and what its calls share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from jcpb_yolo.backends.base import Network
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.predict.run import PredictRun, RunMemory
from jcpb_yolo.settings import SourceSettings


class Pictured(Protocol):
    path: str
    orig_img: np.ndarray


Result = TypeVar("Result", bound=Pictured)
Callbacks = dict[str, list[Callable[[Any], object]]]
_SETUP_KEYS = ("device", "nms", "compile", "channels_last", "quantize", "max_det", "agnostic_nms", "cuda_graph")
_GPU_SETUP_KEYS = (*_SETUP_KEYS, "fixed_batch")


class Predictor(Generic[Result]):
    """Callbacks get this object, as in Ultralytics. They find each result in `results`, and may replace it there."""

    def __init__(
        self,
        model: Network,
        settings: SourceSettings,
        callbacks: Callbacks,
        wrap: Callable[[Prediction, Path | None], Result],
    ) -> None:
        self.model = model
        self.args = settings
        self.callbacks = callbacks
        self._wrap = wrap
        self.memory = RunMemory()
        self._callback_lock = threading.RLock()  # threads share this object

    def suits(self, settings: SourceSettings) -> bool:
        """Whether its network was loaded as `settings` would load it."""
        keys = _GPU_SETUP_KEYS if self.model.is_on_gpu else _SETUP_KEYS
        return all(getattr(self.args, key) == getattr(settings, key) for key in keys)

    def __call__(self, run: PredictRun[SourceSettings]) -> Iterator[Result]:
        self.args = run.options
        self.imgsz = list(run.detector.rule.input_size[::-1])  # height and width
        self.save_dir = run.save_dir or run.options.planned_save_dir()
        return self._results(run)

    def run_callbacks(self, event: str) -> None:
        for callback in self.callbacks.get(event, ()):
            callback(self)

    def _results(self, run: PredictRun[SourceSettings]) -> Iterator[Result]:
        self.run_callbacks("on_predict_start")
        with closing(run.predictions()) as predictions:
            for prediction in predictions:
                yield from self._after_callbacks(self._wrap(prediction, run.save_dir))
        self.run_callbacks("on_predict_end")

    def _after_callbacks(self, result: Result) -> list[Result]:
        with self._callback_lock:
            self.batch = ([result.path], [result.orig_img], [""])
            self.results = [result]
            for event in ("on_predict_batch_start", "on_predict_postprocess_end", "on_predict_batch_end"):
                self.run_callbacks(event)
            return self.results
