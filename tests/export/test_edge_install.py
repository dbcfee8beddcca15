"""One pip command gives a package that runs exports, on JetPack 6's versions and on current ones."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from jcpb_yolo import YOLO
from jcpb_yolo.data.synthetic import generate_scene
from tests.helpers import CASES, ROOT, put, put_video

pytestmark = pytest.mark.edge


def run(*words, check=True):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


@pytest.fixture
def clone():
    for folder in ("edge", "jcpb_yolo", "cfg"):
        shutil.copytree(ROOT / folder, f"clone/{folder}", ignore=shutil.ignore_patterns("__pycache__", "build"))
    return "./clone/edge"


@pytest.mark.parametrize("versions", ["jetpack", "current"])
def test_it_predicts_tiles_and_tracks_and_names_what_is_missing(versions, clone):
    python = sys.executable if versions == "current" else os.environ.get("EDGE_PYTHON", "python3.10")
    if not shutil.which(python) or run(python, "--version", check=False).returncode:
        pytest.skip("there is no Python 3.10; EDGE_PYTHON can name one")
    run(python, "-m", "venv", "env")
    run("env/bin/pip", "install", clone, *["numpy==1.26.4"] * (versions == "jetpack"))
    assert not {"torch", "ultralytics", "rasterio"} & set(run("env/bin/pip", "list").stdout.split())

    torch.manual_seed(0)
    model = YOLO("jcpb-n.yaml")
    file, scene = (
        model.export(imgsz=64, dynamic=True, uint8=True),
        generate_scene(320, np.random.default_rng(0), tries=20)[0],
    )
    put("in/scene.png", scene)
    put_video("in/flight.mp4", [scene[:64, :64]] * 3)
    shutil.copy(CASES / "rasters/uint8.tif", "in")
    saving = ["save_txt", "save_csv", "save_json", "save_dota", "conf=0.0001", "max_det=20", "tile=128"]
    result = run("env/bin/jcpb", "predict", f"model={file}", "source=in", *saving, check=False)
    assert "1 of 3 sources failed" in result.stderr
    assert "uint8.tif needs the package rasterio" in result.stderr
    (expected,) = YOLO(file)("in/scene.png", conf=0.0001, max_det=20, tile=128)
    assert len(np.loadtxt("runs/obb/predict/labels/scene.txt", ndmin=2)) == len(expected) > 0
    run("env/bin/jcpb", "track", f"model={file}", "source=in/flight.mp4", "save_crop", "conf=0.0001", "max_det=5")


def test_every_dependency_has_a_wheel_for_jetpack_6(clone):
    """Its Ubuntu 22.04 has glibc 2.35."""
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 36)]
    target = ["--python-version=3.10", "--only-binary=:all:", "--platform=manylinux2014_aarch64", *platforms]
    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-deps", "--wheel-dir=wheels", clone)
    wheel = f"wheels/{os.listdir('wheels')[0]}[gis,ncnn,jetson]"
    run(*pip, "install", "--dry-run", "--ignore-installed", "--target=unused", *target, wheel)
