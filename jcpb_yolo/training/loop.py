"""The training loop. `last.pt` can be resumed from before the first epoch until the last report is written."""

import math
import random
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from ultralytics.utils import TQDM
from ultralytics.utils.autobatch import check_train_batch_size
from ultralytics.utils.torch_utils import EarlyStopping, attempt_compile, init_seeds, unset_deterministic

from jcpb_yolo import processes
from jcpb_yolo.backends.loading import load_network, wrap
from jcpb_yolo.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from jcpb_yolo.compat.arguments import engine_values
from jcpb_yolo.data.batches import Batch
from jcpb_yolo.nn.devices import choose_device, choose_layout
from jcpb_yolo.nn.heads.base import Head
from jcpb_yolo.nn.heads.jcpb import JCPB
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.orienting import orient
from jcpb_yolo.predict.predictor import Callbacks
from jcpb_yolo.runtime import HOST_CORES, LOGGER
from jcpb_yolo.settings import TrainSettings
from jcpb_yolo.training.amp import choose_precision
from jcpb_yolo.training.average import RunningAverage
from jcpb_yolo.training.distillation import Teacher
from jcpb_yolo.training.folder import RunFolder
from jcpb_yolo.training.gradient_layout import keep_gradients_channels_last
from jcpb_yolo.training.graphed import GraphedGradients, GraphedUpdate
from jcpb_yolo.training.guard import LossGuard
from jcpb_yolo.training.loader import TrainingLoader
from jcpb_yolo.training.loggers import Loggers
from jcpb_yolo.training.memory import keeping_freed_memory
from jcpb_yolo.training.optimizer import build_optimizer
from jcpb_yolo.training.schedule import Schedule, first_averaged_epoch
from jcpb_yolo.training.setup import TrainingData, set_training_mode
from jcpb_yolo.training.state import restore, restore_labels, state_of
from jcpb_yolo.training.step import Step
from jcpb_yolo.validation import Validator
from jcpb_yolo.zoom.rule import describe_scale
from jcpb_yolo.zoom.training import with_object_sizes

_PLOTTED_BATCHES = 3  # at the start, and when mosaic ends
_ORIENTED_AFTER = (0.3, 0.6)  # shares of a run
_FEWEST_TIMED_EPOCHS = 2  # the first steps are slow, so their pace must not end a run
_MOST_HALVINGS = 3  # of a batch that doesn't fit the GPU


class Trainer:
    """Callbacks get this object. It has the attributes that they read on Ultralytics' trainer, and `stop`."""

    def __init__(
        self,
        settings: TrainSettings,
        model: OrientedModel,
        data: TrainingData,
        resumed: Checkpoint | None,
        callbacks: Callbacks,
    ) -> None:
        self.model = model
        self.dataset = data
        self.callbacks = callbacks
        self.data = {"names": data.names, "nc": len(data.names)}
        self._stored = resumed.training if resumed else None
        first_averaged_epoch(settings.epochs, settings.swa)  # refuses a bad swa= before the folder exists
        self.device = choose_device(settings)
        self.layout = choose_layout(settings, self.device)
        self._teacher = Teacher.for_run(settings, model, self.device, self.layout)
        self._loggers = Loggers()
        self.folder = folder = RunFolder(settings, self._stored["results"] if self._stored else "")
        self.save_dir = folder.path
        self.wdir = folder.last.parent
        self.csv = folder.csv
        self.plots = folder.plots
        self.last = folder.last
        self.best = folder.best
        resume = str(resumed.path) if resumed else False
        self.args = replace(settings, save_dir=str(folder.path), name=folder.path.name, resume=resume)
        self.epoch = -1
        self.start_epoch = 0
        self.stop = False
        self.orientings = 0  # how often the model has oriented the upright labels
        self._saved_epoch = -1
        self.metrics: dict[str, float] = {}
        self.fitness: float | None = None
        self.best_fitness: float | None = None
        self.epoch_time: float | None = None

    def train(self) -> None:
        with closing(self.folder), keeping_freed_memory() if self.device.type == "cpu" else nullcontext():
            try:
                self._set_up()
                self.train_time_start = time.time()
                self.run_callbacks("on_train_start")
                while not self.stop:
                    start = time.time()
                    self.epoch += 1
                    self.run_callbacks("on_train_epoch_start")
                    self._orient_labels()
                    self._train_epoch_within_memory()
                    self.run_callbacks("on_train_epoch_end")
                    self._validate()
                    self._record_epoch()
                    self.epoch_time = time.time() - start
                    self.run_callbacks("on_fit_epoch_end")
                    self.stop = any(processes.gathered(self.stop))
                self._finish()
            finally:
                unset_deterministic()
                self._loggers.abandon()
                self.run_callbacks("teardown")

    def _orient_labels(self) -> None:
        """Once the model knows the objects, their upright labels become oriented ones, and train as any others do."""
        due = sum(self.epoch >= share * self.epochs for share in _ORIENTED_AFTER)
        if due <= self.orientings or not self.dataset.has_upright:
            return
        average = self.ema.ema.eval()
        processes.copy_from_first(average.buffers())
        oriented = [own.sample for own in orient(self.dataset.train, self._validated, self.validator.args)]
        self.dataset = replace(self.dataset, oriented=oriented)
        self.orientings = due
        average.profile = self.model.profile = with_object_sizes(self.model.profile, oriented)
        self._set_up_loader()

    def _train_epoch(self) -> None:
        """Its random states depend on its number alone, so that resuming changes nothing."""
        settings = self.args
        epoch = self.epoch
        sampler = self.train_loader.sampler
        sampler.epoch = epoch
        sampler.may_mix = epoch < self.epochs - self._schedule.close_mosaic
        seed = int(np.random.default_rng([settings.seed, epoch]).integers(1 << 31))
        random.seed(seed)
        torch.manual_seed(seed + processes.RANK)
        set_training_mode(self.model, settings)
        self._guard.start_epoch(epoch)

        progress = TQDM(self.train_loader)
        waiting = 0
        for index, batch in enumerate(progress):
            self.run_callbacks("on_train_batch_start")
            self._schedule.set_rates(self.optimizer, epoch, index)
            self._guard.add(self.accumulate(self.preprocess_batch(batch)), batch["im_file"])
            waiting += 1
            if self._schedule.is_step_due(epoch, index, waiting):
                waiting = 0
                self.step.sum_over_processes()
                self.update(0.0 if self._schedule.is_averaged(epoch) else self.ema.next_share())
            self._show(progress, batch, index)
            self.run_callbacks("on_train_batch_end")
            if not waiting and self._is_stopped_early((index + 1) / len(self.train_loader)):
                break

        self._guard.read_all()
        if self._schedule.is_averaged(epoch):
            self._schedule.add_to_average(self.ema.ema, self.model, epoch)
        if hasattr(self.model.criterion, "update"):  # the stock loss
            self.model.criterion.update()
        if not torch.cat([tensor.flatten() for tensor in self.ema.followed]).isfinite().all():
            advice = "the last checkpoint is sound. Try a lower lr0, or amp=False"
            raise FloatingPointError(f"training diverged in epoch {epoch + 1}; {advice}")

    def preprocess_batch(self, batch: Batch) -> Batch:
        """The images go to the device, as floats."""
        images = batch["img"].to(self.device, non_blocking=self.device.type == "cuda")
        images = images.to(torch.float32, memory_format=self.layout).div_(255)
        if spread := self.args.multi_scale:
            stride = max(int(self.model.stride.max()), 32)
            side = max(round(self.args.side * random.uniform(1 - spread, 1 + spread) / stride), 1) * stride
            images = torch.nn.functional.interpolate(images, (side, side), mode="bilinear")
        return batch | {"img": images}

    def _validate(self) -> None:
        is_last = self.stop or self.epoch + 1 >= self.epochs
        if not (self.args.val or is_last or self.stopper.possible_stop):
            unmeasured = [*self.validator.metrics.keys, *(f"val/{name}" for name in self._val_loss_names)]
            self.metrics = dict.fromkeys(unmeasured, math.nan)
            return
        average = self.ema.ema.eval()
        processes.copy_from_first(average.buffers())  # each process has its own BatchNorm statistics
        self.metrics = self.validator(self._validated, training=True)
        losses = {name: self.validator.loss[name] for name in self._val_loss_names}
        self.metrics |= self.label_loss_items(losses, "val")
        self.fitness = self.metrics.pop("fitness")
        best_conf = tuple(self.validator.best_conf.get(index, 0.0) for index in average.names)
        average.profile = replace(average.profile, best_conf=best_conf)
        self.best_fitness = max(self.fitness, self.best_fitness or 0.0)

    def _record_epoch(self) -> None:
        settings = self.args
        self.stop |= self.stopper(self.epoch + 1, self.fitness) or self.epoch + 1 >= self.epochs
        if not processes.RANK:
            self.save_metrics(self.label_loss_items(self.tloss) | self.metrics | self.lr)
            if settings.save or self.stop:
                self.save_model()
                self.run_callbacks("on_model_save")
        if settings.time and not self.stop:
            self._fit_to_time(1.0)
            self._schedule.epochs = max(self.epochs, self.epoch + 2)  # it has not stopped, so another begins

    def _fit_to_time(self, progress: float) -> float:
        """Plan as many epochs as `time=` allows, at the pace so far. Returns the share of that time that is used."""
        assert self.args.time
        used = processes.from_first(lambda: time.time() - self.train_time_start) / (3600 * self.args.time)
        if not self._schedule.is_averaged(self.epoch):  # the average needs its count to stay
            fitting = round((self.epoch - self.start_epoch + progress) / used)
            self._schedule.epochs = max(self.start_epoch + fitting, self.epoch + 1, _FEWEST_TIMED_EPOCHS)
        return used

    def save_metrics(self, metrics: dict[str, float]) -> None:
        self.folder.add_row(self.epoch, time.time() - self.train_time_start, metrics)
        self._loggers.log(self.epoch + 1, metrics)

    def save_model(self) -> None:
        self._saved_epoch = self.epoch
        if self.best_fitness == self.fitness:
            save_checkpoint(self.best, self.ema.ema, self._arguments)
        if self.args.save_period > 0 and self.epoch % self.args.save_period == 0:
            self._save_resumable(self.wdir / f"epoch{self.epoch}.pt")
        self._save_resumable(self.last)

    def _save_resumable(self, path: Path) -> None:
        save_checkpoint(path, self.ema.ema, self._arguments, state_of(self))

    def _finish(self) -> None:
        if not processes.RANK and self._saved_epoch < self.epoch >= self.start_epoch:  # a callback stopped it since
            self.save_model()
        processes.gathered(None)  # the first process has saved
        hours = (time.time() - self.train_time_start) / 3600
        file = self.best if self.best.exists() else self.last
        LOGGER.info(
            f"\n{self.epoch + 1 - self.start_epoch} epochs completed in {hours:.3f} hours.\nValidating {file}..."
        )
        self.metrics = self.validator(load_network(load_checkpoint(file).model, self.validator.args))
        self.metrics.pop("fitness")
        if not processes.RANK:
            if self.args.plots:
                self.folder.plot_results()
            self.run_callbacks("on_train_end")
            self._loggers.finish([file, *sorted(self.save_dir.glob("*.png"))])
            save_checkpoint(self.last, self.ema.ema, self._arguments)  # no longer one to resume
        processes.gathered(None)

    def _set_up(self) -> None:
        settings = self.args
        model = self.model
        data = self.dataset
        self.run_callbacks("on_pretrain_routine_start")
        init_seeds(settings.seed, deterministic=settings.deterministic)
        model.to(self.device, memory_format=self.layout)
        processes.copy_from_first(model.state_dict().values())
        model.args = SimpleNamespace(**engine_values(settings))
        model.class_weights = data.class_weights(settings.cls_pw).to(self.device) if settings.cls_pw else None
        self._precision = choose_precision(settings, self.device, float(model.model[-1].stride.max()))
        self.amp = self._precision != torch.float32
        if settings.batch < 1:
            side = math.ceil(settings.side * (1 + settings.multi_scale) / 32) * 32
            amp = self.amp and self._precision
            batch = check_train_batch_size(model, side, amp, settings.batch, dataset_size=len(data.train))
            self.args = settings = replace(settings, batch=batch)
        if self._stored:
            restore_labels(self, self._stored)
        self._set_up_batches()
        if isinstance(head := model.model[-1], Head):
            head.fit_to(torch.from_numpy(self._views.unposed_boxes()))

        self.optimizer = build_optimizer(model, settings, self._precision)
        self.ema = RunningAverage(model)
        if self.device.type == "cpu" and self.layout == torch.channels_last and not settings.compile:
            keep_gradients_channels_last(model)
        self.stopper = EarlyStopping(settings.patience)
        self._guard = LossGuard()
        if self._stored:
            restore(self, self._stored)
        self._set_up_step()
        self.metrics = dict.fromkeys(self.validator.metrics.keys, math.nan)
        if not processes.RANK:
            self.folder.start(settings)
            self._loggers.start(settings, self.start_epoch)
            if settings.plots:
                self.folder.plot_labels(data.train, data.names)
            if settings.save and not self.last.exists():  # under exist_ok, it may be what this run starts from
                self._save_resumable(self.last)
        LOGGER.info(describe_scale(model.profile, data.names))
        LOGGER.info(f"Training on {len(data.train)} images and validating on {len(data.val)}, on {self.device}.")
        LOGGER.info(f"Logging results to {self.save_dir}")
        self.run_callbacks("on_pretrain_routine_end")

    def _set_up_loader(self) -> None:
        settings = self.args
        is_cuda = self.device.type == "cuda"
        self._views = self.dataset.views(settings, self.model.profile, self.workers)
        own_batch = int(settings.batch) // processes.COUNT
        full_batches = self._replays_gradients or bool(settings.compile)
        self.train_loader = TrainingLoader(self._views, own_batch, self.workers, is_cuda, full_batches)
        self._schedule = Schedule(settings, len(self.train_loader), self.epochs)

    def _set_up_batches(self) -> None:
        self._set_up_loader()
        self.validator = Validator(self.args.for_validation(), self.dataset.val, self.save_dir, self.callbacks)
        if self.dataset.scores_itself:
            self.validator.remark = "This is the image that was trained on, so the scores are too good."

    def _set_up_step(self) -> None:
        settings, model = self.args, self.model
        network = attempt_compile(model, self.device, mode=settings.compile)
        step = Step(model, self.optimizer, self.ema, self._precision, network, settings.max_grad_norm, self._teacher)
        self.step = step
        if step.loss_scale and self._stored and self._stored["scaler"]:
            step.loss_scale.load_state_dict(self._stored["scaler"])
        self.accumulate: Callable[[Batch], Tensor] = step.accumulate
        self.update: Callable[[float], None] = step.update
        if self._replays_gradients:
            self.accumulate = GraphedGradients(step)
        if self._uses_graphs and GraphedUpdate.suits(step):
            self.update = GraphedUpdate(step)
        self.ema.ema.end2end = settings.nms is False
        # The average changes in place, so a GPU's graphs of it serve every epoch.
        self._validated = wrap(self.ema.ema, self.device, model.profile, self.validator.args)

    @property
    def _uses_graphs(self) -> bool:
        return self.args.cuda_graph and self.device.type == "cuda"

    @property
    def _replays_gradients(self) -> bool:
        has_fixed_shapes = isinstance(self.model.model[-1], JCPB) and not (self.args.compile or self.args.multi_scale)
        return self._uses_graphs and has_fixed_shapes and not self._teacher

    def _train_epoch_within_memory(self) -> None:
        for halvings_left in range(_MOST_HALVINGS, -1, -1):
            try:
                return self._train_epoch()
            except torch.OutOfMemoryError:
                if not halvings_left or self.epoch > self.start_epoch or processes.COUNT > 1 or self.args.batch == 1:
                    raise
            self.args = replace(self.args, batch=self.batch_size // 2)
            LOGGER.warning(f"The GPU's memory is full. Starting the epoch again with batch={self.args.batch}.")
            self._set_up_batches()
            self._set_up_step()
            torch.cuda.empty_cache()

    def _is_stopped_early(self, progress: float) -> bool:
        """By `time=` or a callback. With several processes, a callback takes effect at the epoch's end."""
        if self.args.time and self._fit_to_time(progress) > 1:
            self.stop = True
            return True
        return self.stop and processes.COUNT == 1

    def _show(self, progress: TQDM, batch: Batch, index: int) -> None:
        if index == 0:
            LOGGER.info("\n" + "".join(f"{title:>11}" for title in ("Epoch", "GPU_mem", *self.loss_names, "Instances")))
        memory = torch.cuda.memory_reserved(self.device) / 2**30 if self.device.type == "cuda" else 0
        cells = [f"{self.epoch + 1}/{self.epochs}", f"{memory:.3g}G", *(f"{loss:.4g}" for loss in self._guard.mean)]
        progress.set_description("".join(f"{cell:>11}" for cell in (*cells, len(batch["cls"]))))
        is_plotted = index < _PLOTTED_BATCHES and self.epoch in {0, self.epochs - self._schedule.close_mosaic}
        if is_plotted and self.args.plots and not processes.RANK:
            self.folder.plot_batch(batch, self.epoch * len(self.train_loader) + index, self.dataset.names)

    def run_callbacks(self, event: str) -> None:
        for callback in self.callbacks.get(event, ()):
            callback(self)

    def label_loss_items(self, loss_items: dict[str, float], prefix: str = "train") -> dict[str, float]:
        return {f"{prefix}/{name}": round(float(value), 5) for name, value in loss_items.items()}

    @property
    def workers(self) -> int:
        """Loader processes. A CPU's cores are better spent on the network."""
        return 0 if self.device.type in {"cpu", "mps"} else min(self.args.workers, HOST_CORES)

    @property
    def epochs(self) -> int:
        return self._schedule.epochs if hasattr(self, "_schedule") else self.args.epochs

    @property
    def _arguments(self) -> dict[str, object]:
        """What a checkpoint records."""
        return self.args.as_dict() | {"epochs": self.epochs, "close_mosaic": self._schedule.close_mosaic}

    @property
    def batch_size(self) -> int:
        return int(self.args.batch)

    @property
    def loss_names(self) -> tuple[str, ...]:
        return self.step.loss_names

    @property
    def _val_loss_names(self) -> list[str]:
        return [name for name in self.loss_names if name != "dis_loss"]

    @property
    def tloss(self) -> dict[str, float]:
        """The epoch's mean losses so far."""
        return dict(zip(self.loss_names, self._guard.mean, strict=False))

    @property
    def loss_items(self) -> dict[str, float]:
        return dict(zip(self.loss_names, self._guard.latest, strict=False))

    @property
    def loss(self) -> float:
        return self._guard.latest.sum() * self.batch_size

    @property
    def lr(self) -> dict[str, float]:
        return {f"lr/pg{index}": group["lr"] for index, group in enumerate(self.optimizer.param_groups)}
