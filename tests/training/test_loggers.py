"""Each logger against its real package, with local files."""

import csv
import json
from pathlib import Path

import pytest

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.training import loggers
from tests.helpers import QUICK, TINY_MODEL, put


@pytest.fixture
def train(few_scenes):
    """Three epochs, interrupted after the second. Returns the folder and its results.csv."""

    def interrupt(trainer):
        if trainer.epoch == 1:
            raise KeyboardInterrupt

    def run(**keys):
        model = YOLO(put("tiny.yaml", TINY_MODEL))
        model.add_callback("on_fit_epoch_end", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.train(data=few_scenes, **QUICK | {"epochs": 3, "val": False} | keys)
        YOLO(model.trainer.last).train(resume=True)
        return model.trainer.save_dir, list(csv.DictReader(model.trainer.csv.read_text().splitlines()))

    return run


def box_losses(rows):
    return pytest.approx([float(row["train/box_loss"]) for row in rows], rel=1e-4)


def test_tensorboard(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder, rows = train(tensorboard=True)
    events = EventAccumulator(str(folder)).Reload()
    assert [event.value for event in events.Scalars("train/box_loss")] == box_losses(rows)
    assert [event.step for event in events.Scalars("metrics/mAP50(B)")] == [3]
    assert rows[0]["metrics/mAP50(B)"] == "nan"


def test_mlflow(train, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store.db")
    import mlflow

    _, rows = train(mlflow=True, project="harbours", plots=True)
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("harbours").experiment_id])
    assert (run.info.status, run.data.params["epochs"]) == ("FINISHED", "3")
    assert [point.value for point in client.get_metric_history(run.info.run_id, "train/box_loss")] == box_losses(rows)
    files = {artifact.path for artifact in client.list_artifacts(run.info.run_id)}
    assert {"best.pt", "results.png"} <= files
    assert not [name for name in files if name.endswith((".jpg", ".html"))]


def test_wandb(train, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for kind in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path))
    import wandb

    folder, rows = train(wandb=True)
    wandb.teardown()
    files = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1
    assert [row["train/box_loss"] for file in files for row in wandb_history(file)] == box_losses(rows)


def wandb_history(file):
    """The file is a LevelDB log, after a 7-byte header: blocks of 32 KB, and in them chunks with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, record = file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if (left := -place % 32768) < 7:
            place += left
        length, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        record += content[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in {1, 4}:  # whole, or the last part
            if items := Record.FromString(record).history.item:
                yield {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}
            record = b""


def test_they_are_off_by_default(train):
    folder, _ = train()
    assert not [*folder.glob("events*"), *folder.glob("wandb*"), *Path().glob("ml*")]


def test_a_missing_package_is_named_before_the_run(few_scenes, monkeypatch):
    monkeypatch.setattr(loggers, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install wandb"):
        YOLO("jcpb-n.yaml").train(data=few_scenes, wandb=True)
    assert not Path("runs").exists()


def test_a_logger_that_fails_later_loses_no_training(train, monkeypatch, capsys):
    monkeypatch.setattr(loggers.TensorBoard, "log", lambda *_: 1 / 0)
    assert len(train(tensorboard=True)[1]) == 3
    assert "tensorboard did not get epoch 3" in capsys.readouterr().out
