import math

import pytest
import torch

from jcpb_yolo.config import LossSettings
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.losses.box import BOX_LOSSES
from jcpb_yolo.nn.coders import AVDM
from jcpb_yolo.nn.heads.base import Gains, Targets
from jcpb_yolo.nn.heads.jcpb import JCPB

GAINS = Gains(7.5, 0.5, 1.0)


def head_and_outputs(coder="avdm", **settings):
    torch.manual_seed(0)
    head = JCPB([16], 2, coder, LossSettings(**settings))
    head.set_strides(torch.tensor([8.0]))
    return head, head.run([torch.randn(1, 16, 8, 8)])


def targets(*boxes, ignored=()):
    zeros = torch.zeros(len(boxes), dtype=torch.long)
    regions = torch.tensor(ignored).view(-1, 5)
    return Targets(torch.tensor(boxes).view(-1, 5), zeros, zeros, regions, torch.zeros(len(regions), dtype=torch.long))


def total(head, raw, box):
    return sum(head.losses(raw, targets(box), GAINS).values()).item()


def test_avdm_is_half_atan2_and_safe_at_the_origin():
    code = torch.randn(500, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    code = code[code.norm(dim=1) > 0.2]
    assert torch.allclose(AVDM().decode(code), torch.atan2(code[:, 1], code[:, 0]) / 2, atol=1e-4)
    origin = torch.zeros(1, 2, requires_grad=True)
    AVDM().decode(origin).backward()
    assert origin.grad.half().isfinite().all()


def test_the_decoded_box_is_continuous_across_the_boundary():
    head, _ = head_and_outputs()
    codes = AVDM().encode(torch.deg2rad(torch.linspace(85, 95, 201)))
    geometry = torch.cat([torch.tensor([1.3, -0.7, 2.0, 0.3]).expand(201, 4), codes], 1)
    boxes = head.boxes(geometry, torch.tensor([20.0, 20.0, 8.0]))
    assert boxes[0, 4] > 1.4 > -1.4 > boxes[-1, 4]  # the angle did wrap
    assert rotated_iou(boxes[:-1], boxes[1:], aligned=True).min() > 0.995


@pytest.mark.parametrize("box", BOX_LOSSES)
def test_the_loss_is_continuous_across_the_boundary_unlike_plain_regression(box):
    def jump(coder):
        head, raw = head_and_outputs(coder, box=box)
        raw.geometry.data[..., 4] = -0.9 if coder == "avdm" else 1.3
        below, above = (total(head, raw, [31, 33, 50, 12, side * (math.pi / 2 - 1e-4)]) for side in (1, -1))
        return abs(below - above) / below

    assert jump("avdm") < 1e-3
    assert jump("direct") > 0.2


def test_a_squares_loss_has_period_90_degrees():
    head, raw = head_and_outputs()
    first, turned, halfway = (total(head, raw, [31, 33, 30, 30, 0.3 - turn]) for turn in (0, math.pi / 2, math.pi / 4))
    assert first == pytest.approx(turned, rel=1e-4)
    assert first != pytest.approx(halfway, rel=5e-3)


@pytest.mark.parametrize("switch", [{"apbs": False}, {"code": 0}, {"shape_angle": 0}, {"unit_circle": 0}])
def test_each_term_can_be_switched_off(switch):
    box = [31, 33, 36, 28, 0.5]
    assert total(*head_and_outputs(**switch), box) < total(*head_and_outputs(), box) - 1e-3


def test_a_sliver_is_neither_target_nor_background():
    head, raw = head_and_outputs()
    loss = head.losses(raw, targets(ignored=[[8.0, 8, 16, 16, 0]]), GAINS)["cls_loss"]
    untouched = torch.autograd.grad(loss, raw.logits)[0][0, :, 0].view(8, 8) == 0
    assert untouched[:2, :2].all()
    assert untouched.sum() == 4


@pytest.mark.parametrize("box", BOX_LOSSES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_are_finite_in_half_precision(box, dtype):
    head, _ = head_and_outputs(box=box)
    raw = head.to(dtype).run([torch.randn(1, 16, 8, 8, dtype=dtype)])
    objects = targets([31, 33, 50, 12, -math.pi / 2], [10, 10, 20, 0, 0.2], [50, 50, 20, 20, 0])
    sum(head.losses(raw, objects, GAINS).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_a_size_first_seen_in_inference_can_be_trained_on():
    head, features = head_and_outputs()[0], [torch.randn(1, 16, 7, 13)]
    with torch.inference_mode():
        head.eval()(features)
    head.decode(head.train()(features)).sum().backward()
    assert head.box_out[0].weight.grad.abs().sum() > 0
