import csv
from pathlib import Path

import pytest
import yaml

from jcpb_yolo import YOLO, InputError
from tests.helpers import QUICK, TINY_MODEL, put

SPACE = {"lr0": (0.001, 0.05), "close_mosaic": (0, 2)}


def results(folder):
    return list(csv.DictReader(Path(folder, "tune_results.csv").read_text().splitlines()))


def test_trials_score_held_out_train_images_and_the_best_can_be_trained(trained, few_scenes):
    model, splits = YOLO(trained), []
    model.add_callback("on_train_start", lambda trainer: splits.append((trainer.dataset.train, trainer.dataset.val)))
    best = model.tune(data=few_scenes, iterations=3, **QUICK | {"imgsz": 128}, cls=0.7)
    for train, scored in splits:
        assert {sample.image.parent.name for sample in train + scored} == {"train"}
        assert {sample.image for sample in train}.isdisjoint(sample.image for sample in scored)
        assert [sample.image for sample in scored] == [sample.image for sample in splits[0][1]]
    rows = results("runs/obb/tune")
    assert len(rows) == len({row["lr0"] for row in rows}) == 3
    assert "cls" not in rows[0]
    top = max(rows, key=lambda row: float(row["mAP"]))
    assert best == ({key: float(top[key]) for key in list(top)[2:]} if top is not rows[0] else {})
    again = YOLO("runs/obb/tune/weights/best.pt").val(split="held-out", plots=False)
    assert again.box.map == pytest.approx(float(top["mAP"]), abs=0.02)
    assert again.box.map > 0.1
    final = YOLO()
    final.train(cfg="runs/obb/tune/best_hyperparameters.yaml")
    assert (final.trainer.args.lr0, final.trainer.args.cls) == (float(top["lr0"]), 0.7)
    assert len(final.trainer.dataset.train) == 8


def test_an_interrupted_search_ends_as_a_whole_one(few_scenes):
    keys = QUICK | {"data": few_scenes, "epochs": 2, "iterations": 3, "space": SPACE}
    model, epochs = YOLO(put("tiny.yaml", TINY_MODEL)), []
    model.tune(name="whole", **keys)

    def count(trainer):
        epochs.append((trainer.save_dir.name, trainer.epoch))
        if len(epochs) == 3:
            raise KeyboardInterrupt

    model.add_callback("on_fit_epoch_end", count)
    with pytest.raises(KeyboardInterrupt):
        model.tune(**keys)
    with pytest.raises(InputError, match=r"epochs=5: the search in .* began with 2"):
        model.tune(resume=True, **keys | {"epochs": 5})
    model.tune(resume=True, **keys)
    assert epochs == [(f"trial{number}", epoch) for number in range(3) for epoch in range(2)]
    assert results("runs/obb/tune") == results("runs/obb/whole")
    assert yaml.safe_load(Path("runs/obb/tune/trial2/args.yaml").read_text())["close_mosaic"] in {0, 1, 2}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"space": {"lr": (0, 1)}}, "unknown key 'lr'"),
        ({"space": {"mosaic": (0, 2)}}, "mosaic=2 is not valid"),
        ({"space": {"lr0": 0.1}}, r"expected \[least, most\]"),
        ({"space": SPACE, "lr0": 0.1}, "both set and in space"),
        ({"resume": True}, "holds no search"),
        ({"split": "val"}, "fifth of the train images"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(keys, message, few_scenes):
    with pytest.raises(InputError, match=message):
        YOLO("jcpb-n.yaml").tune(data=few_scenes, **keys)
    assert not Path("runs").exists()
