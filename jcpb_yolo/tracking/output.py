"""A video's tracks and counts."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from jcpb_yolo.files import csv_rows, write_file
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import TrackSettings
from jcpb_yolo.tracking.prediction import CountedPrediction
from jcpb_yolo.tracking.report import Report
from jcpb_yolo.tracking.tables import Passer, Tables, Units, track_header, track_row
from jcpb_yolo.tracking.trajectory_table import TrajectoryTable

if TYPE_CHECKING:
    from jcpb_yolo.tracking.paths_layer import PathsLayer


class Traffic(Output[TrackSettings]):
    """Each video has its own files: in the run's folder if it was named by itself, or else in one of its name."""

    has_fixed_names = True

    def start(self) -> None:
        self.layer: PathsLayer | None = None  # the run gives it one, and saves it
        self._first: CountedPrediction | None = None

    def write(self, prediction: Prediction) -> None:
        if not isinstance(prediction, CountedPrediction):
            return
        if self._first is None:
            self._start_video(prediction)
        if prediction.frame and prediction.frame.number <= self.options.drawn_on:
            self._report.set_ground(prediction.image, prediction.scene.size, prediction.counter.pose)
        self._write_ended()

    def end_source(self) -> None:
        super().close()

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self.layer:
                self.layer.close()

    def _start_video(self, prediction: CountedPrediction) -> None:
        self._first = prediction
        counter = prediction.counter
        own = Path() if prediction.source.is_alone else Path(prediction.source.output)
        self._video_folder = self.folder / own
        self._open.enter_context(closing(counter))
        self._units = Units.of(counter.ground.is_metric)
        self._passers: list[Passer] = []
        self._report = Report(prediction.source.name, counter)
        self._tracks = self.growing_file(str(own / "tracks.csv"), csv_rows([track_header(self._units)]))
        name = "trajectories.csv" if self.options.trajectories is True else self.options.trajectories
        self._table = None
        if name:
            self._table = TrajectoryTable(self._video_folder / name, counter.marks, counter.ground, self._open)
        self._open.callback(self._end_video, prediction)

    def _write_ended(self) -> None:
        assert self._first
        for trajectory in self._first.counter.take_ended():
            name = self.names[trajectory.category]
            row = track_row(trajectory, name, self._units)
            self._tracks.add(csv_rows([row]))
            self._report.add(trajectory)
            if trajectory.events:
                self._passers.append(Passer(trajectory.id, name, trajectory.events))
            if self._table:
                self._table.add(trajectory, name)
            if self.layer:
                self.layer.add_path(trajectory, row)

    def _end_video(self, first: CountedPrediction) -> None:
        counter = first.counter
        counter.end(first.tracker.tracks)
        self._write_ended()
        self._first = None
        tables = Tables(counter.marks, self._passers, counter.coverage, self.options.interval, self._units).by_file()
        for name, rows in tables.items():
            write_file(self._video_folder / name, csv_rows(rows))
        whole = Tables(counter.marks, self._passers, counter.coverage, None, self._units)
        self._report.write(self._video_folder / "report.html", whole.by_file())
