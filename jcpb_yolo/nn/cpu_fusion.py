"""Faster CPU inference: each convolution and its SiLU as one oneDNN call, on weights packed once.

Plain PyTorch repacks the weights on every call, and makes a second pass over the output for the activation.
"""

import platform
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv, DWConv


def pack_convolutions(model: nn.Module) -> None:
    """Change a fused float32 CPU model in place. It can then only run: not train, move or be saved."""
    if platform.machine().lower() not in {"x86_64", "amd64"} or not torch.backends.mkldnn.is_available():
        return
    blocks: list[Any] = [block for block in model.modules() if type(block) in {Conv, DWConv}]
    for block in blocks:
        if not hasattr(block, "bn") and type(block.act) in {nn.SiLU, nn.Identity}:
            block.forward = _PackedConvolution(block.conv, "swish" if type(block.act) is nn.SiLU else "none")
    for block in model.modules():
        if type(block).forward is C2f.forward:
            block.forward = partial(_split_block_forward, block)


def _split_block_forward(block: Any, x: Tensor) -> Tensor:
    """C2f's own forward joins the two halves again, and joining slices is several times as slow as whole maps."""
    parts = [block.cv1(x)]
    x = parts[0][:, block.c :].contiguous(memory_format=torch.channels_last)
    for layer in block.m:
        parts.append(x := layer(x))
    return block.cv2(torch.cat(parts, 1))


class _PackedConvolution:
    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        self.layout = list(conv.padding), list(conv.stride), list(conv.dilation), conv.groups
        typical_input = [1, conv.in_channels, 32, 32]
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(conv.weight, *self.layout, typical_input)
        self.bias, self.activation = conv.bias, activation

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(x, self.weight, self.bias, *self.layout, self.activation, [], "")
