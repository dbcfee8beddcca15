"""Ultralytics' predict callbacks, for every kind of model."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from jcpb_yolo.inference.prediction import Prediction
from jcpb_yolo.inference.run import PredictRun

Result = TypeVar("Result")
Callbacks = dict[str, list[Callable[[Any], None]]]


class CallsBack:
    """The object that a callback gets. It finds each result in `results`, and may replace it there."""

    args: Any
    save_dir: Path

    def __init__(self, callbacks: Callbacks) -> None:
        self.callbacks = callbacks
        self._callback_lock = threading.RLock()  # threads share this object

    def stream(self, run: PredictRun, wrap: Callable[[Prediction], Result]) -> Iterator[Result]:
        self.run_callbacks("on_predict_start")
        with closing(run.predictions()) as predictions:
            for prediction in predictions:
                yield from self._after_callbacks(wrap(prediction))
        self.run_callbacks("on_predict_end")

    def run_callbacks(self, event: str) -> None:
        for callback in self.callbacks.get(event, ()):
            callback(self)

    def _after_callbacks(self, result: Any) -> list[Any]:
        with self._callback_lock:
            self.batch, self.results = ([result.path], [result.orig_img], [""]), [result]
            for event in ("on_predict_batch_start", "on_predict_postprocess_end", "on_predict_batch_end"):
                self.run_callbacks(event)
            return self.results
