import csv

import numpy as np
import pytest
import torch

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.training.distillation import unexplained
from tests.helpers import QUICK, TINY_MODEL, put


def test_the_loss_is_what_least_squares_leaves():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(4000, 6))
    wanted = inputs @ rng.normal(size=(6, 9)) + 3 * rng.normal(size=(4000, 9)) + 5
    design = np.column_stack([inputs, np.ones(4000)])
    residuals = np.linalg.lstsq(design, wanted, rcond=None)[1]
    expected = residuals.sum() / 4000 / wanted.var(0).sum()
    tensors = [torch.tensor(np.concatenate([values, 99 * values[::-1] ** 2])).float() for values in (inputs, wanted)]
    weights = (torch.arange(8000) < 4000).float()
    assert unexplained(*tensors, weights).item() == pytest.approx(expected, abs=0.01)


def test_a_student_of_another_shape_draws_nearer_and_keeps_no_teacher(trained, scenes):
    def train(dis):
        model = YOLO(put("tiny.yaml", TINY_MODEL))
        keys = {"epochs": 3, "batch": 16, "fraction": 0.5, "val": False, "warmup_epochs": 0}
        model.train(data=scenes, distill_model=trained, dis=dis, **QUICK | keys)
        rows = list(csv.DictReader(model.trainer.csv.read_text().splitlines()))
        return model, float(rows[-1]["train/dis_loss"]) / dis

    (taught, near), (_, far) = train(20), train(0.5)
    assert near < far - 0.005
    assert taught.model.state_dict().keys() == YOLO("tiny.yaml").model.state_dict().keys()


def test_stock_weights_teach(stock_weights, few_scenes):
    model = YOLO("jcpb-n.yaml")
    model.train(data=few_scenes, distill_model=stock_weights, **QUICK)
    assert 0 < model.trainer.tloss["dis_loss"] <= 6


def test_a_teacher_of_other_bands_is_refused(few_scenes):
    YOLO(put("four.yaml", TINY_MODEL + "channels: 4")).save("four.pt")
    with pytest.raises(InputError, match="takes 4 bands"):
        YOLO("jcpb-n.yaml").train(data=few_scenes, distill_model="four.pt", **QUICK)
