import shutil
from pathlib import Path

import pytest
import torch
import yaml

from jcpb_yolo import YOLO, checkpoint
from jcpb_yolo.cli import main
from jcpb_yolo.settings import TrainSettings, resolve
from jcpb_yolo.training.recipe import with_recipe
from tests.helpers import QUICK, TINY_MODEL, put
from tests.training.test_training import Stop, same_weights

WORDS = [f"{key}={value}" for key, value in QUICK.items()]


@pytest.fixture
def no_download(monkeypatch):
    def fail(name):
        raise ConnectionError("no route")

    monkeypatch.setattr(checkpoint, "attempt_download_asset", fail)


def recipe(images=500, is_pretrained=True, is_yolo=True, **given):
    return with_recipe(resolve(TrainSettings, {}, given), images, is_pretrained, is_yolo).as_dict()


def test_without_a_model_training_fetches_the_published_weights(stock_weights, few_scenes, monkeypatch, capsys):
    monkeypatch.setattr(checkpoint, "attempt_download_asset", lambda name: shutil.copy(stock_weights, name))
    assert main(["train", f"data={few_scenes}", *WORDS]) == 0
    assert "Carried 9" in capsys.readouterr().out
    stored = yaml.safe_load(Path("runs/obb/train/args.yaml").read_text())
    assert (stored["pretrained"], stored["optimizer"]) == ("yolo26n-obb.pt", "MuSGD")
    assert YOLO("runs/obb/train/weights/last.pt").model.yaml["head"][-1][2] == "JCPB"
    assert main(["train", "cfg=runs/obb/train/args.yaml", "name=again"]) == 0
    assert same_weights("runs/obb/train/weights/last.pt", "runs/obb/again/weights/last.pt")


def test_without_the_published_weights_it_stops_and_says_what_to_do(few_scenes, no_download, capsys):
    assert main(["train", f"data={few_scenes}", *WORDS]) == 1
    message = capsys.readouterr().err
    assert all(part in message for part in ("no route", "pretrained=path/to/yolo26n-obb.pt", "pretrained=False"))
    assert not Path("runs").exists()


def test_a_run_from_scratch_is_repeated_from_scratch(few_scenes, no_download):
    YOLO(put("tiny.yaml", TINY_MODEL)).train(data=few_scenes, **QUICK)
    assert main(["train", "cfg=runs/obb/train/args.yaml", "name=again"]) == 0
    assert same_weights("runs/obb/train/weights/last.pt", "runs/obb/again/weights/last.pt")


def test_a_fine_tuning_run_resumes_to_the_same_weights(stock_weights, few_scenes):
    def stop(trainer):
        if trainer.epoch == 1:
            raise Stop

    settings = QUICK | {"data": few_scenes, "pretrained": stock_weights, "epochs": 3, "nbs": 4, "val": False}
    YOLO().train(name="whole", **settings)
    model = YOLO()
    model.add_callback("on_train_epoch_end", stop)
    with pytest.raises(Stop):
        model.train(name="broken", **settings)
    YOLO("runs/obb/broken/weights/last.pt").train(resume=True)
    assert same_weights("runs/obb/whole/weights/last.pt", "runs/obb/broken/weights/last.pt")
    look = model.trainer.model.model[-1].second_look.out.weight
    (group,) = (g for g in model.trainer.optimizer.param_groups if any(p is look for p in g["params"]))
    assert group["initial_lr"] == pytest.approx(model.trainer.args.lr0 * 10)
    assert torch.count_nonzero(look)


def test_the_recipe_follows_the_runs_length():
    few, many, brief = recipe(20, epochs=100), recipe(5000, epochs=100), recipe(5000, epochs=4)
    assert (few["warmup_epochs"], many["warmup_epochs"], brief["warmup_epochs"]) == (10, 1, 0.6)
    assert (many["close_mosaic"], brief["close_mosaic"]) == (25, 1)


def test_what_the_user_sets_beats_the_recipe():
    given = {"lr0": 0.1, "warmup_epochs": 3.0, "close_mosaic": 10, "upright": 0, "cls": 0.5, "fresh_rate": 2}
    assert given.items() <= recipe(**given).items()
    assert recipe()["upright"] > 0
    assert (recipe(degrees=180)["upright"], recipe(flipud=0.5)["as_is"]) == (0, 0)


def test_the_published_detectors_keep_their_own_schedule():
    values = recipe(is_yolo=False)
    assert (values["optimizer"], values["lr0"], values["warmup_epochs"]) == ("AdamW", 0.001, 3)
