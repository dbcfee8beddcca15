"""What we assume of the engine. An upgrade that moves one of these fails here, not in a user's run."""

import inspect

import pytest
import torch
from ultralytics.engine import exporter, model, results
from ultralytics.utils import metrics, plotting, tal

from jcpb_yolo import YOLO
from tests.helpers import QUICK, python


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (exporter.Exporter, "callbacks.add_integration_callbacks(self)"),
        (exporter.Exporter, 'self.run_callbacks("on_export_start")'),
        (plotting.Annotator, "= check_font("),
        (model.Model, "def __init__("),
        (results.Results, "r = self.new()"),
    ],
)
def test_hooks_are_still_reached(code, text):
    assert text in inspect.getsource(code)


def test_probiou_is_never_used(few_scenes, monkeypatch):
    monkeypatch.setattr(metrics, "_get_covariance_matrix", None)  # every ProbIoU goes through it
    with pytest.raises(TypeError):
        tal.probiou(*[torch.ones(1, 5)] * 2)
    jcpb = YOLO("jcpb-n.yaml")
    jcpb.train(data=few_scenes, conf=1e-5, **QUICK | {"plots": True})
    assert len(jcpb.track(few_scenes.parent / "images/val", conf=1e-5)) == 4


@pytest.mark.parametrize("first_import", ["", "import ultralytics.utils as u; u.ONLINE = True"])
def test_nothing_opens_a_connection_or_installs(few_scenes, first_import, tmp_path, monkeypatch):
    code = f"""
import os, sys
{first_import}
for name in ("YOLO_OFFLINE", "YOLO_AUTOINSTALL", "NO_ALBUMENTATIONS_UPDATE"):
    os.environ.pop(name, None)
seen = []
def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo") or (event == "subprocess.Popen" and "install" in str(args[1])):
        seen.append((event, args))
        raise OSError("blocked by the test")
sys.addaudithook(watch)
from jcpb_yolo import YOLO
model = YOLO("jcpb-n.yaml")
model.train(data={str(few_scenes)!r}, epochs=1, imgsz=64, augmentations=["Blur"])
assert all(f.__module__.endswith("callbacks.base") for fs in model.trainer.callbacks.values() for f in fs)
model({str(few_scenes.parent / "images/val")!r}, save=True)[0].plot(pil=True)
YOLO(model.export()).val(data={str(few_scenes)!r}, plots=False)
print("attempts:", seen)
"""
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))  # no font or settings from an earlier run
    if not first_import:
        monkeypatch.delenv("YOLO_OFFLINE")
    result = python("-c", code)
    assert result.stdout.endswith("attempts: []\n"), result.stdout[-2000:] + result.stderr[-2000:]
