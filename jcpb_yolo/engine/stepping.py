"""The trainer's part that decides each step: its random state, its rate, and whether it is taken at all."""

import random
from typing import Any

import numpy as np
import torch
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.utils.torch_utils import unwrap_model

from jcpb_yolo import processes
from jcpb_yolo.arguments import Arguments
from jcpb_yolo.engine.divergence import LossGuard
from jcpb_yolo.engine.recipe import speed_up
from jcpb_yolo.engine.schedule import Schedule
from jcpb_yolo.nn.backbones import Timm
from jcpb_yolo.nn.heads.base import Head
from jcpb_yolo.runtime import LOGGER

_MOST_SKIPPED_STEPS = 10


class TakesSteps(BaseTrainer):
    arguments: Arguments
    accumulate: int
    tloss: Any  # the engine's running means of the epoch's losses
    skipped_steps = 0  # in a row

    def _build_train_pipeline(self) -> None:
        BaseTrainer._build_train_pipeline(self)
        self.batches_per_step, self.accumulate = self.accumulate, 1  # so the engine offers a step after every batch

    def build_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        optimizer = super().build_optimizer(*args, **kwargs)
        head, fresh_rate = unwrap_model(self.model).model[-1], self.arguments.settings.fresh_rate
        if isinstance(head, Head) and fresh_rate != 1:
            speed_up(optimizer, head.fresh_parameters(), fresh_rate)
        for group in optimizer.param_groups:
            if "betas" in group:
                group["betas"] = group["betas"][0], self.arguments.settings.beta2
            if type(optimizer) in {torch.optim.Adam, torch.optim.AdamW} and self.device.type == "cpu":
                group["fused"] = True
        return optimizer

    def _setup_scheduler(self) -> None:
        self.schedule = Schedule(self.epochs, self.arguments.settings, self.args.lrf, self.args.cos_lr)
        self.lf = self.schedule.rate
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self.lf)

    def _model_train(self) -> None:
        """Start an epoch from random states that depend on its number alone, so that resuming changes nothing."""
        super()._model_train()
        for backbone in (module for module in self.model.modules() if isinstance(module, Timm)):
            for norm in (module for module in backbone.modules() if isinstance(module, torch.nn.BatchNorm2d)):
                norm.train(norm.training and not self.arguments.settings.freeze_norm)
        self.guard = getattr(self, "guard", None) or LossGuard(self.model)
        self.batches_done, self.batches_waiting, self.ema.enabled = 0, 0, self.epoch < self.schedule.first_averaged
        self.window: dict[torch.Tensor, torch.Tensor] = {}  # the summed gradients of the batches that wait
        sampler = self.train_loader.sampler
        sampler.epoch, sampler.may_mix = self.epoch, self.epoch < self.epochs - self.args.close_mosaic
        seed = int(np.random.default_rng([self.args.seed, self.epoch]).integers(1 << 31))
        random.seed(seed)
        torch.manual_seed(seed + processes.RANK)

    def preprocess_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        if not self.ema.enabled:
            for group in self.optimizer.param_groups:
                group["lr"] = group["initial_lr"] * self.lf(self.epoch, self.batches_done / len(self.train_loader))
        self.batch_images, self.sound_tloss = batch["im_file"], self.tloss
        return super().preprocess_batch(batch)

    def optimizer_step(self) -> None:
        if not self.guard.accepts(self.loss, self.batch_images, self.epoch):
            self.tloss = self.sound_tloss or {name: torch.zeros_like(term) for name, term in self.tloss.items()}
        if self._has_sound_gradients():
            self.skipped_steps = 0
            self._add_to_window()
        else:
            self._pass_over()
        self.optimizer.zero_grad()
        self.batches_waiting += 1
        if not self._is_step_due():
            return
        window, self.window, self.batches_waiting = self.window, {}, 0
        for parameter, gradient in window.items():
            parameter.grad = gradient
        if window:
            super().optimizer_step()

    def _has_sound_gradients(self) -> bool:
        """Every process decides alike. Under float16, the scaler must see the overflows of a finite loss."""
        if self.scaler.is_enabled():
            return all(processes.gathered(bool(self.loss.isfinite())))
        gradients = [parameter.grad for parameter in self.model.parameters() if parameter.grad is not None]
        return bool(torch.nn.utils.get_total_norm(gradients).isfinite())

    def _add_to_window(self) -> None:
        """Gradients are summed apart from the model's own, so that a bad batch spoils only itself."""
        for parameter in self.model.parameters():
            if parameter.grad is not None and parameter in self.window:
                self.window[parameter] += parameter.grad
            elif parameter.grad is not None:
                self.window[parameter] = parameter.grad

    def _pass_over(self) -> None:
        self.skipped_steps += 1
        if not self.loss.isfinite():
            return  # the guard has counted it
        LOGGER.warning(f"A batch of epoch {self.epoch + 1} had non-finite gradients and was passed over.")
        if self.skipped_steps >= _MOST_SKIPPED_STEPS:
            raise FloatingPointError(f"the gradients keep being non-finite in epoch {self.epoch + 1}; try a lower lr0")

    def _is_step_due(self) -> bool:
        """As the engine accumulates, except that an epoch always ends on a step: a checkpoint holds no gradients."""
        batches = len(self.train_loader)
        warm_up, done = self._get_warmup_iterations(batches), self.epoch * batches + self.batches_done
        wanted = round(np.interp(done, [0, warm_up], [1, self.batches_per_step])) if warm_up else self.batches_per_step
        return self.batches_waiting >= wanted or self.batches_done + 1 == batches

    def run_callbacks(self, event: str) -> None:
        if event == "on_train_batch_end":
            self.batches_done += 1
        elif event == "on_train_epoch_end" and not self.ema.enabled:
            self.schedule.add_to_average(self.ema.ema, unwrap_model(self.model), self.epoch)
        super().run_callbacks(event)

    def _handle_nan_recovery(self, epoch: int) -> bool:
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            advice = "the last checkpoint is sound. Try a lower lr0, or amp=False"
            raise FloatingPointError(f"training diverged in epoch {epoch + 1}; {advice}")
        return False
