import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.checkpoint import load_checkpoint
from jcpb_yolo.config import InputProfile
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.training.loader import TrainingLoader
from tests.helpers import CASES, QUICK, painted, put, snapshot


class Stop(Exception):
    pass


def weights(path):
    return load_checkpoint(path).model.state_dict()


def same_weights(a, b):
    return all(map(torch.equal, weights(a).values(), weights(b).values()))


def test_it_learns_and_fills_the_run_folder(trained):
    folder = trained.parents[1]
    metrics = json.loads((folder / "metrics.json").read_text())
    assert 1 >= metrics["AP50"] > 0.7
    assert metrics["AP50"] >= metrics["AP75"] > 0.2
    assert metrics["classes"]["ship"]["angle_error"] < 8
    expected = "args.yaml results.csv results.png labels.jpg train_batch0.jpg val_batch0_pred.jpg BoxPR_curve.png"
    expected += " confusion_matrix.png report.html weights/last.pt"
    assert [name for name in expected.split() if not (folder / name).exists()] == []


def test_val_repeats_trainings_figures_at_any_batch(trained):
    stored = json.loads((trained.parents[1] / "metrics.json").read_text())
    metrics = YOLO(trained).val(batch=5, plots=False, save_json=True)
    assert (metrics.box.map50, metrics.box.map75, metrics.box.map, metrics.angle_error) == pytest.approx(
        [stored[key] for key in ("AP50", "AP75", "mAP", "angle_error")], abs=1e-3
    )
    assert [row["Class"] for row in metrics.summary()] == ["ship", "truck", "shed"]
    assert json.loads(Path("runs/obb/val/predictions.json").read_text())


@pytest.mark.parametrize("definition", ["jcpb-n.yaml", "yolo26n-obb.yaml"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(few_scenes, definition):
    settings = QUICK | {"data": few_scenes, "epochs": 3, "nbs": 4, "close_mosaic": 1, "seed": 5}
    YOLO(definition).train(name="whole", **settings)

    def stop_in_second_epoch(trainer):
        if trainer.epoch == 1:
            trainer.save_metrics({"row": 1})  # as if killed between the row and the checkpoint
            raise Stop

    model = YOLO(definition)
    model.add_callback("on_train_epoch_end", stop_in_second_epoch)
    with pytest.raises(Stop):
        model.train(name="broken", **settings)
    Path("runs/obb/broken").rename("moved")
    with pytest.raises(InputError, match="keeps its lr0"):
        YOLO("moved/weights/last.pt").train(resume=True, lr0=0.5)
    YOLO("moved/weights/last.pt").train(resume=True)
    assert same_weights("runs/obb/whole/weights/last.pt", "moved/weights/last.pt")
    assert [line.split(",")[0] for line in Path("moved/results.csv").read_text().split()] == ["epoch", "1", "2", "3"]
    with pytest.raises(InputError, match="nothing to resume"):
        YOLO("moved/weights/last.pt").train(resume=True)


def test_seeds_differ_and_what_the_user_sets_wins(few_scenes):
    for seed in (0, 1):
        model = YOLO("jcpb-n.yaml")
        model.train(data=few_scenes, seed=seed, lr0=0.0123, name=seed + 1, **QUICK)
    assert model.trainer.optimizer.param_groups[-1]["initial_lr"] == 0.0123
    assert not same_weights("runs/obb/1/weights/last.pt", "runs/obb/2/weights/last.pt")
    stored = yaml.safe_load(Path("runs/obb/2/args.yaml").read_text())
    assert (stored["degrees"], stored["flipud"], stored["lr0"]) == (180, 0.5, 0.0123)
    YOLO("jcpb-n.yaml").train(cfg="runs/obb/2/args.yaml")
    assert same_weights("runs/obb/2/weights/last.pt", "runs/obb/2-2/weights/last.pt")


def test_the_typed_dataset_trains_with_its_names_and_is_not_touched():
    before, model = snapshot(CASES / "typed-dataset"), YOLO("jcpb-n.yaml")
    model.train(data=CASES / "typed-dataset", **QUICK | {"plots": True, "augmentations": ["Blur"], "cls_pw": 0.5})
    assert list(YOLO(model.export()).names.values()) == ["no", "010", "1.10", "aéronef", "=1+1"]
    assert snapshot(CASES / "typed-dataset") == before


def test_deep_scenes_train_on_tiles_and_val_scores_only_what_was_held_out():
    for index in range(5):
        put(f"set/{index}.tif", painted((300, 200), [[90, 60, 40, 20, 0]]).astype(np.uint16) * 8)
        put(f"set/{index}.txt", "70 50 110 50 110 70 70 70 ship 0")
    model = YOLO("jcpb-n.yaml")
    model.train(data="set", tile=128, **QUICK)
    profile = YOLO(model.ckpt_path).model.profile
    assert (profile.tiled, profile.source_size, profile.scaling.stretch) == (True, 128, (0, 2040))
    assert len(model.trainer.train_loader.dataset) == 4 * 6
    assert [image.sample.image for image in model.val(plots=False).card.images] == [model.trainer.dataset.val[0].image]


def test_a_diverged_model_never_reaches_a_checkpoint(few_scenes):
    def poison(trainer):
        if trainer.epoch == 1:
            next(trainer.model.parameters()).data.fill_(torch.nan)

    model = YOLO("jcpb-n.yaml")
    model.add_callback("on_train_epoch_start", poison)
    with pytest.raises(FloatingPointError, match="epoch 2"):
        model.train(data=few_scenes, **QUICK | {"epochs": 3})
    assert load_checkpoint(model.trainer.last).training["epoch"] == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epohcs": 3}, "Did you mean 'epochs'"),
        ({"tiles": 3}, "Did you mean 'tile'"),
        ({"epochs": "many"}, "a whole number"),
        ({"cutmix": 0.5}, "not supported"),
        ({"optimizer": "adamv"}, "Did you mean"),
        ({"data": "nowhere"}, "no such file"),
        ({"device": "0,1"}, "no device 0"),
    ],
)
def test_wrong_arguments_are_refused_before_a_folder_is_made(few_scenes, given, message):
    with pytest.raises(InputError, match=message):
        YOLO("jcpb-n.yaml").train(**{"data": few_scenes} | given)
    assert not Path("runs").exists()


def test_loader_workers_give_the_same_batches(few_scenes):
    samples = load_dataset(few_scenes).split("train")
    views = TrainingViews(samples, 64, InputProfile(128), Augmentation(degrees=180, mosaic=1))
    alone, shared = (TrainingLoader(views, 4, workers, False, False) for workers in (0, 2))
    for epoch in (0, 1):
        alone.sampler.epoch = shared.sampler.epoch = epoch
        for first, second in zip(alone, shared, strict=True):
            assert torch.equal(first["img"], second["img"])
            assert torch.equal(first["bboxes"], second["bboxes"])
