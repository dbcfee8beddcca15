import csv
import json
from pathlib import Path

import numpy as np
import pytest

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.cli import main
from jcpb_yolo.commands.ablation.ablate import ablate
from jcpb_yolo.commands.ablation.recipe import load_recipe
from jcpb_yolo.config import CFG_DIR, InputProfile
from jcpb_yolo.data.synthetic import write_dataset
from jcpb_yolo.files import locked
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.settings import TrainSettings, resolve
from jcpb_yolo.training.loop import Trainer
from jcpb_yolo.training.setup import TrainingData
from tests.helpers import TINY_MODEL, put, snapshot
from tests.training.test_training import same_weights

OUT = Path("runs/obb/mine")
PAPERS = sorted(file.stem for file in (CFG_DIR / "recipes").glob("*.yaml") if "able" in file.read_text()[:16])
RECIPE = """
model: tiny.yaml
train: {epochs: 2, imgsz: 64, batch: 4}
val: {conf: 1e-4}
seeds: [0, 1]
variants:
  plain: {edit: {angle_coder: direct}, paper: {mAP: 61.18}}
  "=vector": {against: plain}
  unmerged: {val: {merge: false}}
"""


@pytest.fixture
def recipe():
    put("recipes/tiny.yaml", TINY_MODEL)
    return put("recipes/mine.yaml", RECIPE)


def test_it_resumes_after_an_interruption_and_writes_the_table(recipe, few_scenes, monkeypatch):
    epochs, save = [], Trainer.save_model

    def save_and_count(trainer):
        epochs.append((trainer.save_dir.parent.name, trainer.args.seed, trainer.epoch))
        save(trainer)
        if len(epochs) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "save_model", save_and_count)
    command = ["ablate", f"recipe={recipe}", f"data={few_scenes}"]
    assert [main(command), main(command), main(command)] == [130, 0, 0]
    assert sorted(epochs) == [
        (name, seed, epoch) for name in ("=vector", "plain") for seed in (0, 1) for epoch in (0, 1)
    ]
    YOLO("recipes/tiny.yaml").train(data=few_scenes, epochs=2, imgsz=64, batch=4, val=False, plots=False)
    assert same_weights("runs/obb/train/weights/last.pt", OUT / "=vector/seed0/weights/last.pt")

    runs = list(csv.DictReader((OUT / "runs.csv").read_text().splitlines()))
    assert [run["variant"] for run in runs] == ["plain"] * 2 + ["'=vector"] * 2 + ["unmerged"] * 2
    plain = YOLO(OUT / "plain/seed1/weights/last.pt")
    assert plain.model.yaml["angle_coder"] == "direct"
    assert float(runs[1]["AP50"]) == pytest.approx(100 * plain.val(conf=0.0001, plots=False).box.map50, abs=1e-3)
    assert (OUT / "scores.png").stat().st_size > 5000

    before = snapshot(OUT)
    with pytest.raises(InputError, match="another 'epochs'"):
        ablate(recipe, data=few_scenes, epochs=3)
    assert snapshot(OUT) == before


def test_the_table_gives_mean_spread_and_gain():
    from jcpb_yolo.commands.ablation.recipe import Variant
    from jcpb_yolo.commands.ablation.table import Row, write_results

    def row(variant, values):
        scores = {seed: dict.fromkeys(("AP50", "AP75", "mAP", "angle", "minutes"), v) for seed, v in enumerate(values)}
        return Row(variant, scores, {"parameters": 2.5, "latency": 9})

    table = write_results(
        [row(Variant("a"), [50, 52, 54]), row(Variant("b|c", against="a"), [np.float64(55.5)])], Path()
    )
    assert "| a | 3 | 52.0 ± 2.0 |" in table
    assert "| b\\|c | 1 | 55.5 (+3.5) |" in table


def test_a_run_that_another_process_has_is_left_to_it(recipe, few_scenes):
    with locked(OUT / "plain/seed0", ".ablate.lock"):
        (row,) = ablate(recipe, data=few_scenes, variants="plain", epochs=1)
    assert list(row.by_seed) == [1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("direct", "dierct", "variant 'plain'.*Did you mean 'direct'"),
        ("against: plain", "against: plane", "Did you mean 'plain'"),
        ("merge: false", "marge: false", "variant 'unmerged'.*Did you mean 'merge'"),
        ("[0, 1]", "[0, 0]", "different whole numbers"),
        ("epochs: 2", "seed: 2", "seed= is set for each run"),
        ("variants:", "variant:", "Did you mean 'variants'"),
    ],
)
def test_mistakes_are_found_before_anything_trains(recipe, few_scenes, old, new, message):
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        ablate(put(recipe, RECIPE.replace(old, new)), data=few_scenes)
    assert not Path("runs").exists()


def test_a_broken_model_beside_the_recipe_is_not_replaced_by_ours(recipe, few_scenes):
    put("recipes/jcpb.yaml", TINY_MODEL + "angle_codr: avdm")
    with pytest.raises(InputError, match=r"recipes/jcpb\.yaml: unknown key 'angle_codr'"):
        load_recipe(put(recipe, RECIPE.replace("tiny.yaml", "jcpb-n.yaml")), {"data": few_scenes})


@pytest.mark.parametrize("file", sorted((CFG_DIR / "recipes").glob("*.yaml")), ids=lambda file: file.stem)
def test_shipped_recipes_are_valid_and_their_variants_differ(file, monkeypatch):
    monkeypatch.setattr(
        "jcpb_yolo.commands.ablation.recipe.OrientedModel", lambda definition: None
    )  # tests/test_models.py
    plans = [repr((v.definition, v.train, v.val)) for v in load_recipe(file, {"data": "anywhere"})]
    assert len(set(plans)) == len(plans) > 1


@pytest.fixture(scope="module")
def three_splits(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("paper"), {"train": 2, "val": 2, "test": 1}, 64)


@pytest.mark.parametrize("name", PAPERS)
def test_each_papers_recipe_runs_end_to_end(name, three_splits):
    variant = load_recipe(CFG_DIR / f"recipes/{name}.yaml", {"data": three_splits}, edit={"scale": "n"})[
        0 if name == "pfr-rotate-dior-r" else -1
    ]
    tiny = {"epochs": 2, "imgsz": 64, "tile": 0, "batch": 2, "nbs": 2, "lr_steps": [1], "swa": 0, "pretrained": False}
    (row,) = ablate(name, variants=variant.name, edit={"scale": "n"}, data=three_splits, **tiny)
    scores = Path(f"runs/obb/{name}").rglob("scores-*/metrics.json")
    assert json.loads(next(scores).read_text())["images"] == (2 if "dota" in name else 1)
    assert all(
        f"{key} {value}" in Path(f"runs/obb/{name}/table.md").read_text() for key, value in variant.paper.items()
    )
    assert row.variant.name == variant.name


def test_training_on_train_and_val_never_scores_either(three_splits):
    data = TrainingData.read(
        resolve(TrainSettings, {}, {"data": three_splits, "train_on": ["train", "val"], "split": "test"}),
        InputProfile(),
    )
    assert (len(data.train), len(data.val)) == (4, 1)
    with pytest.raises(InputError, match="holds the scored split"):
        YOLO("jcpb-n.yaml").train(data=three_splits, train_on=["train", "val"])


def test_shares_deal_the_images_out():
    for index in range(12):
        put(f"set/{index}.png"), put(f"set/{index}.txt", "1 1 9 1 9 5 1 5 car 0")
    dataset = load_dataset(put("set/data.yaml", "shares: [3, 1, 2]"))
    assert [len(samples) for samples in dataset.splits.values()] == [6, 2, 4]
