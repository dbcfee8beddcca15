from copy import deepcopy

import pytest
import torch
from torch import nn
from ultralytics.optim import muon as theirs

from jcpb_yolo.training.muon import MuSGD, orthogonalised

SHAPES = [(8, 4, 3, 3), (8, 8, 3, 3), (64, 1, 3, 3), (16, 16, 1, 1), (24, 8, 1, 1), (1, 16, 1, 1), (40, 10), (3, 20)]


def by_singular_values(tensor):
    """The quintic acts on each singular value alone."""
    left, values, right = torch.linalg.svd(tensor.flatten(1).double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return ((left * values) @ right).view(tensor.shape) * max(1, tensor.shape[-2] / tensor.shape[-1]) ** 0.5


@pytest.mark.parametrize(
    ("precision", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 0.02), (torch.bfloat16, 0.1)]
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_it_gives_what_the_singular_values_say(precision, tolerance, layout):
    torch.manual_seed(0)
    tensors = [1e3 * torch.randn(shape) for shape in SHAPES * 2]
    tensors = [tensor.to(memory_format=layout) if tensor.ndim == 4 else tensor for tensor in tensors]
    for tensor, result in zip(tensors, orthogonalised(tensors, precision), strict=True):
        expected = by_singular_values(tensor.contiguous())
        assert (result - expected).norm() < tolerance * expected.norm()
        assert result.stride() == tensor.stride()


def test_gradients_of_low_rank_or_none_stay_bounded():
    torch.manual_seed(0)
    low_rank = torch.randn(128, 2) @ torch.randn(2, 512)
    result, zero = orthogonalised([low_rank, torch.zeros(128, 64)], torch.float32)
    assert (result - by_singular_values(low_rank)).norm() < 0.01
    assert not zero.any()


@pytest.mark.parametrize("use_muon", [True, False])
def test_it_steps_as_ultralytics_and_torch_do_and_goes_on_from_their_state(use_muon, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.float)
    torch.manual_seed(0)
    weights = nn.ParameterList(torch.randn(shape) for shape in SHAPES)
    group = {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.001}
    if use_muon:
        reference = theirs.MuSGD([group | {"params": weights, "use_muon": True}], muon=0.2, sgd=1.0)
    else:
        reference = torch.optim.SGD([group | {"params": weights}])
    for index in range(6):
        if index == 2:
            own = deepcopy(weights)
            ours = MuSGD([group | {"params": own}], torch.float32)
            ours.load_state_dict(deepcopy(reference.state_dict()))
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        if index >= 2:
            for copy, weight in zip(own, weights, strict=True):
                copy.grad = weight.grad.clone()
            ours.step()
        reference.step()
    assert all(torch.allclose(copy, weight, atol=1e-4) for copy, weight in zip(own, weights, strict=True))
