"""The running average of the weights (EMA), which is what a run validates and saves."""

import math
from copy import deepcopy

import torch
from torch import Tensor

from jcpb_yolo.nn.model import OrientedModel

_DECAY, _RAMP_UPDATES = 0.9999, 2000  # Ultralytics' values


class RunningAverage:
    """Callbacks find `ema` and `updates` here, as in Ultralytics."""

    def __init__(self, model: OrientedModel) -> None:
        self.ema = deepcopy(model).eval().requires_grad_(False)
        self.updates = 0
        self.tensors = _float_tensors(self.ema)
        self.followed = _float_tensors(model)

    def next_share(self) -> float:
        """Count an update, and give the share that the latest weights have in it."""
        self.updates += 1
        return 1 - _DECAY * (1 - math.exp(-self.updates / _RAMP_UPDATES))

    def blend(self, share: float | Tensor) -> None:
        changes = torch._foreach_sub(self.followed, self.tensors)
        torch._foreach_mul_(changes, share)
        torch._foreach_add_(self.tensors, changes)


def _float_tensors(model: OrientedModel) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
