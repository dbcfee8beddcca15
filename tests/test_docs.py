import re
import shlex
import shutil
from importlib import import_module
from inspect import signature
from pathlib import Path

import pytest
import shapely

from jcpb_yolo import YOLO
from jcpb_yolo.cli import main, parse
from jcpb_yolo.commands.ablation.recipe import load_recipe
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.settings.modes import KEYS, KNOWN_KEYS
from jcpb_yolo.settings.reference import entries
from tests.faults.test_training_faults import stopped_after_one_epoch
from tests.helpers import CASES, ROOT, put, put_video, read_image
from tests.inference.test_survey import put_areas, put_raster
from tests.inference.test_traffic import geojson

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = [f"commands.{name}" for name in ("check", "convert", "split", "label", "review", "demo")]
COMMANDS += ["commands.ablation.ablate", "commands.benchmark", "machine.checks"]
RECORDS = {"accuracy.md", "measurements.md"}  # their commands are the long runs behind the figures
# Added to a page's commands, so that they finish in seconds and fetch nothing.
SHORT_RUN = ["epochs=1", "imgsz=64", "batch=4", "plots=False"]
SHORTENED = {
    "train": SHORT_RUN,
    "tune": [*SHORT_RUN, "iterations=2"],
    "ablate": [*SHORT_RUN, "seeds=0", "variants=yolo-plain"],
    "benchmark": ["format=onnx"],
}


def blocks(language, pages=PAGES):
    return [code for page in pages for code in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands(pages=PAGES):
    lines = (shlex.split(line, comments=True) for code in blocks("bash", pages) for line in code.splitlines())
    return [words for words in lines if words[:1] in (["jcpb"], ["torchrun"])]


@pytest.fixture
def readers_files(trained, exported, few_scenes):
    """What the manual supposes that a reader has."""
    for name in ("ships", "my_dataset"):
        shutil.copytree(few_scenes.parent, name)
    for file, name in ((trained, "best.pt"), (exported, "best.onnx"), (CASES / "rasters/uint8.tif", "scene.tif")):
        shutil.copy(file, name)
    image = read_image(few_scenes.parent / "images/val/0000.jpg")
    put("photos/harbour.jpg", image)
    put_video("flight.mp4", [image] * 3)
    put_raster("rasters/a.tif", image)
    put_areas("harbour.geojson", [(0, 0, 100, 100)])
    put("gates.geojson", geojson([("gate", shapely.LineString([[64, 0], [64, 128]]))]))
    put("lanes.geojson", geojson([("lane", shapely.box(0, 0, 128, 40))]))
    put("results/Task1/Task1_ship.txt", "0000 0.9 1 1 9 1 9 5 1 5\n")


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, readers_files):
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("page", [p for p in PAGES if p.name not in RECORDS and commands([p])], ids=lambda p: p.name)
def test_commands_run_in_the_order_of_their_page(page, readers_files, stock_weights, few_scenes):
    shutil.copy(stock_weights, "yolo26s-obb.pt")
    for words in commands([page]):
        if words[0] == "torchrun" or "device=0,1" in words:
            continue  # tests/test_processes.py
        mode, values = parse(words[1:])
        if mode == "train" and values.get("resume"):
            stopped_after_one_epoch(few_scenes)
            assert main(words[1:]) == 0, words
        else:
            offline = ["pretrained=False"] * (mode in {"train", "tune"} and "pretrained" not in values)
            assert main([*words[1:], *SHORTENED.get(mode, []), *offline]) == 0, words


def test_every_command_uses_real_modes_and_keys():
    ours = [words[words.index("jcpb_yolo") + 1 if words[0] == "torchrun" else 1 :] for words in commands()]
    keys = {key for words in ours for key in parse(words)[1]}
    assert keys - KNOWN_KEYS == {"to", "out", "recipe", "seeds", "variants", "top", "iterations"}


def test_the_reference_of_keys_is_whole_and_current(capsys):
    documented = {entry.key for entry in entries()}
    commands = [import_module(f"jcpb_yolo.{name}") for name in COMMANDS]
    for function in (getattr(module, module.__name__.rpartition(".")[2]) for module in commands):
        assert {key for key, own in signature(function).parameters.items() if own.kind != own.VAR_KEYWORD} <= documented
    assert documented >= KEYS.keys()
    assert main(["help", "keys"]) == 0
    assert capsys.readouterr().out == (ROOT / "docs/keys.md").read_text()
    assert [main(["help", "overlap"]), main(["help", "overlop"])] == [0, 1]
    output = capsys.readouterr()
    assert "Default: 0.2" in output.out
    assert "Did you mean 'overlap'" in output.err


def test_the_yaml_examples_work(few_scenes):
    (model,), (recipe,), (dataset,) = (
        blocks("yaml", [ROOT / f"docs/{p}.md"]) for p in ("models", "ablations", "datasets")
    )
    assert YOLO(put("mine.yaml", model)).model.stride.tolist() == [8, 16, 32]
    assert [v.name for v in load_recipe(put("r.yaml", recipe), {"data": few_scenes})] == ["plain", "jcpb", "unmerged"]
    for split in ("train", "val"):
        put(f"ships/images/{split}/{split}.png")
        put(f"ships/labelTxt-v1.5/{split}/{split}.txt", "1 1 9 1 9 5 1 5 tug 0")
    assert load_dataset(put(Path("data.yaml"), dataset)).split("val")[0].classes.tolist() == [1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
