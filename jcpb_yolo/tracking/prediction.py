"""A frame's result, with the counts so far."""

from dataclasses import dataclass, fields

import numpy as np

from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.overlay import draw_counts


@dataclass(kw_only=True)
class CountedPrediction(Prediction):
    counter: TrafficCounter

    @classmethod
    def of(cls, prediction: Prediction, counter: TrafficCounter) -> "CountedPrediction":
        return cls(**{item.name: getattr(prediction, item.name) for item in fields(prediction)}, counter=counter)

    def draw_over(self, picture: np.ndarray) -> None:
        draw_counts(picture, self.counter)
