import pytest
import torch

from jcpb_yolo import YOLO, InputError
from tests.helpers import QUICK, TINY_MODEL, put


def watched(data, **keys):
    model, rates, weights = YOLO(put("tiny.yaml", TINY_MODEL + keys.pop("yaml", ""))), [], []
    model.add_callback("on_train_batch_end", lambda t: rates.append(t.optimizer.param_groups[0]["lr"]))
    model.add_callback("on_train_epoch_end", lambda t: weights.append(t.model.model[0].conv.weight.detach().clone()))
    model.train(
        data=data, **QUICK | {"optimizer": "AdamW", "lr0": 0.01, "warmup_epochs": 0, "nbs": 4, "val": False} | keys
    )
    return model, rates, weights


def test_steps_and_beta2(few_scenes):
    model, rates, _ = watched(few_scenes, epochs=4, lr_steps=[2, 3], beta2=0.99)
    assert rates[::2] == pytest.approx([0.01, 0.01, 0.001, 0.0001])
    assert model.trainer.optimizer.param_groups[0]["betas"] == (0.9, 0.99)


def test_gradients_accumulate_to_nbs_but_never_across_epochs(few_scenes):
    model, steps = YOLO(put("tiny.yaml", TINY_MODEL)), []
    model.add_callback("on_train_batch_end", lambda trainer: steps.append(trainer.ema.updates))
    model.train(data=few_scenes, **QUICK | {"epochs": 2, "batch": 2, "nbs": 6, "warmup_epochs": 0})
    assert steps == [0, 0, 1, 2, 2, 2, 3, 4]


def test_swa_from_the_model_yaml_cycles_the_rate_and_saves_the_mean(few_scenes):
    model, rates, weights = watched(few_scenes, epochs=6, yaml="swa: 0.5")
    assert rates[6:] == pytest.approx([0.0025, 0.0012625] * 3)
    assert torch.allclose(model.model.model[0].conv.weight, torch.stack(weights[3:]).mean(0), atol=1e-6)
    assert not torch.allclose(weights[3], weights[5], atol=1e-4)
    with pytest.raises(InputError, match="leaves no ordinary epoch"):
        watched(few_scenes, swa=1)
