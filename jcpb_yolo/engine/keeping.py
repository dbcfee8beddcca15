"""The trainer's part that keeps a run's work on disk, so that it can stop at any moment and go on."""

import time
from contextlib import ExitStack
from typing import Any

import yaml
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.utils.torch_utils import unwrap_model

from jcpb_yolo import processes
from jcpb_yolo.arguments import Arguments
from jcpb_yolo.engine.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from jcpb_yolo.engine.network import Network
from jcpb_yolo.files import locked, remove_leftovers, write_file
from jcpb_yolo.runtime import LOGGER


class KeepsWork(BaseTrainer):
    """`last.pt` can be resumed from before the first epoch until the last report is written."""

    arguments: Arguments
    resumed: Checkpoint | None
    results = ""  # results.csv, which is replaced whole
    earlier_seconds = 0.0  # of training, before it was resumed

    def hold_folder(self, stack: ExitStack) -> str:
        """Create the run's folder, and keep other runs out of it until `stack` closes."""
        folder = self.arguments.claim_save_dir()
        stack.enter_context(locked(folder))
        remove_leftovers(folder)
        return str(folder)

    def check_resume(self, overrides: dict[str, Any]) -> None:
        self.resume = self.resumed is not None

    def resume_training(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            self._restore(state)
        if processes.RANK:
            return
        write_file(self.save_dir / "args.yaml", yaml.safe_dump(self._stored_arguments(), sort_keys=False))
        if state is None:
            self.epoch = -1
            if self.args.save and not self.last.exists():  # under exist_ok, it may be what this run starts from
                self._save_resumable(self.last)
        elif self.results:
            write_file(self.csv, self.results)  # drops any row written after the checkpoint

    def _restore(self, state: dict[str, Any]) -> None:
        model = unwrap_model(self.model)
        model.load_state_dict(state["weights"])  # the EMA was copied from the stored average just before
        self._load_checkpoint_state(state)
        self.ema.updates, self.epoch, self.start_epoch = state["ema_updates"], state["epoch"], state["epoch"] + 1
        if hasattr(model.model[-1], "one2one_cv2") and self.start_epoch:  # the stock loss shifts weight by the epoch
            model.criterion = model.init_criterion()
            model.criterion.updates = state["epoch"]
            model.criterion.update()
        self.results = state["results"]
        self.earlier_seconds = float(self.results.splitlines()[-1].split(",")[1]) if self.results else 0.0
        LOGGER.info(f"Resuming after epoch {self.start_epoch} of {self.epochs}")

    def save_metrics(self, metrics: dict[str, Any]) -> None:
        seconds = self.earlier_seconds + time.time() - self.train_time_start
        row = {"epoch": self.epoch + 1, "time": seconds} | metrics
        self.results = (self.results or ",".join(row) + "\n") + ",".join(f"{v:.6g}" for v in row.values()) + "\n"
        write_file(self.csv, self.results)

    def save_model(self) -> bool:
        if self.best_fitness == self.fitness:
            save_checkpoint(self.best, self.ema.ema, self._stored_arguments())
        if self.save_period > 0 and self.epoch % self.save_period == 0:
            self._save_resumable(self.wdir / f"epoch{self.epoch}.pt")
        self._save_resumable(self.last)
        return True

    def _save_resumable(self, path: Any) -> None:
        state = {
            "epoch": self.epoch,
            "is_over": bool(self.stop),
            "weights": unwrap_model(self.model).state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "ema_updates": self.ema.updates,
            "best_fitness": self.best_fitness,
            "stopper": {"best_fitness": self.stopper.best_fitness, "best_epoch": self.stopper.best_epoch},
            "results": self.results,
        }
        save_checkpoint(path, self.ema.ema, self._stored_arguments(), state)

    def final_eval(self) -> None:
        processes.gathered(None)  # the first process has saved
        file = self.best if self.best.exists() else self.last
        LOGGER.info(f"\nValidating {file}...")
        self.validator.args.compile = False
        self.metrics = self.validator(network=Network.load(load_checkpoint(file).model, self.validator.args))
        self.metrics.pop("fitness")

    def mark_finished(self) -> None:
        if not processes.RANK:
            save_checkpoint(self.last, self.ema.ema, self._stored_arguments())
        processes.gathered(None)

    def _stored_arguments(self) -> dict[str, Any]:
        changed_by_engine = {key: getattr(self.args, key) for key in ("imgsz", "batch", "epochs", "name")}
        return self.arguments.as_dict() | changed_by_engine
