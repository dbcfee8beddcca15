"""One variant at one seed: trained, resumed or found finished, then scored."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from jcpb_yolo.checkpoint import load_checkpoint
from jcpb_yolo.commands.ablation.recipe import Variant
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document, read_text, safe_name, write_file
from jcpb_yolo.model import YOLO
from jcpb_yolo.training.resuming import SPEED_KEYS


@dataclass
class Run:
    variant: Variant
    seed: int
    folder: Path  # shared by variants that differ only in how they are scored

    @classmethod
    def plan(cls, variants: list[Variant], root: Path) -> list["Run"]:
        """Seed by seed, so that an interrupted ablation has some result for every variant."""
        runs = []
        for variant in variants:
            first = next(v for v in variants if (v.definition, v.train) == (variant.definition, variant.train))
            runs += [cls(variant, seed, root / safe_name(first.name) / f"seed{seed}") for seed in variant.seeds]
        return sorted(runs, key=lambda run: run.seed)

    @property
    def weights(self) -> Path:
        return self.folder / "weights/last.pt"

    @property
    def _scores_file(self) -> Path:
        return self.folder / f"scores-{safe_name(self.variant.name)}.json"

    @property
    def _training(self) -> dict[str, object]:
        return {"model": self.variant.definition, **_without_speed_keys(self.variant.train)}

    def refuse_if_changed(self) -> None:
        file = self.folder / "plan.json"
        stored = json.loads(read_text(file)) if file.exists() and self.weights.exists() else self._training
        for key in sorted({*stored, *self._training}):
            if stored.get(key) != self._training.get(key):
                raise InputError(f"{self.folder} was trained with another '{key}'; delete it, or set another name=")

    def scores(self) -> Document | None:
        stored = json.loads(read_text(self._scores_file)) if self._scores_file.exists() else {}
        return stored if stored.get("val") == _without_speed_keys(self.variant.val) else None

    def finish(self) -> None:
        train = self.variant.train
        if not self.weights.exists():
            write_file(self.folder / "plan.json", json.dumps(self._training, indent=1))
            write_file(self.folder / "model.yaml", yaml.safe_dump(self.variant.definition, sort_keys=False))
            YOLO(self.folder / "model.yaml").train(**train, seed=self.seed, save_dir=self.folder)
        elif load_checkpoint(self.weights).training:
            YOLO(self.weights).train(resume=True, **{key: train[key] for key in SPEED_KEYS & train.keys()})
        metrics = YOLO(self.weights).val(**self.variant.val, save_dir=self._scores_file.with_suffix(""))
        *_, last_epoch = csv.DictReader(read_text(self.folder / "results.csv").splitlines())
        scores = {"AP50": 100 * metrics.box.map50, "AP75": 100 * metrics.box.map75, "mAP": 100 * metrics.box.map}
        scores |= {"angle": metrics.angle_error, "minutes": float(last_epoch["time"]) / 60}
        write_file(self._scores_file, json.dumps(scores | {"val": _without_speed_keys(self.variant.val)}, indent=1))


def _without_speed_keys(values: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if key not in SPEED_KEYS}
