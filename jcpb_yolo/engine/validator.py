"""Validation: predict's own path over a labelled split, scored by exact polygon IoU."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.models.yolo.obb import OBBValidator
from ultralytics.utils import TQDM, colorstr
from ultralytics.utils.plotting import plot_images

from jcpb_yolo import processes
from jcpb_yolo.arguments import Arguments
from jcpb_yolo.data.augment import Example, objects_in
from jcpb_yolo.engine.batches import collate
from jcpb_yolo.engine.isolation import Isolated
from jcpb_yolo.engine.metrics import Metrics
from jcpb_yolo.engine.network import Network, load_network
from jcpb_yolo.engine.options import resolve
from jcpb_yolo.errors import InputError
from jcpb_yolo.evaluation.matching import Detections
from jcpb_yolo.evaluation.report import write_report
from jcpb_yolo.evaluation.scorecard import HEADER, Scorecard
from jcpb_yolo.geometry import transform_boxes
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.scale import Scale
from jcpb_yolo.inference.detector import Detector, Input, Job
from jcpb_yolo.inference.limits import warn_of_limits
from jcpb_yolo.inference.outputs import open_outputs
from jcpb_yolo.inference.prediction import Prediction
from jcpb_yolo.inference.series import FileBlock
from jcpb_yolo.inference.sources import find_sources
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.runtime import LOGGER

_PLOTTED_BATCHES = 3
_SAVED_BY_VAL = ("save_txt", "save_json", "save_csv", "save_dota")


class Validator(Isolated, OBBValidator):
    """Replaces the engine's loop, which takes one input per image and matches by ProbIoU; keeps its callbacks."""

    def __init__(self, arguments: Arguments, samples: list[Sample], save_dir: Path, callbacks: Any = None) -> None:
        super().__init__(save_dir=save_dir, args=arguments.engine | {"imgsz": 32}, _callbacks=callbacks)
        self.args.imgsz = arguments.engine["imgsz"]  # the engine would square an [h, w]
        self.arguments, self.settings, self.samples, self.metrics = arguments, arguments.settings, samples, Metrics()

    def __call__(self, trainer: Any = None, network: Any = None) -> dict[str, float]:
        """Score the trainer's averaged weights, with their losses, or else a loaded `network`."""
        self.training = network is None
        if network is None:
            trainer.ema.ema.end2end = self.args.nms is False
            network = Network(trainer.ema.ema.eval(), trainer.device, trainer.profile)
        self.network, self.names, self.batch_i = network, network.names, 0
        self.scaling = self.settings.scaling(network.profile.scaling)
        self.loss: dict[str, float] = {}
        self.run_callbacks("on_val_start")
        found = self._detect()
        card = Scorecard(self.samples, list(map(Detections.from_rows, found)), self.names, self.settings.protocol)
        self.metrics.fill(card, self.args.conf)
        self.metrics.speed, self.metrics.save_dir = self.speed, self.save_dir
        card.log(per_class=self.args.verbose and not self.training)
        results = self.metrics.results_dict
        if self.training:
            losses = {name: self.loss[name] for name in trainer.loss_names}
            results |= trainer.label_loss_items(losses, prefix="val")
        elif not processes.RANK:
            self._write_outputs(found)
            self._save(card)
        self.run_callbacks("on_val_end")
        return results

    def _detect(self) -> list[np.ndarray]:
        """Each sample's rows. Under torchrun, every process does a share and gets them all."""
        detector = Detector.for_run(self.network, self.arguments)
        detector.after_batch = self._after_batch
        # Images of one shape side by side fill the batches.
        rule, plans = detector.rule, []
        for sample in self.samples:
            passes = detector.planner.plan(sample.size, rule.settled(sample.size, None) or rule.ladder(sample.size)[-1])
            plans.append((passes[0][0].canvas, sum(map(len, passes))))
        order = sorted(range(len(plans)), key=lambda i: plans[i][0])
        parcels = processes.parcels(plans[i][1] / self.arguments.engine["batch"] for i in order)
        own = {index: parcel for index, parcel in zip(order, parcels, strict=True) if processes.is_own(parcel)}
        found, limits, speed, scales = {}, [], Counter[str](), []
        with closing(detector.run(self._jobs(own))) as jobs:
            for job in TQDM(jobs, desc=HEADER, total=len(own)):
                job.scene.close()
                if job.failure:
                    raise job.failure
                if self.args.single_cls:
                    job.detections[:, 6] = 0
                found[job.origin] = job.detections
                limits += [(key, job.name) for key in job.limits]
                scales.append(job.scale)
                speed.update({stage: time / len(own) for stage, time in job.speed.items()})
        self.speed, losses, batches = dict(speed), Counter[str](), 0
        for part in processes.gathered((found, limits, self.loss, self.batch_i)):
            found, batches = found | part[0], batches + part[3]
            limits = limits + part[1]
            losses.update(part[2])
        self.loss = {name: total / batches for name, total in losses.items()}
        if not self.training:
            _log_scales([scale for part in processes.gathered(scales) for scale in part if scale])
            warn_of_limits(limits, self.args.max_det)
        return [found[index] for index in range(len(order))]

    def _write_outputs(self, found: list[np.ndarray]) -> None:
        options = self.arguments.namespace()
        keys = [key for key in _SAVED_BY_VAL if getattr(options, key)]
        sources = {item.location: item for item in find_sources([s.image for s in self.samples])} if keys else {}
        with ExitStack() as stack:
            for output in open_outputs(keys, self.save_dir, options, self.names, stack):
                for sample, rows in zip(self.samples, found, strict=True):
                    output.write(Prediction.without_pixels(sources[sample.image], rows, self.names, size=sample.size))

    def _jobs(self, parcels: dict[int, int]) -> Iterator[Job]:
        blocks = FileBlock.for_each([sample.image for sample in self.samples], self.scaling)
        for index, parcel in parcels.items():
            image = self.samples[index].image
            yield Job(open_scene(image, self.scaling), str(image), index, parcel, blocks[image])

    def _after_batch(self, inputs: list[Input]) -> None:
        self.run_callbacks("on_val_batch_start")
        is_plotted = self.args.plots and not (self.training or processes.RANK) and self.batch_i < _PLOTTED_BATCHES
        if self.training or is_plotted:
            batch = collate([self._example(item) for item in inputs])
        if self.training:
            on_device = {k: v.to(self.network.device) if torch.is_tensor(v) else v for k, v in batch.items()}
            with torch.inference_mode():
                for name, value in self.network.module.loss(on_device, self.network.last_output)[1].items():
                    self.loss[name] = self.loss.get(name, 0.0) + float(value)
        if is_plotted:
            self._plot(batch, inputs)
        self.batch_i += 1
        self.run_callbacks("on_val_batch_end")

    def _example(self, item: Input) -> Example:
        view, matrix = item.view, item.view.matrix
        (x0, y0), (x1, y1) = np.sort(np.reshape(view.window, (2, 2)) @ matrix[:2, :2].T + matrix[:2, 2], axis=0)
        return Example(item.image, objects_in(self.samples[item.job.origin], matrix, (x0, y0, x1, y1)), item.job.name)

    def _plot(self, batch: dict[str, Any], inputs: list[Input]) -> None:
        rows = np.concatenate([item.found for item in inputs])
        predicted = {
            "img": batch["img"],
            "bboxes": np.concatenate([transform_boxes(item.found[:, :5], item.view.matrix) for item in inputs]),
            "conf": rows[:, 5],
            "cls": rows[:, 6],
            "batch_idx": np.repeat(np.arange(len(inputs)), [len(item.found) for item in inputs]),
        }
        for kind, labels in (("labels", dict(batch)), ("pred", predicted)):
            file = self.save_dir / f"val_batch{self.batch_i}_{kind}.jpg"
            plot_images(
                labels, paths=batch["im_file"], fname=file, names=self.names, on_plot=self.on_plot, threaded=False
            )

    def _save(self, card: Scorecard) -> None:
        card.save(self.save_dir)
        if self.args.plots:
            self.metrics.plot(self.save_dir, self.on_plot)
            title = f"{Path(self.args.model or 'model').name} on {Path(self.args.data).name}, {self.args.split}"
            write_report(card, self.save_dir / "report.html", title, self.scaling)
        LOGGER.info("Speed: " + ", ".join(f"{t:.1f}ms {stage}" for stage, t in self.speed.items() if t) + " per image")
        LOGGER.info(f"Results saved to {colorstr('bold', self.save_dir)}")


def _log_scales(scales: list[Scale]) -> None:
    for reason in dict.fromkeys(scale.reason for scale in scales):
        own = sorted(scale for scale in scales if scale.reason == reason)
        if reason == "probe" or not all(scale.is_whole for scale in own):
            LOGGER.info(f"Scale of {len(own)} images, at the median: {own[len(own) // 2]}")


def validate(model: Any, inherited: dict[str, Any], given: dict[str, Any], kind: Any, callbacks: Any) -> Metrics:
    """Score `model`, a module or the path of an export, with the validator class `kind` or ours."""
    arguments = resolve("val", inherited | {"rect": True}, given)
    if arguments.settings.predictions:
        raise InputError("predictions= takes no model: call jcpb_yolo.tools.scoring.score_predictions")
    network = load_network(model, arguments.namespace())
    samples, _ = scored_samples(arguments.as_dict(), list(network.names.values()), network.profile)
    validator = (kind or Validator)(arguments, samples, processes.from_first(arguments.claim_save_dir), callbacks)
    validator(network=network)
    return validator.metrics
