import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from jcpb_yolo.cli import main, parse
from tests.helpers import ROOT, put, python


def test_help_loads_no_torch():
    result = python("-X", "importtime", "-m", "jcpb_yolo", "--help")
    assert "jcpb train" in result.stdout
    assert "torch" not in result.stderr


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("obb train epochs=3 lr0=1e-3 resume", {"epochs": 3, "lr0": 0.001, "resume": True}),
        ("mode=train task=obb plots=false conf=None", {"task": "obb", "plots": False, "conf": None}),
        ("train name=010 source=1_0 data = a=b", {"name": "010", "source": "1_0", "data": "a=b"}),
        ("train imgsz=[320, 640] bands=4,3,2", {"imgsz": [320, 640], "bands": (4, 3, 2)}),
        ("train augmentations=[Blur, {CLAHE: {p: 0.1}}]", {"augmentations": ["Blur", {"CLAHE": {"p": 0.1}}]}),
    ],
)
def test_parse(line, values):
    assert parse(line.split()) == ("train", values)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("predict source=a.jpg", "model= is missing"),
        ("predict model=jcpb-n.yaml sorce=a.jpg", "Did you mean 'source'"),
        ("predict model=jcpb-n.yaml source=a.jpg", "a.jpg: no such file"),
        ("info model=jcbp-n.yaml", "Did you mean 'jcpb-n.yaml'"),
        ("convert data=x", "needs to= and out="),
    ],
)
def test_mistakes_get_one_line_and_a_failing_status(line, message, capsys):
    assert main(line.split()) == 1
    assert message in capsys.readouterr().err


def test_info_prints_layers_strides_parameters_and_flops(capsys):
    assert main(["info", "model=jcpb-n.yaml"]) == 0
    total = capsys.readouterr().out.splitlines()[-1]
    assert total == "24 layers, 15 classes, strides 8,16,32, 2,486,587 parameters, 5.8 GFLOPs at 640x640"


def test_a_folder_with_a_bad_file_is_finished_and_fails(trained, scenes):
    put("in/a.jpg", b"")
    put("in/b.jpg", (scenes.parent / "images/val/0000.jpg").read_bytes())
    assert main(["predict", f"model={trained}", "source=in"]) == 1
    assert Path("runs/obb/predict/b.jpg").exists()


def test_the_demo_runs_through():
    assert main(["demo", "epochs=1", "images=16"]) == 0
    assert Path("runs/obb/demo/predict/scene.jpg").exists()


def test_real_data_one_command_each(shared):
    start = f"pretrained={shared}/weights/yolo26n-obb.pt"
    short = ["epochs=1", "imgsz=64", "tile=0", "fraction=32", "plots=False"]
    assert main(["train", f"data={shared}/data/ssdd", *short, start]) == 0
    assert json.loads(Path("runs/obb/train/metrics.json").read_text())["objects"] == 546
    model = "model=runs/obb/train/weights/best.pt"
    for source, flag in (("geotiff", "save_geojson"), ("dota/images/P0706.png", "save_dota")):
        assert main(["predict", model, f"source={shared}/formats/{source}", flag, "exist_ok"]) == 0
    assert main(["track", model, f"source={shared}/formats/video", "vid_stride=50", "save_csv"]) == 0
    expected = ["predict/OSBS_029.geojson", "predict/Task1/Task1_ship.txt", "track/drone-thermal.mp4"]
    assert [name for name in expected if not Path("runs/obb", name).exists()] == []


def test_the_wheel_holds_everything_and_trains_outside_the_checkout(few_scenes, tmp_path, monkeypatch):
    shutil.copytree(
        ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "tests", "build", "__pycache__", "*-info")
    )
    built = python("-m", "build", "--wheel", "--no-isolation", "--outdir", ".", "source")
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    expected = {f.relative_to("source") for f in Path("source/jcpb_yolo").rglob("*.*")}
    expected |= {"jcpb_yolo" / f.relative_to("source") for f in Path("source/cfg").rglob("*.*")}
    assert {f.relative_to("site") for f in Path("site/jcpb_yolo").rglob("*.*")} == expected

    # -S leaves out the editable install's hook, so only the wheel's copy can be found.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    monkeypatch.setenv("PYTHONPATH", ":".join([str(tmp_path / "site"), *libraries]))
    result = python(
        "-S",
        "-m",
        "jcpb_yolo",
        "train",
        f"data={few_scenes}",
        "epochs=1",
        "imgsz=64",
        "plots=False",
        "pretrained=False",
    )
    assert result.returncode == 0, result.stderr
