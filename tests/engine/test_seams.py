"""What we assume of the engine. An upgrade that moves one of these fails here, not in a user's run."""

import inspect

import pytest
import torch
from ultralytics.engine import exporter, model, results, trainer, validator
from ultralytics.utils import DEFAULT_CFG_DICT, metrics, plotting, tal

from jcpb_yolo import YOLO
from jcpb_yolo.arguments import OUR_DEFAULTS
from jcpb_yolo.config import Settings
from jcpb_yolo.engine.trainer import Trainer
from tests.helpers import QUICK, python

OVERRIDDEN_IN_TRAINER = """check_resume get_dataset setup_model _build_train_pipeline get_dataloader get_validator
auto_batch _model_train _handle_nan_recovery save_model resume_training final_eval plot_training_samples
plot_training_labels save_metrics optimizer_step preprocess_batch build_optimizer _setup_scheduler"""


@pytest.mark.parametrize("name", OVERRIDDEN_IN_TRAINER.split())
def test_the_engines_loop_calls_what_we_override(name):
    assert getattr(Trainer, name).__module__.startswith("jcpb_yolo")
    assert f"self.{name}(" in inspect.getsource(trainer.BaseTrainer)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (trainer.BaseTrainer, "callbacks.add_integration_callbacks(self)"),
        (trainer.BaseTrainer, " self.amp = torch.tensor(check_amp(self.model)"),
        (exporter.Exporter, "callbacks.add_integration_callbacks(self)"),
        (exporter.Exporter, 'self.run_callbacks("on_export_start")'),
        (plotting.Annotator, "= check_font("),
        (model.Model, "self._new(model"),
        (model.Model, "self._load(model"),
        (results.Results, "r = self.new()"),
        (validator.BaseValidator, "self.save_dir = save_dir or"),
    ],
)
def test_hooks_are_still_reached(code, text):
    assert text in inspect.getsource(code)


def test_our_keys_do_not_shadow_the_engines():
    ours = set(vars(Settings()))
    assert not ours & set(DEFAULT_CFG_DICT)
    assert set(OUR_DEFAULTS) - set(DEFAULT_CFG_DICT) == ours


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
