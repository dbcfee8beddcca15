"""A run over sources: sources in, predictions out, files written on the way."""

import os
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import cv2

from jcpb_yolo import processes
from jcpb_yolo.backends.base import Network
from jcpb_yolo.detect.detector import Detector
from jcpb_yolo.detect.limits import warn_of_limits
from jcpb_yolo.detect.request import SceneRequest
from jcpb_yolo.errors import InputError, SourcesFailed
from jcpb_yolo.predict.filters import of_wanted_size
from jcpb_yolo.predict.outputs import OutputKind, wanted_outputs
from jcpb_yolo.predict.outputs.pictures import drawn
from jcpb_yolo.predict.prediction import Prediction, count_classes
from jcpb_yolo.predict.progress import describe_job, find_folder
from jcpb_yolo.predict.recorder import Recorder, ResumableRecorder
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import SourceSettings
from jcpb_yolo.sources.finding import Source, find_sources
from jcpb_yolo.sources.reading import SourceReader
from jcpb_yolo.sources.video import as_videos
from jcpb_yolo.zoom.series import Arrays

T = TypeVar("T")
S = TypeVar("S", bound=SourceSettings, covariant=True)

_NO_WINDOW = "show=True needs a screen and the opencv-python build with windows; use save=True"


@dataclass
class RunMemory:
    """What one model's calls share: the output folder until a name repeats, and what `persist` goes on with."""

    persisted: object = None
    arrays: Arrays = field(default_factory=Arrays)
    planned_dir: Path | None = None
    save_dir: Path | None = None
    outputs: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)


class PredictRun(Generic[S]):
    """Creating one finds the sources and claims the folder, so what is wrong with either is refused at once.

    Other kinds of run replace the methods from `_prepared` to `_conclude`.
    """

    def __init__(self, settings: S, network: Network, source: object, memory: RunMemory, persist: bool) -> None:
        if settings.show and sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            raise InputError(_NO_WINDOW)  # OpenCV would abort the process
        self.options = settings
        self.detector = Detector.for_run(network, settings)
        self.names = network.names
        self.scaling = settings.scaling(network.profile.scaling)
        self.memory = memory
        self.persist = persist
        self.failures: dict[int, str] = {}
        source = settings.source if source is None else source
        self.output_kinds = self._wanted_outputs()
        found = find_sources(source, settings.planned_save_dir())
        self.sources = self._prepared(as_videos(found) if settings.fps else found)
        are_separate = all(map(self._stands_alone, self.sources))
        if settings.resume and not (are_separate and self.output_kinds):
            raise InputError("resume needs results that are saved, and files as sources: when tracking, videos")
        is_job = are_separate and (len(self.sources) > 1 or settings.resume)
        self.is_shared = is_job and processes.COUNT > 1
        self.job = describe_job(settings, source) if is_job and self.output_kinds else None
        choose = partial(self._choose_folder, settings)
        self.save_dir, self.is_resumed = processes.from_first(choose) if self.is_shared else choose()

    def _prepared(self, sources: list[Source]) -> list[Source]:
        """Those that will be looked at."""
        return sources

    def _wanted_outputs(self) -> list[OutputKind]:
        return wanted_outputs(self.options)

    def _stands_alone(self, source: Source) -> bool:
        """Whether it can be done by another process, or in a later attempt."""
        return isinstance(source.location, Path)

    def _check_start(self, earlier_attempt: Path | None) -> None:
        """Refuse what this run may not do. One that resumes gets its folder."""

    def _read(self, reader: SourceReader, shards: dict[int, int]) -> Generator[SceneRequest, None, None]:
        return reader.requests(shards)

    def _before_refining(self, prediction: Prediction, recorder: Recorder) -> None:
        """An error here ends the run; one in `_refined` fails only its source."""

    def _refined(self, prediction: Prediction) -> Prediction:
        return of_wanted_size(prediction, self.options)

    def _after_source(self) -> None:
        """Its files are written. An error here fails it."""

    def _conclude(self, recorder: Recorder) -> None:
        """Write what needs all sources. A run that is stopped never gets here."""

    def _choose_folder(self, settings: SourceSettings) -> tuple[Path | None, bool]:
        """Where outputs go, and whether an earlier attempt's are there."""
        if self.job and self.options.resume:
            folder, reason = find_folder(settings.planned_save_dir().resolve(), self.job)
            if folder:
                self._check_start(folder)
                return folder, True
            LOGGER.warning(f"Starting from the first source: {reason}.")
            self.memory.planned_dir = None
        self._check_start(None)
        with self.memory.lock:
            return self._save_dir(settings) if self.output_kinds else None, False

    def _save_dir(self, settings: SourceSettings) -> Path:
        memory = self.memory
        planned = settings.planned_save_dir().resolve()
        locations = [own.location[0] if isinstance(own.location, tuple) else own.location for own in self.sources]
        files = [location for location in locations if isinstance(location, Path)]
        places = {folder.resolve() for folder in {file.parent for file in files}}
        places |= {file.resolve().parent for file in files if file.is_symlink()}
        if (self.options.exist_ok or self.options.save_dir) and any(p.is_relative_to(planned) for p in places):
            raise InputError(f"results would go into {planned}, which holds the sources; set another project= or name=")
        outputs = {str(source.output).casefold() for source in self.sources}
        outputs |= {kind.__name__ for kind in self.output_kinds if kind.has_fixed_names}
        folder = memory.save_dir if memory.planned_dir == planned and memory.outputs.isdisjoint(outputs) else None
        if folder is None or any(place.is_relative_to(folder) for place in places):
            memory.planned_dir = planned
            memory.outputs = set()
            folder = settings.claim_save_dir()
        memory.save_dir = folder
        memory.outputs |= outputs
        return folder

    def predictions(self) -> Generator[Prediction, None, None]:
        """Predictions in source order. Sources that fail are passed over, then raised together at the end."""
        options = self.options
        kinds = [source.kind for source in self.sources]
        limits: set[tuple[str, str]] = set()
        overlap = "live" not in kinds and kinds != ["array"]  # there, threads and batches would only add delay
        if "live" in kinds:
            self.detector.batch = self.detector.batch or 1
        with ExitStack() as stack:
            recorder, waiting = self._recorder(stack)
            requests = stack.enter_context(closing(self._requests(waiting)))
            unended: list[int] = []  # the video in progress

            def end_source() -> None:
                for index in unended:
                    self._end_source(recorder, index)
                unended.clear()

            for request in stack.enter_context(closing(self.detector.run(requests, overlap))):
                index, frame = request.index, request.frame
                if unended != [index]:
                    end_source()
                    unended.append(index)
                with request.scene:
                    prediction = self._prediction(request)
                    if not request.failure:
                        self._before_refining(prediction, recorder)
                    try:
                        if request.failure:
                            raise request.failure
                        prediction = self._refined(prediction)
                        recorder.write(prediction, index)
                    except InputError as error:
                        self._fail(index, error)
                        continue
                    if frame is None:
                        end_source()
                    new_limits = {(key, request.name) for key in request.limits} - limits
                    if self.sources[index].kind == "live":  # it may never end
                        warn_of_limits(new_limits, options.max_det)
                    limits |= new_limits
                    if options.verbose:
                        LOGGER.info(_log_line(prediction))
                    yield prediction
                    if options.show and not _show(prediction, options):
                        recorder.finish()
                        break
            else:
                end_source()
                recorder.finish()
                self._conclude(recorder)
        self._report(sorted(limits))

    def _end_source(self, recorder: Recorder, index: int) -> None:
        recorder.end_source()
        try:
            self._after_source()
        except InputError as error:
            self._fail(index, error)
        recorder.note_ended(index, index in self.failures)

    def _recorder(self, stack: ExitStack) -> tuple[Recorder, list[int]]:
        """And the sources that are still to do."""
        common = self.output_kinds, self.save_dir or Path(), self.options, self.detector.network, stack
        if self.job is None:
            return Recorder(*common), list(range(len(self.sources)))
        recorder = ResumableRecorder(*common, self.sources, None if self.is_resumed else self.job)
        return recorder, [index for index, is_finished in enumerate(recorder.is_finished) if not is_finished]

    def _report(self, limits: list[tuple[str, str]]) -> None:
        parts = processes.gathered((limits, self.failures)) if self.is_shared else [(limits, self.failures)]
        if self.is_shared and processes.RANK:
            return  # torchrun would end the first process before it has listed the failures
        warn_of_limits((item for own, _ in parts for item in own), self.options.max_det)
        if self.save_dir:
            LOGGER.info(f"Results saved to {self.save_dir}")
        if failures := sorted(item for _, own in parts for item in own.items()):
            raise SourcesFailed([message for _, message in failures], len(self.sources))

    def _requests(self, indices: list[int]) -> Generator[SceneRequest, None, None]:
        options = self.options
        reader = SourceReader(
            self.sources,
            self.scaling,
            self._fail,
            min(self.detector.network.readers, options.workers),
            self.memory.arrays,
            options.vid_stride,
            options.stream_buffer,
            options.fps,
        )
        shards = reader.shards(self.detector.network.largest_batch)
        own = {index: shards[index] for index in indices if not self.is_shared or processes.is_own(shards[index])}
        return self._read(reader, own)

    def _prediction(self, request: SceneRequest) -> Prediction:
        source = self.sources[request.index]
        found = request.detections
        return Prediction(
            source, request.frame, request.scene, found, self.names, request.speed, request.scale, request.outlines
        )

    def _fail(self, index: int, error: InputError) -> None:
        is_new = index not in self.failures
        self.failures.setdefault(index, str(error))
        if is_new and len(self.sources) > 1:
            LOGGER.warning(error)


def collected(results: Iterator[T]) -> list[T]:
    """All `results`. If some sources failed, the error carries the results of the others."""
    done: list[T] = []
    try:
        done.extend(results)
    except SourcesFailed as error:
        error.results = done
        raise
    return done


def _log_line(prediction: Prediction) -> str:
    frame = prediction.frame
    position = f" frame {frame.number}" + (f"/{frame.total}" if frame.total else "") if frame else ""
    found = count_classes(prediction.detections.classes.tolist(), prediction.names)
    (width, height) = prediction.scene.size
    scale = prediction.scale
    is_plain = not scale or (scale.is_whole and scale.reason != "probe")
    line = f"{prediction.source.name}{position}: {width}x{height} {found}, {prediction.speed['inference']:.1f}ms"
    return line if is_plain else f"{line} ({scale})"


def _show(prediction: Prediction, options: SourceSettings) -> bool:
    """Show the prediction in a window; false once the user presses q."""
    try:
        cv2.imshow("jcpb", drawn(prediction, options))
    except cv2.error as error:
        raise InputError(_NO_WINDOW) from error
    return cv2.waitKey(1 if prediction.frame else 300) & 0xFF != ord("q")
