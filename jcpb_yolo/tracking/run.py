"""`track`: each clip gets a tracker, and each video a counter."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.predict.outputs import OutputKind
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.predict.run import PredictRun
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import TrackSettings
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.sources.video import read_frames
from jcpb_yolo.tracking.camera import Camera
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.ground import Ground
from jcpb_yolo.tracking.marks import read_drawing
from jcpb_yolo.tracking.output import Traffic
from jcpb_yolo.tracking.prediction import CountedPrediction
from jcpb_yolo.tracking.tracker import Tracker, TrackerSettings


class TrackingRun(PredictRun[TrackSettings]):
    def _wanted_outputs(self) -> list[OutputKind]:
        settings = self.options
        usual = super()._wanted_outputs()
        wants_tracks = settings.save or settings.save_csv or settings.lines or settings.zones or settings.control_points
        return [Traffic, *usual] if wants_tracks else usual

    def _stands_alone(self, source: Source) -> bool:
        """Still images in a row are one clip."""
        return source.kind != "image" and super()._stands_alone(source)

    def _prepared(self, sources: list[Source]) -> list[Source]:
        settings, earlier = self.options, self.memory.persisted
        self._tracking = TrackerSettings.named(settings.tracker)
        self.tracker = earlier if self.persist and isinstance(earlier, Tracker) else None
        self._clip = ""
        self._has_warned = False
        self._counter: TrafficCounter | None = None
        files = {"line": settings.lines, "zone": settings.zones}
        self._drawings = [read_drawing(Path(file), kind) for kind, file in files.items() if file]
        points = settings.control_points
        self._ground = Ground.by_control_points(Path(points)) if points else Ground.by_gsd(settings.gsd)
        for source in sources if self._drawings or points else ():
            if source.kind not in {"video", "live"}:
                raise InputError(f"lines=, zones= and control_points= need a video, and {source.name} is a still image")
            if source.kind == "live" and settings.drawn_on > 1:
                raise InputError(f"drawn_on= needs a file; {source.name} is live, so its first frame counts")
        return sources

    def _before_refining(self, prediction: Prediction) -> None:
        source = prediction.source
        clip = source.name if prediction.frame else "images"  # still images in a row count as one clip
        if clip == self._clip:
            return
        if self._clip or not self.tracker:
            self.tracker = Tracker(self._tracking)
        self._clip = clip
        self._counter = None
        self._has_warned = False
        if prediction.frame and Traffic in self.output_kinds:
            marks = [mark for drawing in self._drawings for mark in drawing.on_frame(prediction.scene.size)]
            self._counter = TrafficCounter(marks, self._ground, self._to_drawn_frame(source))
            self.tracker.camera = self.tracker.camera or Camera()

    def _refined(self, prediction: Prediction) -> Prediction:
        prediction = super()._refined(prediction)
        self.memory.persisted = self.tracker
        tracker = self.tracker
        counter = self._counter
        frame = prediction.frame
        assert tracker
        found = tracker.update(prediction.detections, prediction.image)
        if counter and frame and tracker.camera:
            counter.update(found, frame.time, tracker.camera.pose, prediction.scene.size, tracker.ids().__contains__)
            if tracker.camera.is_lost and not self._has_warned:
                self._has_warned = True
                LOGGER.warning(
                    f"{self._clip}, frame {frame.number}: the ground can't be followed, so the camera counts as still."
                )
        prediction = replace(prediction, detections=found)
        return CountedPrediction.of(prediction, counter) if counter else prediction

    def _to_drawn_frame(self, source: Source) -> np.ndarray:
        """From the first frame's pixels."""
        camera = Camera()
        wanted = self.options.drawn_on
        number = 0
        if wanted == 1:
            return camera.pose
        with closing(read_frames(source, 1, True)) as frames:
            for pixels, number, *_ in frames:
                camera.update(pixels, np.empty((0, 4, 2)))
                if number == wanted:
                    return np.linalg.inv(camera.pose)
        raise InputError(f"drawn_on={wanted}: {source.name} has only {number} frames")
