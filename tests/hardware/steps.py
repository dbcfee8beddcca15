"""Training steps and batches, without a trainer."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import torch

from jcpb_yolo.data.batches import collate
from jcpb_yolo.data.objects import Example, Objects
from jcpb_yolo.settings import TrainSettings, resolve
from jcpb_yolo.training.average import RunningAverage
from jcpb_yolo.training.optimizer import build_optimizer
from jcpb_yolo.training.step import Step
from tests.helpers import random_boxes


def batch_of(count, seed=0, device="cpu"):
    """Two images with so many objects each."""
    rng, examples = np.random.default_rng(seed), []
    for index in range(2):
        objects = Objects(random_boxes(count, 96, seed + index), rng.integers(3, size=count), random_boxes(1, 96, 9))
        examples.append(Example(rng.integers(0, 255, (96, 96, 3), np.uint8), objects, "a.png"))
    batch = collate(examples)
    return batch | {"img": (batch["img"] / 255).to(device)}


def step_for(model, device="cpu", optimizer="MuSGD", precision=torch.float32):
    model = deepcopy(model).to(device, memory_format=torch.channels_last).train()
    model.args = SimpleNamespace(box=7.5, cls=0.5, angle=1.0)
    built = build_optimizer(model, resolve(TrainSettings, {}, {"optimizer": optimizer}), precision)
    return Step(model, built, RunningAverage(model), precision, model)
