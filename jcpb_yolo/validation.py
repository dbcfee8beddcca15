"""Validation: predict's own path over a labelled split, scored by exact polygon IoU."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from ultralytics.nn.tasks import BaseModel
from ultralytics.utils import TQDM, colorstr
from ultralytics.utils.plotting import plot_images

from jcpb_yolo import processes
from jcpb_yolo.backends.base import Network
from jcpb_yolo.backends.loading import load_network
from jcpb_yolo.backends.torch import TorchNetwork
from jcpb_yolo.compat.metrics import Metrics
from jcpb_yolo.data.batches import collate, collate_labels, to_device
from jcpb_yolo.data.objects import Example, objects_in
from jcpb_yolo.detect.detector import Detector, Input
from jcpb_yolo.detect.limits import warn_of_limits
from jcpb_yolo.detect.request import SceneRequest
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.evaluation.headings import heading_figures
from jcpb_yolo.evaluation.matching import Outlines
from jcpb_yolo.evaluation.report import write_report
from jcpb_yolo.evaluation.scorecard import HEADER, Scorecard
from jcpb_yolo.imagery.warping import WarpedScene
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.predict.outputs import open_outputs, wanted_outputs
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.predict.predictor import Callbacks
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import ValSettings
from jcpb_yolo.sources.finding import sources_of
from jcpb_yolo.sources.reading import SourceReader, stop_at_failure
from jcpb_yolo.zoom.rule import Zoom

_PLOTTED_BATCHES = 3


class Validator:
    """Callbacks get this object, as in Ultralytics."""

    def __init__(self, settings: ValSettings, samples: list[Sample], save_dir: Path, callbacks: Callbacks) -> None:
        self.args = settings
        self.samples = samples
        self.save_dir = save_dir
        self.callbacks = callbacks
        self.sources = sources_of([sample.image for sample in samples])
        self.metrics = Metrics()
        self.remark = ""  # for the report, if these are no held-out images
        self.plots: dict[Path, object] = {}
        self.loss: dict[str, float] = {}
        self._batch_losses: dict[int, dict[str, float]] = {}  # by the id of a batch's first input

    def __call__(self, network: Network, training: bool = False) -> dict[str, float]:
        """Score `network`. In `training`, also measure its losses, and write nothing."""
        self.network = network
        self.names = network.names
        self.training = training
        self.batch_i = 0
        self.loss = {}
        self.scaling = self.args.scaling(network.profile.scaling)
        self.run_callbacks("on_val_start")
        found = self._detect()
        card = Scorecard(self.samples, list(map(Outlines.of, found)), self.names, self.args.protocol)
        card.remarks += filter(None, [self.remark])
        card.headings = heading_figures(card.images, found) if network.profile.has_front else {}
        self.metrics.fill(card, self.args.conf)
        self.metrics.speed = self.speed
        self.metrics.save_dir = self.save_dir
        self.best_conf = {score.index: score.best_conf for score in card.classes}
        card.log(per_class=self.args.verbose and not training)
        if not (training or processes.RANK):
            self._write_outputs(found)
            self._save(card)
        self.run_callbacks("on_val_end")
        return self.metrics.results_dict

    def run_callbacks(self, event: str) -> None:
        for callback in self.callbacks.get(event, ()):
            callback(self)

    def on_plot(self, name: str | Path, data: object = None) -> None:
        self.plots[Path(name)] = {"data": data}

    def _detect(self) -> list[Detections]:
        """Each sample's. Under torchrun, every process does a share and gets them all."""
        detector = Detector.for_run(self.network, self.args)
        detector.after_batch = self._after_batch
        detector.forward = self._forward_with_losses if self.training else None
        own = self._own_shards(detector)
        reader = SourceReader(self.sources, self.scaling, stop_at_failure, min(self.network.readers, self.args.workers))
        found = {}
        limits = []
        speed = Counter[str]()
        scales = []
        with closing(detector.run(map(self._on_labelled_ground, reader.requests(own)))) as requests:
            for request in TQDM(requests, desc=HEADER, total=len(own)):
                request.scene.close()
                if request.failure:
                    raise request.failure
                classes = request.detections.classes * (not self.args.single_cls)
                found[request.index] = replace(request.detections, classes=classes)
                limits += [(key, request.name) for key in request.limits]
                scales.append(request.scale)
                speed.update({stage: time / len(own) for stage, time in request.speed.items()})
        self.speed = dict(speed)
        losses = Counter[str]()
        batches = 0
        for own_found, own_loss, own_batches in processes.gathered((found, self.loss, self.batch_i)):
            found = found | own_found
            batches = batches + own_batches
            losses.update(own_loss)
        self.loss = {name: total / batches for name, total in losses.items()}
        if not self.training:
            _log_scales([scale for part in processes.gathered(scales) for scale in part if scale])
            warn_of_limits((limit for part in processes.gathered(limits) for limit in part), self.args.max_det)
        return [found[index] for index in range(len(self.samples))]

    def _on_labelled_ground(self, request: SceneRequest) -> SceneRequest:
        request.wanted = self.samples[request.index].ground
        return request

    def _own_shards(self, detector: Detector) -> dict[int, int]:
        """This process's samples, with their shards. Images of one shape lie side by side, to fill the batches."""
        rule = detector.rule
        plans = []
        for sample in self.samples:
            passes = detector.planner.plan(
                sample.size, rule.settled(sample.size, None) or rule.as_in_training(sample.size)
            )
            plans.append((passes[0][0].canvas, sum(map(len, passes))))
        order = sorted(range(len(plans)), key=lambda index: plans[index][0])
        shards = processes.shards(plans[index][1] / (detector.batch or self.network.largest_batch) for index in order)
        return {index: shard for index, shard in zip(order, shards, strict=True) if processes.is_own(shard)}

    def _after_batch(self, inputs: list[Input]) -> None:
        self.run_callbacks("on_val_batch_start")
        if self.training:  # summed here, in order, so that rounding repeats
            for name, value in self._batch_losses.pop(id(inputs[0])).items():
                self.loss[name] = self.loss.get(name, 0.0) + value
        elif self.args.plots and not processes.RANK and self.batch_i < _PLOTTED_BATCHES:
            self._plot(inputs)
        self.batch_i += 1
        self.run_callbacks("on_val_batch_end")

    def _forward_with_losses(self, inputs: list[Input], images: np.ndarray) -> Sequence[np.ndarray]:
        network = self.network
        assert isinstance(network, TorchNetwork)
        model: BaseModel = network.module
        objects = [self._example(item).objects for item in inputs]
        height, width, channels = images.shape[1:]

        def measure(raw: object, rows: list[int]) -> None:
            batch = to_device(collate_labels([objects[row] for row in rows], width, height), network.device)
            batch["img"] = torch.empty(len(rows), channels, height, width, device="meta")  # only its shape is read
            terms = model.loss(batch, raw)[1]
            self._batch_losses[id(inputs[0])] = dict(zip(terms, torch.stack([*terms.values()]).tolist(), strict=True))

        return network(images, measure)

    def _example(self, item: Input) -> Example:
        view, matrix = item.view, item.view.matrix
        (x0, y0), (x1, y1) = np.sort(np.reshape(view.window, (2, 2)) @ matrix[:2, :2].T + matrix[:2, 2], axis=0)
        sample = self.samples[item.request.index]
        if isinstance(shown := item.request.shown, WarpedScene):
            sample = sample.moved(shown.matrix, shown.size)
        return Example(
            item.image,
            objects_in(sample, matrix, (x0, y0, x1, y1), self.network.profile.has_front),
            item.request.name,
        )

    def _plot(self, inputs: list[Input]) -> None:
        batch = collate([self._example(item) for item in inputs])
        found = Detections.concatenate([item.outcome.found.transformed(item.view.matrix) for item in inputs])
        predicted = {
            "img": batch["img"],
            "bboxes": found.boxes,
            "conf": found.scores,
            "cls": found.classes,
            "batch_idx": np.repeat(np.arange(len(inputs)), [len(item.outcome.found) for item in inputs]),
        }
        for kind, labels in (("labels", dict(batch)), ("pred", predicted)):
            file = self.save_dir / f"val_batch{self.batch_i}_{kind}.jpg"
            plot_images(
                labels, paths=batch["im_file"], fname=file, names=self.names, on_plot=self.on_plot, threaded=False
            )

    def _write_outputs(self, found: list[Detections]) -> None:
        with ExitStack() as stack:
            for output in open_outputs(wanted_outputs(self.args), self.save_dir, self.args, self.network, stack):
                for source, sample, own in zip(self.sources, self.samples, found, strict=True):
                    output.write(Prediction.without_pixels(source, own, self.names, size=sample.size))

    def _save(self, card: Scorecard) -> None:
        card.save(self.save_dir)
        if self.args.plots:
            self.metrics.plot(self.save_dir, self.on_plot)
            title = f"{Path(self.args.model or 'model').name} on {Path(self.args.data or '').name}, {self.args.split}"
            write_report(card, self.save_dir / "report.html", title, self.scaling)
        LOGGER.info("Speed: " + ", ".join(f"{t:.1f}ms {stage}" for stage, t in self.speed.items() if t) + " per image")
        LOGGER.info(f"Results saved to {colorstr('bold', self.save_dir)}")


def validate(
    model: torch.nn.Module | str, settings: ValSettings, kind: type[Validator] | None, callbacks: Callbacks
) -> Metrics:
    """Score `model`, a module or the path of an export, with the validator class `kind` or ours."""
    if settings.predictions:
        raise InputError("predictions= takes no model: call jcpb_yolo.commands.scoring.score_predictions")
    if settings.visit:
        raise InputError("visit= is for scoring a layer, given as predictions=")
    network = load_network(model, settings)
    samples, _, remark = scored_samples(settings, list(network.names.values()), network.profile)
    validator = (kind or Validator)(settings, samples, processes.from_first(settings.claim_save_dir), callbacks)
    validator.remark = remark
    validator(network)
    return validator.metrics


def _log_scales(scales: list[Zoom]) -> None:
    for reason in dict.fromkeys(scale.reason for scale in scales):
        own = sorted(scale for scale in scales if scale.reason == reason)
        if reason == "probe" or not all(scale.is_whole for scale in own):
            LOGGER.info(f"Scale of {len(own)} images, at the median: {own[len(own) // 2]}")
