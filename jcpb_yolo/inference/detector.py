"""The one path from scenes to detections, shared by predict, track and val."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from jcpb_yolo.backends.base import Network
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.fill import lies_on_fill
from jcpb_yolo.imagery.scale import Scale, ScaleRule
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.inference.filters import class_thresholds
from jcpb_yolo.inference.job import Job, Outcome
from jcpb_yolo.inference.limits import limits_reached
from jcpb_yolo.inference.probing import LEAST_SCORE, Prober
from jcpb_yolo.inference.seams import join_tiles
from jcpb_yolo.inference.selection import Selection
from jcpb_yolo.inference.views import View, ViewPlanner
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import DetectorSettings, ValSettings
from jcpb_yolo.threads import ordered_map, prefetched

_HELD_SOURCE_BATCHES = 128  # a batch may hold scenes of so many times its input pixels
_MOST_HELD_PIXELS = 1 << 26


@dataclass
class Input:
    job: Job
    view: View
    image: np.ndarray = field(default_factory=lambda: np.empty(0))
    outcome: Outcome = field(default_factory=Outcome)


Forward = Callable[[list[Input], np.ndarray], Sequence[np.ndarray]]  # gets the inputs, and their stacked images


@dataclass
class Batch:
    inputs: list[Input] = field(default_factory=list)
    completed: list[Job] = field(default_factory=list)  # those with no view left after these
    input_pixels: int = 0
    held_pixels: int = 0  # of the completed jobs' scenes


@dataclass
class Detector:
    network: Network
    rule: ScaleRule
    planner: ViewPlanner
    selection: Selection
    batch: int | None = None  # None: as many inputs as make the network efficient
    after_batch: Callable[[list[Input]], None] | None = None  # called for each input size of each batch
    forward: Forward | None = None  # in place of calling the network, except for probes

    @classmethod
    def for_run(cls, network: Network, settings: DetectorSettings) -> "Detector":
        """With the run's sizes and thresholds."""
        is_imgsz_given = network.any_size and "imgsz" in settings.given
        sides = np.atleast_1d(settings.imgsz if is_imgsz_given else network.input_size or settings.imgsz)
        height, width = (math.ceil(side / network.stride) * network.stride for side in sides[[0, -1]])
        planner = ViewPlanner(
            input_size=(width, height),
            stride=network.stride,
            any_size=network.any_size,
            rect=settings.rect,
            few_canvases=network.is_on_gpu and not settings.given.get("rect"),
            keep_ratio=network.profile.keep_ratio,
            overlap=settings.overlap,
            scales=tuple(settings.scales),
            augment=settings.augment,
        )
        rule = ScaleRule(network.profile, (width, height), settings.tile, settings.gsd, is_imgsz_given)
        if settings.gsd and not network.profile.gsd_range:
            LOGGER.info("gsd= doesn't set the scale here: this model doesn't know that of its training images.")
            rule = replace(rule, gsd=None)
        return cls(network, rule, planner, _selection(network, settings), settings.fixed_batch)

    def run(self, jobs: Iterable[Job], overlap: bool = True) -> Generator[Job, None, None]:
        """Finish the jobs in order, holding only a few batches.

        With `overlap`, reading has its own thread and batches run side by side, while the caller writes.
        """
        with ExitStack() as stack:
            streams, start_stream = stack.enter_context(self.network.streams()) if overlap else (0, None)
            if overlap:
                jobs = stack.enter_context(closing(prefetched(iter(jobs))))
            for batch in stack.enter_context(
                closing(ordered_map(self._detect, self._batches(jobs), streams, start_stream))
            ):
                yield from self._finish(batch)

    def _batches(self, jobs: Iterable[Job]) -> Iterator[Batch]:
        batch = Batch()
        for job in jobs:
            if batch.completed and batch.completed[-1].shard != job.shard:
                yield batch
                batch = Batch()
            self._plan(job)
            for view in (view for views in job.passes for view in views):
                if self._is_full(batch):
                    yield batch
                    batch = Batch()
                if job.failure:
                    break
                item = Input(job, view)
                job.outcomes.append(
                    job.share.work.earlier(job.scene, view, item.outcome) if job.share else item.outcome
                )
                if job.outcomes[-1] is item.outcome:
                    batch.inputs.append(item)
                    batch.input_pixels += math.prod(view.canvas)
            batch.completed.append(job)
            batch.held_pixels += math.prod(job.scene.size)
            if self._is_full(batch):  # don't wait for a camera's next frame
                yield batch
                batch = Batch()
        if batch.completed:
            yield batch

    def _is_full(self, batch: Batch) -> bool:
        most_held = min(_HELD_SOURCE_BATCHES * self.network.batch_pixels, _MOST_HELD_PIXELS)
        if batch.held_pixels >= most_held:
            return True
        if self.batch:
            return len(batch.inputs) >= self.batch
        return len(batch.inputs) >= self.network.largest_batch or batch.input_pixels >= self.network.batch_pixels

    def _plan(self, job: Job) -> None:
        if job.failure:
            return
        scene, share = job.scene, job.share
        try:
            scale = (share and share.work.scales.get(scene)) or self._scale(job)
        except InputError as error:
            job.failure = error
            return
        job.passes = self.planner.plan(scene.size, scale, share and share.bounds)
        if share:
            share.work.scales[scene] = scale
            job.passes = [[view for view in views if share.wanted.has_ground(view.window)] for views in job.passes]
        job.scale = scale._replace(tiles=len(job.passes[0]))

    def _scale(self, job: Job) -> Scale:
        scene, rule = job.share.wanted if job.share else job.scene, self.rule
        georeference = scene.georeference if rule.profile.gsd_range and not rule.gsd else None
        if scale := rule.settled(scene.size, georeference.gsd(scene.size) if georeference else None):
            return scale
        selection = replace(
            self.selection, conf=LEAST_SCORE, class_conf=None, agnostic=True, every_class=False, merge=False
        )
        prober = Prober(rule, replace(self.planner, rect=True), partial(self._look, selection))
        with timed([job], "inference"):
            evidence = job.series.evidence(scene, prober) if job.series else prober.measure(scene)
        return evidence.choose(rule.ladder(scene.size))

    def _look(
        self, selection: Selection, scene: Scene, views: list[View], images: list[np.ndarray]
    ) -> list[Detections]:
        inputs = [Input(Job(scene, ""), view, image) for view, image in zip(views, images, strict=True)]
        for alike in _by_canvas(inputs):
            self._run_network(alike, selection)
        return [item.outcome.found for item in inputs]

    def _detect(self, batch: Batch) -> Batch:
        for item in batch.inputs:
            try:
                with timed([item.job], "preprocess"):
                    item.image = item.view.render(item.job.scene)
            except InputError as error:
                item.outcome.failure = item.job.failure = error
        for alike in _by_canvas(batch.inputs):
            self._run_network(alike, self.selection, self.forward)
        return batch

    def _run_network(self, inputs: list[Input], selection: Selection, forward: Forward | None = None) -> None:
        jobs, is_final = [item.job for item in inputs], self.network.gives_final_boxes
        with timed(jobs, "inference"):
            images = np.stack([item.image for item in inputs]) if len(inputs) > 1 else inputs[0].image[None]
            outputs = forward(inputs, images) if forward else self.network(images)
        with timed(jobs, "postprocess"):
            for item, output in zip(inputs, outputs, strict=True):
                found = selection.select(output, is_final)
                if len(found) > selection.max_det:
                    item.outcome.limits.add("max_det")
                if is_final:
                    item.outcome.limits |= limits_reached(output, len(found))
                if item.job.scene.has_fill:
                    found = found[~lies_on_fill(found.boxes, item.image)]
                found = found[found.areas > 0][: selection.max_det]
                item.outcome.found = found.transformed(np.linalg.inv(item.view.matrix))

    def _finish(self, batch: Batch) -> list[Job]:
        for alike in _by_canvas(batch.inputs) if self.after_batch else ():
            self.after_batch(alike)  # type: ignore[misc]
        for item in batch.inputs:
            item.job.advance()
        for job in batch.completed:
            if job.progress is not None:
                job.progress.close()
            job.failure = next(filter(None, (outcome.failure for outcome in job.outcomes)), job.failure)
            job.limits.update(*(outcome.limits for outcome in job.outcomes))
            if job.outcomes and not job.failure:
                with timed([job], "postprocess"):
                    job.detections = self._merged(job)
        return batch.completed

    def _merged(self, job: Job) -> Detections:
        found, parts = (outcome.found for outcome in job.outcomes), []
        for views in filter(None, job.passes):
            own = [next(found) for _ in views]
            own = job.share.near(own) if job.share and not self.selection.agnostic else own
            parts.append(join_tiles(views, own, job.scene.size) if len(views) > 1 else own[0])
        merged = self.selection.suppress(Detections.concatenate(parts)) if job.view_count > 1 else parts[0]
        most = self.selection.max_det * max(map(len, job.passes))
        if len(merged) > most:
            job.limits.add("max_det")
        return merged[:most]


def _by_canvas(inputs: list[Input]) -> Iterator[list[Input]]:
    """Those that could be read, by size."""
    inputs = [item for item in inputs if item.image.size]
    for canvas in dict.fromkeys(item.view.canvas for item in inputs):
        yield [item for item in inputs if item.view.canvas == canvas]


def _selection(network: Network, settings: DetectorSettings) -> Selection:
    is_scoring = isinstance(settings, ValSettings)
    classes = None if is_scoring and settings.single_cls else settings.classes  # there, they chose the labels
    if unknown := [index for index in classes or [] if index not in network.names]:
        raise InputError(f"classes={unknown[0]}: the model's classes are {network.names}")
    built_in = network.export_args if network.export_args.get("nms") else {}
    thresholds = class_thresholds(network, settings) if settings.class_conf else None
    conf = settings.conf if thresholds is None else float(thresholds.min())
    if conf < built_in.get("conf", 0):
        LOGGER.warning(f"This export gives no boxes under its conf={built_in['conf']}; the run's is {conf:g}.")
    for key in built_in.keys() & {"iou", "nms_rule", "merge"}:
        if settings.given.get(key) not in (None, built_in[key]):
            raise InputError(
                f"{key}={settings.given[key]}: this export has {key}={built_in[key]} built in; export it again"
            )
    return Selection(
        conf,
        settings.iou,
        settings.max_det,
        classes,
        agnostic=settings.agnostic_nms or settings.single_cls,
        every_class=is_scoring,
        by_shape=(settings.nms_rule or network.profile.nms_rule) == "shape",
        merge=settings.merge,
        class_conf=thresholds,
        has_front=np.array(network.profile.has_front) if network.profile.has_front else None,
    )


@contextmanager
def timed(jobs: list[Job], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    for job in jobs:
        job.speed[stage] += (time.perf_counter() - start) * 1000 / len(jobs)
