"""The one path from scenes to detections, shared by predict, track and val."""

import hashlib
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from jcpb_yolo.backends.base import Network
from jcpb_yolo.detect.limits import limits_reached
from jcpb_yolo.detect.request import Outcome, SceneRequest, Share
from jcpb_yolo.detect.seams import join_tiles
from jcpb_yolo.detect.selection import Selection
from jcpb_yolo.detect.thresholds import class_thresholds
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.fill import lies_on_fill
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.warping import WarpedScene, squared
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import DetectorSettings, ValSettings
from jcpb_yolo.threads import ordered_map, prefetched
from jcpb_yolo.zoom.probe import LEAST_SCORE, Prober
from jcpb_yolo.zoom.rule import Zoom, ZoomRule
from jcpb_yolo.zoom.views import View, ViewPlanner

_HELD_SOURCE_BATCHES = 128  # a batch may hold scenes of so many times its input pixels
_MOST_HELD_PIXELS = 1 << 26


@dataclass
class Input:
    request: SceneRequest
    view: View
    image: np.ndarray = field(default_factory=lambda: np.empty(0))
    outcome: Outcome = field(default_factory=Outcome)

    @cached_property
    def content(self) -> tuple[View, bytes]:
        """The same where two rasters that overlap were cut from one picture."""
        return self.view, hashlib.sha256(np.ascontiguousarray(self.image).data).digest()


Forward = Callable[[list[Input], np.ndarray], Sequence[np.ndarray]]  # gets the inputs, and their stacked images


@dataclass
class Batch:
    inputs: list[Input] = field(default_factory=list)
    completed: list[SceneRequest] = field(default_factory=list)  # those with no view left after these
    input_pixels: int = 0
    held_pixels: int = 0  # of the completed requests' scenes


@dataclass
class Detector:
    network: Network
    rule: ZoomRule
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
        rule = ZoomRule(network.profile, (width, height), settings.tile, settings.gsd, is_imgsz_given)
        if settings.gsd and not network.profile.gsd_range:
            LOGGER.info("gsd= doesn't set the scale here: this model doesn't know that of its training images.")
            rule = replace(rule, gsd=None)
        return cls(network, rule, planner, _selection(network, settings), settings.fixed_batch)

    def run(self, requests: Iterable[SceneRequest], overlap: bool = True) -> Generator[SceneRequest, None, None]:
        """Finish the requests in order, holding only a few batches.

        With `overlap`, reading has its own thread and batches run side by side, while the caller writes.
        """
        with ExitStack() as stack:
            streams, start_stream = stack.enter_context(self.network.streams()) if overlap else (0, None)
            if overlap:
                requests = stack.enter_context(closing(prefetched(iter(requests))))
            for batch in stack.enter_context(
                closing(ordered_map(self._detect, self._batches(requests), streams, start_stream))
            ):
                yield from self._finish(batch)

    def _batches(self, requests: Iterable[SceneRequest]) -> Iterator[Batch]:
        batch = Batch()
        for request in requests:
            if batch.completed and batch.completed[-1].shard != request.shard:
                yield batch
                batch = Batch()
            self._plan(request)
            for view in (view for views in request.passes for view in views):
                if self._is_full(batch):
                    yield batch
                    batch = Batch()
                if request.failure:
                    break
                if item := self._new_input(request, view):
                    batch.inputs.append(item)
                    batch.input_pixels += math.prod(view.canvas)
            batch.completed.append(request)
            batch.held_pixels += math.prod(request.scene.size)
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

    def _new_input(self, request: SceneRequest, view: View) -> Input | None:
        """None if an earlier request has this very view."""
        item = Input(request, view)
        if (share := request.share) and not share.is_contested(view.window):
            if earlier := share.work.recall((share.lattice, view)):
                request.outcomes.append(earlier)
                return None
            share.work.remember((share.lattice, view), item.outcome)
        request.outcomes.append(item.outcome)
        return item

    def _plan(self, request: SceneRequest) -> None:
        if request.failure:
            return
        share = request.share
        try:
            if share:
                scale = self._shared_zoom(request, share)
            elif request.scale:
                scale = request.scale
            else:
                request.shown = squared(request.scene, self.network.profile.scaling.antialias)
                scale = self._zoom(request, request.shown)
        except InputError as error:
            request.failure = error
            return
        passes = self.planner.plan(request.shown.size, scale, share and share.bounds)
        request.passes = [[view for view in views if request.is_wanted(view.window)] for views in passes]
        request.scale = scale._replace(tiles=len(request.passes[0]))

    def _shared_zoom(self, request: SceneRequest, share: Share) -> Zoom:
        zooms = share.work.zooms
        for scene in share.probed:
            if scene not in zooms:
                zooms[scene] = self._zoom(request, scene)
        finest = max(zooms[scene] for scene in share.probed)
        return self.rule.whole(request.scene.size, finest.reason) if finest.is_whole else finest

    def _zoom(self, request: SceneRequest, scene: Scene) -> Zoom:
        rule = self.rule
        georeference = scene.georeference if rule.profile.gsd_range and not rule.gsd else None
        if scale := rule.settled(scene.size, georeference.gsd(scene.size) if georeference else None):
            return scale
        selection = replace(
            self.selection, conf=LEAST_SCORE, class_conf=None, agnostic=True, every_class=False, merge=False
        )
        prober = Prober(rule, replace(self.planner, rect=True), partial(self._look, request, selection))
        with timed([request], "inference"):
            return request.series.zoom(scene, prober) if request.series else prober.zoom(scene)

    def _look(
        self, request: SceneRequest, selection: Selection, scene: Scene, views: list[View], images: list[np.ndarray]
    ) -> list[Detections]:
        inputs = [Input(SceneRequest(scene, ""), view, image) for view, image in zip(views, images, strict=True)]
        for alike in _by_canvas(inputs):
            for item, output in zip(alike, self._outputs(alike), strict=True):
                self._select(item, output, selection)
                if scene is request.shown and item.view.window == (0, 0, *scene.size) and not self.forward:
                    request.probed[item.view] = output
        return [item.outcome.found for item in inputs]

    def _detect(self, batch: Batch) -> Batch:
        for item in batch.inputs:
            try:
                with timed([item.request], "preprocess"):
                    item.image = item.view.render(item.request.shown)
            except InputError as error:
                item.outcome.failure = item.request.failure = error
        waiting = [item for item in batch.inputs if item.image.size and not self._is_known(item)]
        for alike in _by_canvas(waiting):
            for item, output in zip(alike, self._outputs(alike, self.forward), strict=True):
                self._select(item, output, self.selection)
                if share := item.request.share:
                    share.work.remember(item.content, item.outcome)
        return batch

    def _is_known(self, item: Input) -> bool:
        """Whether the network has run on these pixels. If so, the input now has its outcome."""
        if (output := item.request.probed.pop(item.view, None)) is not None:
            self._select(item, output, self.selection)
            return True
        if (share := item.request.share) and (earlier := share.work.recall(item.content)):
            item.outcome.found = earlier.found
            item.outcome.limits = earlier.limits
            return True
        return False

    def _outputs(self, inputs: list[Input], forward: Forward | None = None) -> Sequence[np.ndarray]:
        with timed([item.request for item in inputs], "inference"):
            images = np.stack([item.image for item in inputs]) if len(inputs) > 1 else inputs[0].image[None]
            return forward(inputs, images) if forward else self.network(images)

    def _select(self, item: Input, output: np.ndarray, selection: Selection) -> None:
        is_final = self.network.gives_final_boxes
        with timed([item.request], "postprocess"):
            found = selection.select(output, is_final)
            if len(found) > selection.max_det:
                item.outcome.limits.add("max_det")
            if is_final:
                item.outcome.limits |= limits_reached(output, len(found))
            if item.request.shown.has_fill:
                found = found[~lies_on_fill(found.boxes, item.image)]
            found = found[found.areas > 0][: selection.max_det]
            item.outcome.found = found.transformed(np.linalg.inv(item.view.matrix))

    def _finish(self, batch: Batch) -> list[SceneRequest]:
        groups = _by_canvas(batch.inputs) if self.after_batch else ()
        for alike in groups:
            self.after_batch(alike)  # type: ignore[misc]
        for item in batch.inputs:
            item.request.advance()
        for request in batch.completed:
            if request.progress is not None:
                request.progress.close()
            request.failure = next(filter(None, (outcome.failure for outcome in request.outcomes)), request.failure)
            request.limits.update(*(outcome.limits for outcome in request.outcomes))
            if request.outcomes and not request.failure:
                with timed([request], "postprocess"):
                    request.detections = self._merged(request)
                    _in_source_pixels(request)
        return batch.completed

    def _merged(self, request: SceneRequest) -> Detections:
        found = (outcome.found for outcome in request.outcomes)
        parts = []
        for views in filter(None, request.passes):
            own = [next(found) for _ in views]
            own = request.share.near(own) if request.share and not self.selection.agnostic else own
            parts.append(join_tiles(views, own, request.shown.size) if len(views) > 1 else own[0])
        merged = self.selection.suppress(Detections.concatenate(parts)) if request.view_count > 1 else parts[0]
        most = self.selection.max_det * max(map(len, request.passes))
        if len(merged) > most:
            request.limits.add("max_det")
        return merged[:most]


def _in_source_pixels(request: SceneRequest) -> None:
    if isinstance(shown := request.shown, WarpedScene) and shown is not request.scene and shown.georeference:
        corners = request.detections.corners
        request.outlines = shown.georeference.outlines(corners)
        request.detections = request.detections.with_corners(shown.in_source(corners))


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
def timed(requests: list[SceneRequest], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    for request in requests:
        request.speed[stage] += (time.perf_counter() - start) * 1000 / len(requests)
