import pytest
import torch
from torch.nn import functional

from jcpb_yolo.nn.sampling import maps_gradient


def case(seed, gain=1.0):
    torch.manual_seed(seed)
    maps = torch.randn(2, 3, 5, 7, requires_grad=True)
    grid = torch.rand(2, 40, 6, 2) * 2.6 - 1.3
    grid[0, 0] = -9.0
    return maps, grid, gain * torch.randn(2, 3, 40, 6)


@pytest.mark.parametrize("as_integers", [True, False])
@pytest.mark.parametrize("gain", [0.0, 1e-12, 1.0, 1e12])
def test_the_gradient_is_torchs(gain, as_integers):
    maps, grid, gradient = case(0, gain)
    functional.grid_sample(maps, grid, align_corners=False).backward(gradient)
    assert torch.allclose(maps_gradient(gradient, grid, 5, 7, as_integers), maps.grad, atol=1e-5 * gain)


def test_in_integers_the_order_of_the_samples_changes_no_bit():
    _, grid, gradient = case(1)
    order = torch.randperm(40)
    for as_integers in (True, False):
        shuffled = maps_gradient(gradient[:, :, order], grid[:, order], 5, 7, as_integers)
        assert shuffled.equal(maps_gradient(gradient, grid, 5, 7, as_integers)) == as_integers


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_an_overflow_is_not_hidden(value):
    _, grid, gradient = case(2)
    gradient[1, 1, 1, 1] = value
    assert not maps_gradient(gradient, grid, 5, 7, True).isfinite().all()
