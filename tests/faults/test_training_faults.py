import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.checkpoint import load_checkpoint
from jcpb_yolo.training.loop import Trainer
from tests.helpers import QUICK, TINY_MODEL, put, python, snapshot
from tests.training.test_training import Stop, same_weights

RUN, KILLER = Path("runs/obb/train"), Path(__file__).with_name("killer.py")
LAST = RUN / "weights/last.pt"
RESUME = ["-m", "jcpb_yolo", "train", f"model={LAST}", "resume"]


def twenty_moments():
    rng = random.Random(7)
    kinds = [("write", 1, 2), ("rename", 1, 7), ("milliseconds", 0, 120)]
    return ["write:2", *(f"{kind}:{rng.randint(*span)}" for kind, *span in rng.choices(kinds, k=18)), "report:"]


@pytest.mark.parametrize(
    ("moments", "epochs"),
    [(["write:2", "rename:7", "report:"], 4), pytest.param(twenty_moments(), 80, marks=pytest.mark.slow)],
    ids=["3 kills", "20 kills"],
)
def test_a_run_killed_again_and_again_ends_as_one_that_never_was(few_scenes, moments, epochs):
    settings = QUICK | {
        "data": few_scenes,
        "epochs": epochs,
        "close_mosaic": 2,
        "seed": 3,
        "batch": 2,
        "nbs": 6,
        "swa": 2,
    }
    YOLO(put("tiny.yaml", TINY_MODEL)).train(name="whole", **settings)
    command = ["-m", "jcpb_yolo", "train", "model=tiny.yaml", *(f"{key}={value}" for key, value in settings.items())]
    threads = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    for moment in moments:
        result = python(*command, f"plugins={KILLER}", env=threads | {"KILL_AT": moment})
        assert result.returncode == -signal.SIGKILL, (moment, result.stderr)
        command = RESUME
    python(*command, env=threads, check=True)

    assert same_weights("runs/obb/whole/weights/last.pt", LAST)
    assert same_weights("runs/obb/whole/weights/best.pt", RUN / "weights/best.pt")
    whole, killed = (
        [row.split(",") for row in (f / "results.csv").read_text().split()] for f in (RUN.with_name("whole"), RUN)
    )
    assert [row[0] for row in killed[1:]] == [str(epoch + 1) for epoch in range(epochs)]
    assert [row[2:] for row in killed] == [row[2:] for row in whole]
    assert (RUN / "metrics.json").exists()
    assert load_checkpoint(LAST).training is None
    assert list(RUN.rglob("*.part*")) == []


def stopped_after_one_epoch(data):
    def stop(trainer):
        raise Stop

    model = YOLO(put("tiny.yaml", TINY_MODEL))
    model.add_callback("on_fit_epoch_end", stop)
    with pytest.raises(Stop):
        model.train(data=data, **QUICK | {"epochs": 3})


def test_a_full_disk_names_the_file_and_the_run_goes_on_later(few_scenes):
    stopped_after_one_epoch(few_scenes)
    before = snapshot(RUN / "weights")
    result = python(*RESUME, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    assert result.returncode == 1
    assert result.stderr.startswith(f"jcpb: error: could not write {RUN.resolve()}/weights/")
    assert snapshot(RUN / "weights") == before
    YOLO(LAST).train(resume=True)
    assert [row.split(",")[0] for row in (RUN / "results.csv").read_text().split()] == ["epoch", "1", "2", "3"]


def test_a_read_only_folder_is_named_and_stays_whole(few_scenes):
    without_override = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    if without_override and not shutil.which("setpriv"):
        pytest.skip("root writes anywhere, and setpriv is not here to stop it")
    stopped_after_one_epoch(few_scenes)
    before = snapshot(RUN)
    subprocess.run(["chmod", "-R", "a-w", RUN], check=True)
    result = subprocess.run([*without_override, sys.executable, *RESUME], capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", RUN], check=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"jcpb: error: could not write {RUN.resolve()}")
    assert snapshot(RUN) == before


def test_a_run_that_is_still_going_keeps_its_folder(few_scenes):
    refusals = []

    def intrude(trainer):
        for model, keys in ((LAST, {"resume": True}), ("tiny.yaml", QUICK | {"data": few_scenes, "exist_ok": True})):
            with pytest.raises(InputError, match="in use") as refusal:
                YOLO(model).train(**keys)
            refusals.append(refusal)

    model = YOLO(put("tiny.yaml", TINY_MODEL))
    model.add_callback("on_train_start", intrude)
    model.train(data=few_scenes, **QUICK)
    assert len(refusals) == 2


def poisoned(image, epochs):
    class Poisoned(Trainer):
        def preprocess_batch(self, batch):
            batch = super().preprocess_batch(batch)
            if self.epoch in epochs:
                batch["img"][[name.endswith(image) for name in batch["im_file"]]] = torch.nan
            return batch

    return Poisoned


@pytest.mark.parametrize("nbs", [2, 8])
def test_one_non_finite_loss_is_passed_over(few_scenes, nbs):
    settings = QUICK | {"data": few_scenes, "epochs": 3, "batch": 2, "nbs": nbs, "warmup_epochs": 0}
    YOLO(put("tiny.yaml", TINY_MODEL)).train(poisoned("0005.jpg", [1]), **settings)
    assert all(tensor.isfinite().all() for tensor in load_checkpoint(LAST).model.state_dict().values())
    assert "nan" not in [value for row in (RUN / "results.csv").read_text().split() for value in row.split(",")[:5]]


def test_a_bad_batch_leaves_the_rest_of_its_step(few_scenes):
    def trained(trainer, name):
        settings = QUICK | {"data": few_scenes, "batch": 2, "nbs": 8, "warmup_epochs": 0, "name": name}
        model, steps = YOLO(put("tiny.yaml", TINY_MODEL)), []
        model.add_callback("on_train_start", lambda t: t.optimizer.register_step_post_hook(lambda *_: steps.append(1)))
        model.train(trainer, **settings)
        return len(steps)

    assert trained(poisoned("0005.jpg", [0]), "poisoned") == trained(None, "sound") == 1


def test_a_lasting_non_finite_loss_stops_training_and_names_the_image(few_scenes):
    with pytest.raises(FloatingPointError, match=r"batches:\n  \S+/0005.jpg$"):
        YOLO(put("tiny.yaml", TINY_MODEL)).train(
            poisoned("0005.jpg", range(9)), data=few_scenes, **QUICK | {"epochs": 9, "batch": 2}
        )
    assert load_checkpoint(LAST).training["epoch"] == 1
