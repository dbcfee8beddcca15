"""A video's tracks and counts."""

from typing import TYPE_CHECKING

from jcpb_yolo.files import csv_rows, write_file
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import TrackSettings

if TYPE_CHECKING:
    from jcpb_yolo.tracking.counting import TrafficCounter


class Traffic(Output[TrackSettings]):
    """Each video has its own files: in the run's folder if it was named by itself, or else in one of its name."""

    def start(self) -> None:
        self._study: TrafficCounter | None = None

    def write(self, prediction: Prediction) -> None:
        if prediction.study and prediction.study is not self._study:
            self._start_study(prediction.study, "." if prediction.source.is_alone else str(prediction.source.output))
        self._write_ended()

    def end_source(self) -> None:
        self.close()

    def _start_study(self, study: "TrafficCounter", folder: str) -> None:
        from jcpb_yolo.tracking import tables

        self._study, self._folder, self._totals = study, folder, tables.Totals(study.marks)
        header = csv_rows([tables.track_header(study.ground.is_metric)])
        self._tracks = self.growing_file(f"{folder}/tracks.csv", header)
        if study.marks:
            self._events = self.growing_file(f"{folder}/events.csv", csv_rows([tables.EVENT_HEADER]))
        self._open.callback(self._end_study, study)

    def _write_ended(self) -> None:
        from jcpb_yolo.tracking import tables

        for track, journey in self._study.take_ended() if self._study else ():
            assert self._study
            name = self.names[journey.category]
            self._totals.add(name, journey)
            self._tracks.add(csv_rows([tables.track_row(track, name, journey, self._study.ground.is_metric)]))
            if journey.events:
                self._events.add(csv_rows(tables.event_rows(track, name, journey)))

    def _end_study(self, study: "TrafficCounter") -> None:
        study.end(list(study.journeys))
        self._write_ended()
        self._study = None
        for name, rows in self._totals.tables().items():
            write_file(self.folder / self._folder / name, csv_rows(rows))
