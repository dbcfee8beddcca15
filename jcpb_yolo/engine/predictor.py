"""Prediction and tracking, with the engine's results objects and callbacks."""

from collections.abc import Iterator
from typing import Any

from ultralytics.cfg import get_cfg
from ultralytics.models.yolo.obb import OBBPredictor

from jcpb_yolo.arguments import Arguments
from jcpb_yolo.engine.isolation import Isolated
from jcpb_yolo.engine.network import Network
from jcpb_yolo.engine.results import Results
from jcpb_yolo.inference.callbacks import CallsBack
from jcpb_yolo.inference.run import PredictRun, RunMemory


class Predictor(Isolated, CallsBack, OBBPredictor):
    """Replaces the engine's loop, which takes one input per image and stops at the first bad file."""

    def __init__(self, arguments: Arguments, model: Any, callbacks: Any = None) -> None:
        OBBPredictor.__init__(self, overrides=arguments.engine | {"show": False}, _callbacks=callbacks)
        CallsBack.__init__(self, self.callbacks)
        self.model = Network.load(model, self.args)
        self.device, self.memory = self.model.device, RunMemory()

    def __call__(self, arguments: Arguments, source: Any, persist: bool = False) -> Iterator[Results]:
        self.args = get_cfg(overrides=arguments.engine)
        run = PredictRun(arguments, self.model, source, self.memory, persist)
        self.save_dir = run.save_dir or arguments.planned_save_dir()
        return self.stream(run, lambda prediction: Results.of(prediction, run.save_dir, self.device))
