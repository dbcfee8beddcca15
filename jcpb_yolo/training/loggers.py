"""TensorBoard, MLflow and Weights & Biases. They get settings, figures, charts and weights, but no imagery."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_text, write_file
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import TrainSettings


class Logger(ABC):
    """One run in a service. A resumed training goes on in the same one."""

    def __init__(self, settings: TrainSettings, epochs_done: int) -> None:
        self._folder = Path(settings.save_dir or "")
        self._project = Path(settings.project).name if settings.project else "jcpb_yolo"
        self._id_file = self._folder / f"{type(self).__name__.lower()}_run.txt"
        self._earlier_id = read_text(self._id_file) if settings.resume and self._id_file.exists() else None
        self._open(settings, epochs_done)

    @abstractmethod
    def _open(self, settings: TrainSettings, epochs_done: int) -> None: ...

    @abstractmethod
    def log(self, epoch: int, figures: dict[str, float]) -> None: ...

    @abstractmethod
    def close(self, files: list[Path], has_finished: bool) -> None: ...


class TensorBoard(Logger):
    def _open(self, settings: TrainSettings, epochs_done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(self._folder), purge_step=epochs_done + 1)

    def log(self, epoch: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(name, value, epoch)
        self._writer.flush()

    def close(self, files: list[Path], has_finished: bool) -> None:
        self._writer.close()


class MLflow(Logger):
    """Inside the user's own `mlflow.start_run()`, it logs to that run and leaves it open."""

    def _open(self, settings: TrainSettings, epochs_done: int) -> None:
        import mlflow

        self._client = mlflow.MlflowClient()
        active = mlflow.active_run()
        self._is_own = active is None
        if active:
            self._id = active.info.run_id
        elif self._earlier_id:
            self._id = self._earlier_id
            self._client.update_run(self._id, "RUNNING")
        else:
            self._id = self._new_run(settings)
        write_file(self._id_file, self._id)
        logged = self._client.get_run(self._id).data.params  # these can't be changed
        params = [mlflow.entities.Param(k, str(value)) for k, value in settings.as_dict().items() if k not in logged]
        self._client.log_batch(self._id, params=params)

    def _new_run(self, settings: TrainSettings) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or self._project
        existing = self._client.get_experiment_by_name(name)
        experiment = existing.experiment_id if existing else self._client.create_experiment(name)
        return self._client.create_run(experiment, run_name=os.environ.get("MLFLOW_RUN") or settings.name).info.run_id

    def log(self, epoch: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            allowed_name = name.replace("(", "").replace(")", "")
            self._client.log_metric(self._id, allowed_name, value, step=epoch)

    def close(self, files: list[Path], has_finished: bool) -> None:
        for file in files:
            self._client.log_artifact(self._id, str(file))
        if self._is_own:
            self._client.set_terminated(self._id, "FINISHED" if has_finished else "FAILED")


class WandB(Logger):
    """After the user's own `wandb.init()`, it logs to that run and leaves it open."""

    def _open(self, settings: TrainSettings, epochs_done: int) -> None:
        import wandb

        self._is_own = wandb.run is None
        self._run = wandb.run or wandb.init(
            project=os.environ.get("WANDB_PROJECT") or self._project,
            name=settings.name,
            dir=self._folder,
            id=self._earlier_id,
            resume="allow" if self._earlier_id else None,
        )
        write_file(self._id_file, self._run.id)
        self._run.config.update(settings.as_dict(), allow_val_change=True)

    def log(self, epoch: int, figures: dict[str, float]) -> None:
        self._run.log(figures | {"epoch": epoch})  # not as its step, which may never go back

    def close(self, files: list[Path], has_finished: bool) -> None:
        for file in files:
            self._run.save(str(file.resolve()), base_path=self._folder.resolve(), policy="now")
        if self._is_own:
            self._run.finish(exit_code=0 if has_finished else 1)


# Each one's key is also its package's name.
LOGGERS: dict[str, type[Logger]] = {"tensorboard": TensorBoard, "mlflow": MLflow, "wandb": WandB}


def require_loggers(settings: TrainSettings) -> None:
    for key in LOGGERS:
        if getattr(settings, key) and not find_spec(key):
            raise InputError(f"{key}=True needs its package: pip install {key}")


class Loggers:
    """A run's. One that can't start stops the run; one that fails later doesn't."""

    def __init__(self) -> None:
        self._open: dict[str, Logger] = {}

    def start(self, settings: TrainSettings, epochs_done: int) -> None:
        for key, kind in LOGGERS.items():
            if not getattr(settings, key):
                continue
            try:
                self._open[key] = kind(settings, epochs_done)
            except Exception as error:
                raise InputError(f"{key}=True: it could not start a run: {error}") from error

    def log(self, epoch: int, figures: dict[str, float]) -> None:
        measured = {name: float(value) for name, value in figures.items() if math.isfinite(value)}
        for key, logger in self._open.items():
            with _as_warning(f"{key} did not get epoch {epoch}, which results.csv has"):
                logger.log(epoch, measured)

    def finish(self, files: list[Path]) -> None:
        self._close(files, has_finished=True)

    def abandon(self) -> None:
        """Mark as failed whatever is still open."""
        self._close([], has_finished=False)

    def _close(self, files: list[Path], has_finished: bool) -> None:
        while self._open:
            key, logger = self._open.popitem()
            with _as_warning(f"{key} could not close its run"):
                logger.close(files, has_finished)


@contextmanager
def _as_warning(message: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each service has errors of its own
        LOGGER.warning(f"{message}: {error}")
