"""How a run ends: by time, by patience or by a callback, and what it keeps."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from jcpb_yolo import YOLO
from jcpb_yolo.training.loop import Trainer
from tests.helpers import QUICK, TINY_MODEL, put


@pytest.fixture
def model():
    return YOLO(put("tiny.yaml", TINY_MODEL))


def weights():
    return sorted(file.name for file in Path("runs/obb/train/weights").iterdir())


@pytest.mark.parametrize("swa", [0, 5])
def test_the_schedule_follows_the_time(model, few_scenes, monkeypatch, swa):
    clock = SimpleNamespace(now=0.0, time=lambda: clock.now)
    monkeypatch.setattr("jcpb_yolo.training.loop.time", clock)
    steps = []

    def note(trainer):
        clock.now += 225  # so that 16 batches, or 8 epochs, take an hour
        steps.append((trainer.train_loader.sampler.may_mix, trainer.optimizer.param_groups[0]["lr"]))

    model.add_callback("on_train_batch_end", note)
    model.train(data=few_scenes, time=1, swa=swa, **QUICK | {"epochs": 100, "nbs": 4})
    mixes, rates = zip(*steps, strict=True)
    assert len(steps) in {16, 17}
    assert sum(mixes) == 14
    assert rates.index(max(rates)) <= 3
    assert rates[-1] < 0.3 * max(rates)


def test_patience_and_save_period(model, few_scenes):
    fitness = itertools.chain([0.1, 0.5], itertools.repeat(0.2))

    class Scripted(Trainer):
        def _validate(self):
            self.fitness = next(fitness)
            self.best_fitness = max(self.fitness, self.best_fitness or 0)

    model.train(trainer=Scripted, data=few_scenes, patience=3, save_period=2, **QUICK | {"epochs": 50})
    assert model.trainer.epoch == 4
    assert weights() == ["best.pt", "epoch0.pt", "epoch2.pt", "epoch4.pt", "last.pt"]


def test_a_callbacks_stop_keeps_the_model_without_save(model, few_scenes):
    model.add_callback("on_fit_epoch_end", lambda trainer: setattr(trainer, "stop", True))
    model.train(data=few_scenes, save=False, **QUICK | {"epochs": 5})
    assert weights() == ["best.pt", "last.pt"]


def test_a_batch_that_does_not_fit_is_halved(model, few_scenes):
    def fill_memory(trainer):
        if trainer.batch_size > 2:
            raise torch.OutOfMemoryError

    model.add_callback("on_train_batch_start", fill_memory)
    model.train(data=few_scenes, **QUICK | {"batch": 8})
    assert (model.trainer.batch_size, len(model.trainer.train_loader)) == (2, 4)
