"""The one path from scenes to detections, shared by predict, track and val."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from jcpb_yolo.arguments import Arguments
from jcpb_yolo.backends.base import Network
from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import transform_boxes
from jcpb_yolo.imagery.fill import lies_on_fill
from jcpb_yolo.imagery.scale import Scale, ScaleRule
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.inference.limits import limits_reached
from jcpb_yolo.inference.probing import LEAST_SCORE, Prober
from jcpb_yolo.inference.seams import join_tiles
from jcpb_yolo.inference.selection import Selection
from jcpb_yolo.inference.series import Series
from jcpb_yolo.inference.views import View, ViewPlanner
from jcpb_yolo.runtime import LOGGER

T = TypeVar("T")

_VIEWS_WORTH_A_BAR = 16
_LARGEST_BATCH = 16
_HELD_SOURCE_PIXELS = 1 << 25
_DEFAULT_CONF = {"predict": 0.25, "track": 0.1, "val": 0.01, "train": 0.01}  # the engine's, for OBB


@dataclass
class Job:
    """One scene on its way through the detector."""

    scene: Scene
    name: str
    origin: Any = None  # whatever the caller needs back
    parcel: int = 0  # jobs of different parcels never share a batch
    series: Series | None = None
    scale: Scale | None = None
    passes: list[list[View]] = field(default_factory=list)
    found: list[np.ndarray] = field(default_factory=list)  # per view
    limits: set[str] = field(default_factory=set)  # those that a view reached, by their keys
    failure: InputError | None = None
    progress: Any = None
    detections: np.ndarray = field(default_factory=lambda: np.empty((0, 7)))  # cx, cy, w, h, θ, score, class
    speed: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("read", "preprocess", "inference", "postprocess"), 0)
    )

    @property
    def view_count(self) -> int:
        return sum(map(len, self.passes))

    def advance(self) -> None:
        """Count a finished view on a progress bar, if the scene is large enough to want one."""
        if self.progress is None and self.view_count >= _VIEWS_WORTH_A_BAR and LOGGER.isEnabledFor(logging.INFO):
            self.progress = tqdm(desc=Path(self.name).name, total=self.view_count, unit="tile", mininterval=0.5)
        if self.progress is not None:
            self.progress.update()


@dataclass
class Input:
    job: Job
    view: View
    image: np.ndarray
    found: np.ndarray = field(init=False)  # its detections, in scene pixels


class Batch(NamedTuple):
    inputs: list[Input]
    completed: list[Job]  # those with no view left after these
    probed: Job | None = None  # it can't be planned until the network has looked at it


@dataclass
class Detector:
    network: Network
    rule: ScaleRule
    planner: ViewPlanner
    selection: Selection
    batch: int | None = None  # None: as many inputs as make the network efficient
    after_batch: Callable[[list[Input]], None] | None = None

    @classmethod
    def for_run(cls, network: Network, arguments: Arguments) -> "Detector":
        """With the run's sizes and thresholds."""
        options = arguments.namespace()
        _check_numbers(options)
        may_choose = network.any_size and "imgsz" in arguments.given
        sides = np.atleast_1d(options.imgsz if may_choose else network.input_size or options.imgsz)
        if sides.dtype.kind != "i" or len(sides) > 2 or sides.min() < 1:
            raise InputError(f"imgsz={options.imgsz} is not valid; expected a size, or [height, width]")
        height, width = (math.ceil(side / network.stride) * network.stride for side in sides[[0, -1]])
        planner = ViewPlanner(
            input_size=(width, height),
            stride=network.stride,
            any_size=network.any_size,
            rect=options.rect,
            keep_ratio=network.profile.keep_ratio,
            overlap=options.overlap,
            scales=tuple(options.scales),
            augment=options.augment,
        )
        rule = ScaleRule(network.profile, (width, height), options.tile, options.gsd, may_choose)
        if options.gsd and not network.profile.gsd_range:
            LOGGER.info("gsd= doesn't set the scale here: this model doesn't know that of its training images.")
            rule = replace(rule, gsd=None)
        is_scoring = options.mode in {"train", "val"}
        classes = None if options.classes is None else np.atleast_1d(options.classes).tolist()
        if is_scoring and options.single_cls:
            classes = None  # they chose the labels, before those became one class
        if unknown := [index for index in classes or [] if index not in network.names]:
            raise InputError(f"classes={unknown[0]}: the model's classes are {network.names}")
        conf = options.conf if options.conf is not None else _DEFAULT_CONF[options.mode]
        _check_fixed_nms(getattr(network, "export_args", {}), conf, arguments.given)
        agnostic = options.agnostic_nms or options.single_cls
        by_shape = (options.nms_rule or network.profile.nms_rule) == "shape"
        selection = Selection(
            conf, options.iou, options.max_det, classes, agnostic, is_scoring, by_shape, options.merge
        )
        batch = options.batch if options.mode == "train" or "batch" in arguments.given else None
        return cls(network, rule, planner, selection, batch)

    def run(self, jobs: Iterable[Job], overlap: bool = True) -> Generator[Job, None, None]:
        """Finish the jobs in order, holding only a few batches.

        With `overlap`, reading has its own thread, and so has the network if it can, beside the caller's writing.
        """
        with ExitStack() as stack:
            batches = self._batches(jobs)
            if overlap:
                batches = stack.enter_context(closing(prefetched(batches, lambda batch: batch.probed is not None)))
            finished: Iterator[list[Job]] = map(self._finish, batches)
            if overlap and self.network.runs_on_any_thread and not self.after_batch:
                finished = stack.enter_context(closing(prefetched(finished)))
            for completed in finished:
                yield from completed

    def _batches(self, jobs: Iterable[Job]) -> Iterator[Batch]:
        inputs: list[Input] = []
        completed: list[Job] = []
        for job in _with_read_times(jobs):
            try:
                job.scale = self._known_scale(job)
            except InputError as error:
                job.failure = error
            needs_probe = not (job.scale or job.failure)
            if needs_probe or (completed and completed[-1].parcel != job.parcel):
                yield Batch(inputs, completed, job if needs_probe else None)
                inputs, completed = [], []
            if job.scale:
                job.passes = self.planner.plan(job.scene.size, job.scale)
                job.scale = job.scale._replace(tiles=len(job.passes[0]))
            for view in (view for views in job.passes for view in views):
                if self._is_full(inputs, completed):
                    yield Batch(inputs, completed)
                    inputs, completed = [], []
                try:
                    with _timed([job], "preprocess"):
                        inputs.append(Input(job, view, view.render(job.scene)))
                except InputError as error:
                    job.failure = error
                    break
            completed.append(job)
            if self._is_full(inputs, completed) or job.failure:  # don't wait for a camera's next frame
                yield Batch(inputs, completed)
                inputs, completed = [], []
        yield Batch(inputs, completed)

    def _known_scale(self, job: Job) -> Scale | None:
        size = job.scene.size
        georeference = job.scene.georeference if self.rule.profile.gsd_range and not self.rule.gsd else None
        gsd = georeference.gsd(size) if georeference else None
        if scale := self.rule.settled(size, gsd):
            return scale
        evidence = job.series.recall(job.scene, self.rule) if job.series else None
        return evidence.choose(self.rule.ladder(size)) if evidence else None

    def _probe(self, job: Job) -> None:
        selection = replace(self.selection, conf=LEAST_SCORE, agnostic=True, every_class=False, merge=False)
        prober = Prober(self.rule, replace(self.planner, rect=True), partial(self._look, selection))
        try:
            with _timed([job], "inference"):
                evidence = job.series.learn(job.scene, prober) if job.series else prober.measure(job.scene)
            job.scale = evidence.choose(self.rule.ladder(job.scene.size))
        except InputError as error:
            job.failure = error

    def _look(
        self, selection: Selection, scene: Scene, views: list[View], images: list[np.ndarray]
    ) -> list[np.ndarray]:
        inputs = [Input(Job(scene, ""), view, image) for view, image in zip(views, images, strict=True)]
        for alike in _by_canvas(inputs):
            self._detect(alike, selection)
        return [item.found for item in inputs]

    def _is_full(self, inputs: list[Input], completed: list[Job]) -> bool:
        if sum(math.prod(job.scene.size) for job in completed) >= _HELD_SOURCE_PIXELS:
            return True
        if self.batch:
            return len(inputs) >= self.batch
        return (
            len(inputs) >= _LARGEST_BATCH
            or sum(math.prod(item.view.canvas) for item in inputs) >= self.network.batch_pixels
        )

    def _finish(self, batch: Batch) -> list[Job]:
        inputs, completed, probed = batch
        for alike in _by_canvas(inputs):
            self._detect(alike, self.selection)
            if self.after_batch:
                self.after_batch(alike)
        for item in inputs:
            item.job.found.append(item.found)
            item.job.advance()
        for job in completed:
            if job.progress is not None:
                job.progress.close()
            if not job.failure:
                with _timed([job], "postprocess"):
                    job.detections = self._merged(job)
        if probed:
            self._probe(probed)
        return completed

    def _detect(self, inputs: list[Input], selection: Selection) -> None:
        jobs = [item.job for item in inputs]
        with _timed(jobs, "inference"):
            outputs = self.network(np.stack([item.image for item in inputs]))
        with _timed(jobs, "postprocess"):
            for item, output in zip(inputs, outputs, strict=True):
                rows = selection.select(output, self.network.gives_final_boxes)
                if len(rows) > selection.max_det:
                    item.job.limits.add("max_det")
                if self.network.gives_final_boxes:
                    item.job.limits |= limits_reached(output, len(rows))
                if item.job.scene.has_fill:
                    rows = rows[~lies_on_fill(rows[:, :5], item.image)]
                item.found = rows = rows[rows[:, 2] * rows[:, 3] != 0][: selection.max_det]
                if len(rows):
                    rows[:, :5] = transform_boxes(rows[:, :5], np.linalg.inv(item.view.matrix))

    def _merged(self, job: Job) -> np.ndarray:
        found, parts = iter(job.found), []
        for views in job.passes:
            own = [next(found) for _ in views]
            parts.append(join_tiles(views, own, job.scene.size) if len(views) > 1 else own[0])
        rows = self.selection.suppress(np.concatenate(parts)) if job.view_count > 1 else parts[0]
        most = self.selection.max_det * max(map(len, job.passes))
        if len(rows) > most:
            job.limits.add("max_det")
        return rows[:most]


def _by_canvas(inputs: list[Input]) -> Iterator[list[Input]]:
    for canvas in dict.fromkeys(item.view.canvas for item in inputs):
        yield [item for item in inputs if item.view.canvas == canvas]


def _check_numbers(options: Any) -> None:
    """The engine checks these too, but an ONNX model runs without it."""
    for key, kind, least, most in (
        ("conf", int | float, 0, 1),
        ("iou", int | float, 0, 1),
        ("batch", int, 1, math.inf),
        ("max_det", int, 1, math.inf),
        ("vid_stride", int, 1, math.inf),
    ):
        value = getattr(options, key)
        if not ((key == "conf" and value is None) or (isinstance(value, kind) and least <= value <= most)):
            expected = "a number from 0 to 1" if most == 1 else "a whole number from 1"
            raise InputError(f"{key}={value} is not valid; expected {expected}")


def _check_fixed_nms(export_args: dict[str, Any], conf: float, given: dict[str, Any]) -> None:
    """An export with NMS in its graph has its thresholds built in."""
    if not export_args.get("nms"):
        return
    if conf < export_args.get("conf", 0):
        LOGGER.warning(f"This export gives no boxes under its conf={export_args['conf']}; the run's is {conf}.")
    for key in ("iou", "nms_rule", "merge"):
        if given.get(key) is not None and given[key] != export_args.get(key, given[key]):
            raise InputError(f"{key}={given[key]}: this export has {key}={export_args[key]} built in; export it again")


def prefetched(items: Iterator[T], holds_up: Callable[[T], bool] = lambda _: False) -> Generator[T, None, None]:
    """`items`, each produced on another thread while the one before is in use, unless that one `holds_up` the rest."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            if holds_up(item):
                yield item
            upcoming = pool.submit(next, items, None)
            if not holds_up(item):
                yield item


def _with_read_times(jobs: Iterable[Job]) -> Iterator[Job]:
    start = time.perf_counter()
    for job in jobs:
        job.speed["read"] = (time.perf_counter() - start) * 1000
        yield job
        start = time.perf_counter()


@contextmanager
def _timed(jobs: list[Job], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    for job in jobs:
        job.speed[stage] += (time.perf_counter() - start) * 1000 / len(jobs)
