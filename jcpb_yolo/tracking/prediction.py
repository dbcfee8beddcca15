"""A frame's result, with the counts so far."""

from dataclasses import dataclass, fields

import numpy as np

from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.overlay import draw_counts
from jcpb_yolo.tracking.tables import Units
from jcpb_yolo.tracking.tracker import Step, Tracker

_FEWEST_SIGHTINGS = 3  # for a speed to be shown


@dataclass(kw_only=True)
class CountedPrediction(Prediction):
    counter: TrafficCounter
    tracker: Tracker
    step: Step

    @classmethod
    def of(cls, prediction: Prediction, counter: TrafficCounter, tracker: Tracker, step: Step) -> "CountedPrediction":
        usual = {item.name: getattr(prediction, item.name) for item in fields(prediction)}
        return cls(**usual, counter=counter, tracker=tracker, step=step)

    @property
    def remarks(self) -> list[str]:
        """Speeds, if they are in metres."""
        if not self.counter.ground.is_metric or self.counter.is_lost:
            return []
        tracks = self.step.tracks
        units = Units.of(True)
        is_shown = tracks.ids > 0
        is_known = tracks.is_sure & (tracks.sightings >= _FEWEST_SIGHTINGS) & self.step.seen.is_whole
        pairs = zip(self.counter.speeds(self.step)[is_shown] * units.speed_factor, is_known[is_shown], strict=True)
        return [f"{speed:.0f} {units.speed_text}" if known else "" for speed, known in pairs]

    def draw_over(self, picture: np.ndarray) -> None:
        draw_counts(picture, self.counter)
