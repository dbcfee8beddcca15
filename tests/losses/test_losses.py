import math

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from torch.distributions import MultivariateNormal, kl_divergence
from ultralytics.utils.metrics import probiou

from jcpb_yolo.losses import angle, box
from tests.helpers import random_boxes

PREDICTED, TRUE = (torch.tensor(random_boxes(20, 20, seed, (5, 40))) for seed in (1, 2))
every_loss = pytest.mark.parametrize("loss", box.BOX_LOSSES.values(), ids=box.BOX_LOSSES)


def covariances(boxes):
    cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
    turn = torch.stack([cos, -sin, sin, cos], -1).view(-1, 2, 2)
    return turn @ torch.diag_embed(boxes[:, 2:4] ** 2 / 4) @ turn.mT


def test_kl_divergence_matches_torch_distributions():
    p, q = (MultivariateNormal(boxes[:, :2], covariances(boxes)) for boxes in (PREDICTED, TRUE))
    assert torch.allclose(box.kl_divergence(PREDICTED, TRUE), kl_divergence(p, q))


def test_wasserstein_distance_matches_matrix_square_roots():
    distances = box.wasserstein_distance(PREDICTED, TRUE) * TRUE[:, 2] * TRUE[:, 3] / 4
    for i, (p, q) in enumerate(zip(covariances(PREDICTED).numpy(), covariances(TRUE).numpy(), strict=True)):
        offset = (PREDICTED[i, :2] - TRUE[i, :2]).square().sum()
        assert distances[i] == pytest.approx(offset + np.trace(p + q - 2 * sqrtm(sqrtm(p) @ q @ sqrtm(p))))


def test_probiou_matches_ultralytics():
    assert torch.allclose(box.probiou_loss(PREDICTED, TRUE), 1 - probiou(PREDICTED, TRUE).view(-1), atol=1e-5)


def test_kfiou_matches_the_kalman_update():
    predicted = torch.cat([TRUE[:, :2], PREDICTED[:, 2:]], 1)
    p, q = covariances(predicted), covariances(TRUE)
    a, b, shared = (matrix.det().sqrt() for matrix in (p, q, p - p @ (p + q).inverse() @ p))
    assert torch.allclose(box.kfiou_loss(predicted, TRUE), 1 - 3 * shared / (a + b - shared))


@every_loss
def test_zero_for_the_same_rectangle_however_written(loss):
    swapped = TRUE[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, math.pi / 2], dtype=torch.float64)
    assert loss(swapped, TRUE).abs().max() < 1e-3
    assert loss(PREDICTED, TRUE).min() > 0.05
    assert loss(PREDICTED[:0], TRUE[:0]).shape == (0,)


@every_loss
def test_gradients_match_finite_differences(loss):
    assert torch.autograd.gradcheck(loss, (PREDICTED.clone().requires_grad_(), TRUE))


@every_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_finite_in_half_precision_on_awkward_boxes(loss, dtype):
    awkward = [[9, 9, 20, 0, 0.2], [9, 9, 0, 0, 0], [9, 9, 900, 2, 1.57], [9, 9, 20, 20, 0], [4000, 4000, 30, 9, 1]]
    boxes = torch.tensor(awkward, dtype=dtype)
    predicted = boxes.repeat_interleave(len(boxes), 0).requires_grad_()
    values = loss(predicted, boxes.repeat(len(boxes), 1))
    values.mean().backward()
    assert values.isfinite().all()
    assert predicted.grad.isfinite().all()


@pytest.mark.parametrize(("ratio", "period"), [(1.0, 90), (1.09, 90), (1.1, 180), (6.0, 180)])
def test_shape_aware_loss_has_period_90_for_squares_only(ratio, period):
    turns = torch.deg2rad(torch.arange(360.0, dtype=torch.float64))
    loss = angle.shape_aware_angle_loss(turns, torch.zeros(360), torch.full((360,), ratio, dtype=torch.float64), 1.1)
    assert (loss < 1e-9).nonzero().view(-1).tolist() == list(range(0, 360, period))
    assert torch.allclose(loss, loss.roll(period))


def test_the_papers_formulas_on_worked_values():
    assert angle.unit_circle_loss(torch.tensor([[0.6, 0.8], [0, 0], [1, 1]])).tolist() == pytest.approx([0, 1, 1])
    iou = torch.tensor([1.0, 0.5, 0.0], requires_grad=True)
    weight = angle.apbs_weight(iou, torch.tensor([1.0, 2.5, 1.0]), alpha=0.5, beta=5)
    assert weight.tolist() == pytest.approx([3, 1 + 1 / 64, 1])
    assert not weight.requires_grad
    assert angle.code_loss(torch.ones(2, 2), torch.zeros(2, 2), torch.tensor([1.0, 4.0])).tolist() == [0, 0.75]


def test_mmrotates_losses_from_their_matrix_formulas():
    boxes = torch.tensor([[10, 20, 30, 8, 0.3], [12, 19, 25, 10, 0.5]], dtype=torch.float64)
    p, t = covariances(boxes)
    offset = boxes[0, :2] - boxes[1, :2]
    squared = offset @ offset + (p + t).trace() - 2 * ((p @ t).trace() + 2 * (p @ t).det().sqrt()).sqrt()
    divergence = offset @ t.inverse() @ offset + (t.inverse() @ p).trace() + (t.det() / p.det()).log() - 2
    shared = (p - p @ (p + t).inverse() @ p).det().sqrt()
    concentric = torch.cat([boxes[1:, :2], boxes[:1, 2:]], 1)
    for name, predicted, expected in (
        ("gwd", boxes[:1], 5 * (squared.sqrt() / (2 * (p @ t).det() ** (1 / 8))).log1p()),
        ("kld", boxes[:1], 1 - 1 / (1 + divergence.log1p())),
        ("kfiou", concentric, 5 * (1 / 3 - shared / (p.det().sqrt() + t.det().sqrt() - shared))),
    ):
        assert box.BOX_LOSSES[f"mmrotate_{name}"](predicted, boxes[1:]).item() == pytest.approx(
            expected.item(), rel=1e-5
        )
