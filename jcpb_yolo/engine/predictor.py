"""Prediction and tracking, with the engine's results objects and callbacks."""

import threading
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from ultralytics.cfg import get_cfg
from ultralytics.models.yolo.obb import OBBPredictor

from jcpb_yolo.arguments import Arguments
from jcpb_yolo.engine.isolation import Isolated
from jcpb_yolo.engine.network import Network
from jcpb_yolo.engine.results import Results
from jcpb_yolo.inference.run import PredictRun, RunMemory


class Predictor(Isolated, OBBPredictor):
    """Replaces the engine's loop, which takes one input per image and stops at the first bad file."""

    def __init__(self, arguments: Arguments, model: Any, callbacks: Any = None) -> None:
        super().__init__(overrides=arguments.engine | {"show": False}, _callbacks=callbacks)
        self.model = Network.load(model, self.args)
        self.device, self.memory = self.model.device, RunMemory()
        self._callback_lock = threading.RLock()  # callbacks find their result on the predictor, which threads share

    def __call__(self, arguments: Arguments, source: Any, persist: bool = False) -> Iterator[Results]:
        self.args = get_cfg(overrides=arguments.engine)
        run = PredictRun(arguments, self.model, source, self.memory, persist)
        self.save_dir = run.save_dir or arguments.planned_save_dir()
        return self._results(run)

    def _results(self, run: PredictRun) -> Iterator[Results]:
        self.run_callbacks("on_predict_start")
        with closing(run.predictions()) as predictions:
            for prediction in predictions:
                result = Results.of(prediction, run.save_dir, self.device)
                yield from self._after_callbacks(result)
        self.run_callbacks("on_predict_end")

    def _after_callbacks(self, result: Results) -> list[Results]:
        with self._callback_lock:
            self.batch, self.results = ([result.path], [result.orig_img], [""]), [result]
            for event in ("on_predict_batch_start", "on_predict_postprocess_end", "on_predict_batch_end"):
                self.run_callbacks(event)
            return self.results
