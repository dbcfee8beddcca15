"""Keeping gradients channels-last on a CPU.

Behind a concatenation a gradient is a slice, and behind a flattening it is channels-first. A CPU's kernels for the
activation and for BatchNorm take several times as long on those as a copy does.
"""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv


def keep_gradients_channels_last(model: nn.Module) -> None:
    for block in model.modules():
        if isinstance(block, Conv):
            block.register_forward_hook(_watch)


def _watch(block: nn.Module, inputs: object, output: Tensor) -> None:
    if output.requires_grad:
        output.register_hook(_channels_last)


def _channels_last(gradient: Tensor) -> Tensor:
    return gradient.contiguous(memory_format=torch.channels_last)
