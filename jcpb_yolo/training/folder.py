"""A run's folder, with Ultralytics' files and plots."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import torch
import yaml
from ultralytics.utils.plotting import plot_images, plot_labels, plot_results

from jcpb_yolo import processes
from jcpb_yolo.data.batches import Batch
from jcpb_yolo.files import locked, remove_leftovers, write_file
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import TrainSettings


class RunFolder:
    """Creating one keeps other runs out of it until `close`. Only the first process may write."""

    def __init__(self, settings: TrainSettings, results: str = "") -> None:
        """`results` is results.csv as of the checkpoint that the run resumes from."""
        self._lock = ExitStack()
        self.results = results
        self.plots: dict[Path, object] = {}
        self.path = processes.from_first(lambda: self._claim(settings))
        self.csv, self.last, self.best = (
            self.path / name for name in ("results.csv", "weights/last.pt", "weights/best.pt")
        )
        self._earlier_seconds = float(results.splitlines()[-1].split(",")[1]) if results else 0.0

    def start(self, settings: TrainSettings) -> None:
        write_file(self.path / "args.yaml", yaml.safe_dump(settings.as_dict(), sort_keys=False))
        if self.results:
            self._write_results()  # drops any row written after the checkpoint
        else:
            self.csv.unlink(missing_ok=True)

    def add_row(self, epoch: int, seconds: float, metrics: dict[str, float]) -> None:
        row = {"epoch": epoch + 1, "time": self._earlier_seconds + seconds} | metrics
        self.results = (
            (self.results or ",".join(row) + "\n") + ",".join(f"{value:.6g}" for value in row.values()) + "\n"
        )
        self._write_results()

    def _write_results(self) -> None:
        """On Windows a file that is open in Excel can't be replaced, and that must not end a run."""
        spare = self.path / "results-latest.csv"
        try:
            write_file(self.csv, self.results)
        except PermissionError:
            write_file(spare, self.results)
            LOGGER.warning(f"{self.csv} is open in another program. Until it is closed, the rows go to {spare.name}.")
        else:
            with suppress(PermissionError):
                spare.unlink(missing_ok=True)

    def plot_batch(self, batch: Batch, number: int, names: dict[int, str]) -> None:
        copy = {key: value.clone() if torch.is_tensor(value) else value for key, value in batch.items()}
        file = self.path / f"train_batch{number}.jpg"
        plot_images(copy, paths=batch["im_file"], fname=file, names=names, on_plot=self._note_plot)

    def plot_labels(self, samples: list[Sample], names: dict[int, str]) -> None:
        boxes = np.concatenate([sample.boxes[:, :4] / (sample.size * 2) for sample in samples])
        plot_labels(boxes, np.concatenate([sample.classes for sample in samples]), names, self.path, self._note_plot)

    def plot_results(self) -> None:
        plot_results(file=self.csv, on_plot=self._note_plot)

    def close(self) -> None:
        self._lock.close()

    def _claim(self, settings: TrainSettings) -> Path:
        folder = settings.claim_save_dir()
        self._lock.enter_context(locked(folder))
        remove_leftovers(folder)
        return folder

    def _note_plot(self, name: str | Path, data: object = None) -> None:
        self.plots[Path(name)] = {"data": data, "timestamp": time.time()}
