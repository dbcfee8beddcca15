"""`track`: each clip gets a tracker, and each video a counter."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.video import Frame
from jcpb_yolo.predict.outputs import OutputKind
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.predict.recorder import Recorder
from jcpb_yolo.predict.run import PredictRun
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import TrackSettings
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.sources.video import read_frames
from jcpb_yolo.tracking.camera import Camera
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.coverage import CAMERA_LOST
from jcpb_yolo.tracking.ground import Ground, read_control_points
from jcpb_yolo.tracking.marks import read_drawing
from jcpb_yolo.tracking.output import Traffic
from jcpb_yolo.tracking.prediction import CountedPrediction
from jcpb_yolo.tracking.tracker import Tracker
from jcpb_yolo.tracking.tracker_settings import TrackerSettings

_MOST_UNCOUNTED = 0.25  # of a video's time


@dataclass
class _Clip:
    """What `persist` goes on with."""

    tracker: Tracker
    camera: Camera | None
    frames: int = 0


class TrackingRun(PredictRun[TrackSettings]):
    def _wanted_outputs(self) -> list[OutputKind]:
        settings = self.options
        usual = super()._wanted_outputs()
        self._needs_time = any((settings.lines, settings.zones, settings.control_points, settings.interval))
        is_asked_for = self._needs_time or settings.given.get("trajectories")
        return [Traffic, *usual] if is_asked_for or settings.save or settings.save_csv else usual

    def _stands_alone(self, source: Source) -> bool:
        """Still images in a row are one clip, and a layer needs all of a video's paths."""
        return source.kind != "image" and not self.options.layer and super()._stands_alone(source)

    def _prepared(self, sources: list[Source]) -> list[Source]:
        settings = self.options
        earlier = self.memory.persisted
        self._tracking = TrackerSettings.named(settings.tracker)
        self._clip = earlier if self.persist and isinstance(earlier, _Clip) else None
        self._clip_name = ""
        self._counter: TrafficCounter | None = None
        files = {"line": settings.lines, "zone": settings.zones}
        self._drawings = [read_drawing(Path(file), kind) for kind, file in files.items() if file]
        self._points = read_control_points(Path(settings.control_points)) if settings.control_points else None
        for source in sources:
            self._check_source(source)
        self._claim = None
        if settings.layer:
            from jcpb_yolo.tracking.paths_layer import claim_layer

            self._claim = claim_layer(settings, self._points, len(sources))
        elif settings.crs:
            raise InputError("crs= is the layer's coordinate system, so it needs layer=")
        return sources

    def _check_source(self, source: Source) -> None:
        if self._needs_time and source.kind not in {"video", "live"}:
            raise InputError(
                f"lines=, zones=, control_points= and interval= need a video, and {source.name} is a still image. "
                "For a folder of frames, give their rate as fps="
            )
        if source.kind == "live" and self.options.drawn_on > 1:
            raise InputError(f"drawn_on= needs a file; {source.name} is live, so its first frame counts")

    def _before_refining(self, prediction: Prediction, recorder: Recorder) -> None:
        name = prediction.source.name if prediction.frame else "images"  # still images in a row count as one clip
        if name == self._clip_name:
            return
        is_counted = Traffic in self.output_kinds and self._has_time(prediction.frame, name)
        if self._clip_name or not self._clip:
            self._clip = _Clip(Tracker(self._tracking, len(self.names)), None)
        if (is_counted or self._tracking.gmc_method) and not self.options.fixed_camera:
            self._clip.camera = self._clip.camera or Camera()
        self._clip_name = name
        self._counter = self._new_counter(prediction) if is_counted else None
        if self._counter and self._claim:
            from jcpb_yolo.tracking.paths_layer import PathsLayer

            traffic = _traffic_of(recorder)
            traffic.layer = PathsLayer(traffic.folder, self._counter.ground, self.options.crs)

    def _has_time(self, frame: Frame | None, name: str) -> bool:
        if frame and frame.time is None:
            problem = f"{name} doesn't say how many frames it has a second; give that as fps="
            if self._needs_time:
                raise InputError(problem)
            LOGGER.warning(f"No tracks or speeds are written, since {problem}")
        return bool(frame and frame.time is not None)

    def _new_counter(self, prediction: Prediction) -> TrafficCounter:
        size = prediction.scene.size
        marks = [mark for drawing in self._drawings for mark in drawing.on_frame(size)]
        ground = self._points.ground(size) if self._points else Ground.by_gsd(self.options.gsd)
        if ground.calibration:
            LOGGER.info(ground.calibration)
        return TrafficCounter(marks, ground, self._to_drawn_frame(prediction.source))

    def _refined(self, prediction: Prediction) -> Prediction:
        prediction = super()._refined(prediction)
        self.memory.persisted = clip = self._clip
        assert clip
        frame = prediction.frame
        size = prediction.scene.size
        camera = clip.camera
        motion = camera.update(prediction.image, size, prediction.detections.corners) if camera else None
        time = clip.frames / self.options.fps if self.options.fps and not frame else frame and frame.time
        clip.frames += 1
        motion = motion if self._tracking.gmc_method else None
        step = clip.tracker.update(prediction.detections, prediction.image, size, time, motion)
        prediction = replace(prediction, detections=step.shown)
        if not (self._counter and frame):
            return prediction
        pose = camera.pose if camera else np.eye(3)
        self._counter.update(step, frame, None if camera and camera.is_lost else pose)
        return CountedPrediction.of(prediction, self._counter, clip.tracker, step)

    def _after_source(self) -> None:
        if not self._counter:
            return
        coverage = self._counter.coverage
        self._counter = None
        missing = coverage.duration - coverage.counted_seconds(0, coverage.duration)
        if not (cause := coverage.main_cause()):
            return
        advice = (
            "If the camera doesn't move, set fixed_camera=True" if cause == CAMERA_LOST else "Use more frames a second"
        )
        text = (
            f"{self._clip_name}: {missing:.1f} of {coverage.duration:.1f} s are not counted, because {cause}. {advice}"
        )
        if self._drawings and missing > _MOST_UNCOUNTED * coverage.duration:
            raise InputError(f"{text}; gaps.csv has the times")
        LOGGER.warning(f"{text}; gaps.csv has the times.")

    def _conclude(self, recorder: Recorder) -> None:
        if self._claim and (layer := (traffic := _traffic_of(recorder)).layer):
            self._claim.save(layer, traffic.folder, is_complete=not self.failures)

    def _to_drawn_frame(self, source: Source) -> np.ndarray:
        """From the first frame's pixels."""
        camera = Camera()
        wanted = self.options.drawn_on
        number = 0
        if wanted == 1 or self.options.fixed_camera:
            return camera.pose
        with closing(read_frames(source, 1, True, None)) as frames:
            for pixels, number, *_ in frames:
                camera.update(pixels, (pixels.shape[1], pixels.shape[0]), np.empty((0, 4, 2)))
                if number == wanted and camera.is_lost:
                    raise InputError(f"drawn_on={wanted}: in {source.name}, {CAMERA_LOST} from the first frame to that")
                if number == wanted:
                    return np.linalg.inv(camera.pose)
        raise InputError(f"drawn_on={wanted}: {source.name} has only {number} frames")


def _traffic_of(recorder: Recorder) -> Traffic:
    return next(output for output in recorder.outputs if isinstance(output, Traffic))
