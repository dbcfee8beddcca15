import json
import re
import shlex
import shutil
from importlib import import_module
from inspect import signature
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely

from jcpb_yolo import YOLO
from jcpb_yolo.cli import main, parse
from jcpb_yolo.commands.ablation.recipe import load_recipe
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.pages.viewer import read_viewer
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
    for name in ("ships", "cars"):
        shutil.copytree(few_scenes.parent, name)
    for file in Path("cars/labels").rglob("*.txt"):
        rows = np.loadtxt(file, ndmin=2)
        corners = rows[:, 1:].reshape(-1, 4, 2).clip(0, 1)
        np.savetxt(file, np.column_stack([rows[:, 0], (corners.min(1) + corners.max(1)) / 2, np.ptp(corners, 1)]))
    for file, name in ((trained, "best.pt"), (exported, "best.onnx"), (CASES / "rasters/uint8.tif", "scene.tif")):
        shutil.copy(file, name)
    sample = load_dataset(few_scenes).split("val")[0]
    image = read_image(sample.image)
    put("photos/junction.jpg", image)
    put_video("flight.mp4", [image] * 3)
    put_raster("rasters/west.tif", image, (0, 0, 64, 128))
    put_raster("rasters/east.tif", image, (64, 0, 128, 128))
    for name in ("visits/before/a.tif", "visits/after/a.tif"):
        put_raster(name, image)
    put_raster("ortho/field.tif", np.tile(image, (4, 4, 1)))
    cells = [(x, y, x + 20, y + 8) for x in range(10, 400, 70) for y in range(10, 250, 70)]
    put_areas("ortho/field.gpkg", cells, ["car"] * len(cells))
    put_areas("labelled.geojson", [(0, 0, 512, 256)])
    put_areas("areas.geojson", [(0, 0, 128, 128)])
    put_areas("counted.geojson", [(10, 10, 40, 20)], [load_dataset(few_scenes).names[sample.classes[0]]])
    put("gates.geojson", geojson([("gate", shapely.LineString([[64, 0], [64, 128]]))]))
    put("results/Task1/Task1_ship.txt", "0000 0.9 1 1 9 1 9 5 1 5\n")


def save_marks():
    """As the viewer would, with the first box accepted."""
    folder = Path("runs/obb/predict")
    page = {
        "file": "junction.html",
        "id": read_viewer(folder / "junction.html")["id"],
        "marks": {0: {"mark": "accepted"}},
    }
    put("marks.json", json.dumps({"jcpb_marks": 1, "run": str(folder), "pages": [page]}))


def shown_outputs(page):
    return re.findall(r'```\w+ title="(.*?)"\n(.*?)```', page.read_text(), re.DOTALL)


def assert_is_as_shown(path, text):
    lines = text.splitlines()
    if path.is_dir():
        assert [line for line in lines if not (path / line.split()[0]).exists()] == []
    elif path.suffix == ".csv":
        assert path.read_text().splitlines()[0] == lines[0]
    else:
        assert ",".join(pyogrio.read_info(path)["fields"]) == lines[0]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, readers_files):
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("page", [p for p in PAGES if p.name not in RECORDS and commands([p])], ids=lambda p: p.name)
def test_commands_run_in_the_order_of_their_page_and_write_what_it_shows(
    page, readers_files, stock_weights, few_scenes
):
    for name in ("yolo26n-obb.pt", "yolo26s-obb.pt"):
        shutil.copy(stock_weights, name)
    shown = dict(shown_outputs(page))
    for words in commands([page]):
        if words[0] == "torchrun" or "device=0,1" in words:
            continue  # tests/test_processes.py
        words = [re.sub("https://.*", "photos/junction.jpg", word) for word in words[1:]]
        mode, values = parse(words)
        if mode == "review":
            save_marks()
        if mode == "train" and values.get("resume"):
            stopped_after_one_epoch(few_scenes)
            assert main(words) == 0, words
            continue
        offline = ["pretrained=False"] if mode in {"train", "tune"} and "pretrained" not in values else []
        plots = ["plots=True"] if mode == "train" and "runs/obb/train/" in shown and not Path("runs").exists() else []
        assert main([*words, *SHORTENED.get(mode, []), *offline, *plots]) == 0, words
    for path, text in shown.items():
        assert_is_as_shown(Path(path), text)


def test_every_command_uses_real_modes_and_keys():
    ours = [words[words.index("jcpb_yolo") + 1 if words[0] == "torchrun" else 1 :] for words in commands()]
    keys = {key for words in ours for key in parse(words)[1]}
    assert keys - KNOWN_KEYS == {"to", "out", "recipe", "seeds", "variants", "top", "iterations", "marks"}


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
