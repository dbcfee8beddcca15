"""A video's tracks and counts."""

from jcpb_yolo.files import csv_rows, write_file
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import TrackSettings
from jcpb_yolo.tracking import tables
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.prediction import CountedPrediction


class Traffic(Output[TrackSettings]):
    """Each video has its own files: in the run's folder if it was named by itself, or else in one of its name."""

    has_fixed_names = True

    def start(self) -> None:
        self._counter: TrafficCounter | None = None

    def write(self, prediction: Prediction) -> None:
        if isinstance(prediction, CountedPrediction) and prediction.counter is not self._counter:
            self._start_counter(
                prediction.counter, "." if prediction.source.is_alone else str(prediction.source.output)
            )
        self._write_ended()

    def end_source(self) -> None:
        self.close()

    def _start_counter(self, counter: TrafficCounter, folder: str) -> None:
        self._counter = counter
        self._folder = folder
        self._totals = tables.Totals(counter.marks)
        header = csv_rows([tables.track_header(counter.ground.is_metric)])
        self._tracks = self.growing_file(f"{folder}/tracks.csv", header)
        if counter.marks:
            self._events = self.growing_file(f"{folder}/events.csv", csv_rows([tables.EVENT_HEADER]))
        self._open.callback(self._end_counter, counter)

    def _write_ended(self) -> None:
        for track, trajectory in self._counter.take_ended() if self._counter else ():
            assert self._counter
            name = self.names[trajectory.category]
            self._totals.add(name, trajectory)
            self._tracks.add(csv_rows([tables.track_row(track, name, trajectory, self._counter.ground.is_metric)]))
            if trajectory.events:
                self._events.add(csv_rows(tables.event_rows(track, name, trajectory)))

    def _end_counter(self, counter: TrafficCounter) -> None:
        counter.end(list(counter.trajectories))
        self._write_ended()
        self._counter = None
        for name, rows in self._totals.tables().items():
            write_file(self.folder / self._folder / name, csv_rows(rows))
