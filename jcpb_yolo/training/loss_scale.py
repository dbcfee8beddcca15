"""Loss scaling for float16. Unlike torch's GradScaler, it decides everything on the device."""

from collections.abc import Mapping

import torch
from torch import Tensor

_FIRST_SCALE = 2.0**10
_LEAST_SCALE = 2.0**-10
_BATCHES_TO_DOUBLE = 2000


class LossScale:
    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), _FIRST_SCALE, device=device)
        self.streak = torch.zeros((), device=device)  # batches since the scale changed

    def update(self, has_overflowed: Tensor) -> Tensor:
        """Returns whether the scale is to blame for an overflow. At the least scale, the batch is."""
        is_too_large = has_overflowed & (self.scale > _LEAST_SCALE)
        self.streak += 1
        may_double = self.streak >= _BATCHES_TO_DOUBLE
        self.scale *= torch.where(is_too_large, 0.5, 1.0 + may_double)
        self.streak *= ~(is_too_large | may_double)
        return is_too_large

    def state_dict(self) -> dict[str, float]:
        """With GradScaler's keys, which checkpoint format 1 has."""
        return {"scale": float(self.scale), "_growth_tracker": int(self.streak)}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self.scale.fill_(state["scale"])
        self.streak.fill_(state["_growth_tracker"])
