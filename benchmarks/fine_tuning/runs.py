"""One side of the comparison on one task and seed: trained unless it is already, then scored by exact IoU."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from sets import Task, prepared, turned

from jcpb_yolo import YOLO
from jcpb_yolo.commands.scoring import score_predictions

STOCK_SIDES = {"stock": {}, "stock-nbs16": {"nbs": 16}}
SIDES = ("jcpb", *STOCK_SIDES, "stock-head")
KEPT = ("AP50", "AP75", "mAP")


@dataclass
class Run:
    task: Task
    side: str
    seed: int
    out: Path

    @property
    def name(self):
        return f"{self.task.name}/{self.side}/seed{self.seed}"

    @property
    def folder(self):
        return self.out / self.name

    @property
    def last(self):
        return self.folder / "weights/last.pt"

    def scores(self):
        file = self.folder / "scores.json"
        return json.loads(file.read_text()) if file.exists() else None

    def finish(self, datasets, weights):
        data = prepared(self.task, self.seed, datasets, self.out)
        if not self.is_trained():
            shutil.rmtree(self.folder, ignore_errors=True)
            self.train(data, weights)
        # The turned copies and the merged stock weights are asked of the two main sides only.
        copies = [turned(data, quarters) for quarters in range(4 if self.side in {"jcpb", "stock"} else 1)]
        with TemporaryDirectory() as scratch:
            if self.side in STOCK_SIDES:
                by_turn = self.stock_scores(copies, Path(scratch))
            else:
                by_turn = [self.our_scores(copy, scratch) for copy in copies]
            scores = by_turn[0] | {"turns": [own["mAP"] for own in by_turn]}
            if self.side == "stock":
                scores["merged"] = self.our_scores(data, scratch)["mAP"]
        (self.folder / "scores.json").write_text(json.dumps(scores))

    def is_trained(self):
        file = self.folder / "results.csv"
        return file.exists() and len(file.read_text().splitlines()) > self.task.schedule["epochs"]

    def train(self, data, weights):
        settings = {"data": str(data), "seed": self.seed, "val": False, "plots": False, "save_dir": str(self.folder)}
        settings |= self.task.schedule
        if self.side in STOCK_SIDES:
            run_stock("train", settings | STOCK_SIDES[self.side] | {"model": str(weights)})
        elif self.side == "stock-head":
            YOLO(weights).train(**settings)
        else:
            YOLO().train(pretrained=weights, **settings)

    def our_scores(self, data, scratch):
        return in_points(YOLO(self.last).val(data=data, plots=False, save_dir=scratch).card)

    def stock_scores(self, copies, scratch):
        folders = {str(copy): str(scratch / str(index)) for index, copy in enumerate(copies)}
        run_stock("val", {"model": str(self.last), "folders": folders})
        return [
            in_points(score_predictions(data=data, predictions=f"{folder}/labels", plots=False, save_dir=folder))
            for data, folder in folders.items()
        ]


def in_points(card):
    figures = card.as_dict()
    return {key: round(100 * figures[key], 2) for key in KEPT}


def run_stock(mode, settings):
    subprocess.run([sys.executable, Path(__file__).with_name("stock.py"), mode, json.dumps(settings)], check=True)
