"""A JCPB step has fixed shapes and never touches the host, so that a GPU can replay it."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from ultralytics.utils.torch_utils import ModelEMA

from jcpb_yolo import YOLO
from jcpb_yolo.backends.graphed import GraphedNetwork
from jcpb_yolo.backends.torch import candidates_over
from jcpb_yolo.data.augment import Example, Objects
from jcpb_yolo.data.batches import collate, to_device
from jcpb_yolo.nn import cuda_graphs
from jcpb_yolo.settings import resolve
from jcpb_yolo.training.graphed import GraphedStep
from jcpb_yolo.training.optimizer import build_optimizer
from jcpb_yolo.training.step import Step
from tests.helpers import random_boxes


def batch_of(count, seed=0, images=2):
    rng, examples = np.random.default_rng(seed), []
    for index in range(images):
        objects = Objects(random_boxes(count, 96, seed + index), rng.integers(3, size=count), random_boxes(1, 96, 9))
        examples.append(Example(rng.integers(0, 255, (96, 96, 3), np.uint8), objects, "a.png"))
    batch = collate(examples)
    return batch | {"img": batch["img"] / 255}


def step_for(model, device="cpu"):
    model = deepcopy(model).to(device, memory_format=torch.channels_last).train()
    model.args = SimpleNamespace(box=7.5, cls=0.5, angle=1.0)
    return Step(model, build_optimizer(model, resolve("train", {}, {"optimizer": "MuSGD"})), torch.float32, model)


@pytest.fixture(params=["from scratch", "carried"])
def model(request):
    torch.manual_seed(0)
    yolo = YOLO()
    return (yolo.load(request.getfixturevalue("stock_weights")) if request.param == "carried" else yolo).model


class NothingFromTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [value for value in tree_leaves((args, kwargs)) if torch.is_tensor(value)]
        if any(tensor.is_meta for tensor in tensors):
            assert not any(tensor.is_cpu and tensor.ndim for tensor in tensors), function
        return function(*args, **kwargs or {})


def test_a_whole_step_runs_on_meta_tensors(model, monkeypatch):
    """They hold no values, so any read-back or data-dependent shape raises."""
    step, batch = step_for(model, "meta"), batch_of(5)
    batch = to_device(batch, torch.device("meta")) | {"room": model.count_cells(batch)}
    average = ModelEMA(step.model)
    monkeypatch.setattr(torch.Tensor, "new_tensor", None)
    monkeypatch.setattr(torch, "tensor", None)
    with NothingFromTheHost():
        assert step.accumulate(batch).shape == (4,)
        step.apply()
        average.update(step.model)


def test_padded_labels_give_the_eager_numbers_as_their_room_grows(model, monkeypatch):
    captures = []
    monkeypatch.setattr(cuda_graphs, "capture", lambda function: captures.append(function()) or function)
    eager, padded = step_for(model), step_for(model)
    graphed = GraphedStep(padded)
    for seed, (count, images) in enumerate([(3, 2), (0, 2), (20, 2), (4, 1), (150, 2), (7, 2)]):
        results = []
        for accumulate in (eager.accumulate, graphed):
            torch.manual_seed(seed)
            results.append(accumulate(batch_of(count, seed, images)))
        assert torch.allclose(*results, rtol=1e-4)
        assert cuda_graphs.agrees(padded.total, eager.total, 1e-3)
    assert all(map(torch.allclose, eager.model.buffers(), padded.model.buffers()))
    assert len(captures) == 2


def broken(function, pool=None):
    raise RuntimeError("operation not permitted when stream is capturing")


def stale(function, pool=None):
    result = function()
    return lambda: result + 1


@pytest.mark.parametrize("capture", [broken, stale])
def test_a_graph_that_fails_or_differs_gives_way_to_eager_code(capture, monkeypatch, capsys):
    monkeypatch.setattr(cuda_graphs, "capture", capture)
    model = YOLO().model
    eager, other = step_for(model), step_for(model)
    for accumulate in (eager.accumulate, GraphedStep(other)):
        torch.manual_seed(0)
        for seed in range(2):
            accumulate(batch_of(3, seed))
    assert cuda_graphs.agrees(other.total, eager.total, 1e-3)

    network = GraphedNetwork(lambda images: images * 2, model)
    assert all(network(torch.full((3, 2), n)).equal(torch.full((3, 2), 2 * n)) for n in range(6))
    assert capsys.readouterr().out.count("without a CUDA graph") == 2


def test_predicting_captures_each_recurring_shape_once_and_returns_only_candidates(monkeypatch):
    captures = []
    monkeypatch.setattr(cuda_graphs, "capture", lambda function, pool: captures.append(1) or function)
    network = GraphedNetwork(lambda images: images + 1, torch.nn.Identity())
    for count in [3, 4, 1, 3, 4, 3, 1]:
        images = torch.rand(count, 7, 30)
        assert network(images).equal(images + 1)
    assert len(captures) == 1

    output = torch.rand(4, 7, 30)
    output[2] = 0
    for own, found in zip(output, candidates_over(output, 0.8, output.shape[1] - 5), strict=True):
        assert np.array_equal(found, own[:, own[4:-1].amax(0) > 0.8])
