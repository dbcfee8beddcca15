"""Faster CPU inference: each convolution, with any SiLU, as one oneDNN call, on weights packed once.

Plain PyTorch repacks the weights on every call, and makes a second pass over the output for the activation.
"""

import platform
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv, DWConv

from jcpb_yolo.nn.heads.jcpb import JCPB


@torch.no_grad()
def pack_convolutions(model: nn.Module) -> None:
    """Change a fused float32 CPU model in place. It can then only run: not train, move or be saved."""
    if platform.machine().lower() not in {"x86_64", "amd64"} or not torch.backends.mkldnn.is_available():
        return
    modules: list[Any] = list(model.modules())
    blocks = [block for block in modules if type(block) in {Conv, DWConv}]
    for block in blocks:
        if not hasattr(block, "bn") and type(block.act) in {nn.SiLU, nn.Identity}:
            block.forward = _PackedConvolution.of(block.conv, "swish" if type(block.act) is nn.SiLU else "none")
    packed = {block.conv for block in blocks if isinstance(block.forward, _PackedConvolution)}
    for block in modules:
        if _is_plain_convolution(block) and block not in packed:
            block.forward = _PackedConvolution.of(block, "none")
        elif type(block).forward is C2f.forward:
            block.forward = partial(_split_block_forward, block)
        elif type(block) is JCPB and block.layout.box_width == block.layout.angle_width:
            _join_towers(block)


def _is_plain_convolution(block: nn.Module) -> bool:
    return type(block) is nn.Conv2d and block.padding_mode == "zeros" and not isinstance(block.padding, str)


def _join_towers(head: Any) -> None:
    """Run a level's narrow box and angle towers side by side: three calls in place of seven."""
    towers = []
    for level, (box, angle) in enumerate(zip(head.cv2, head.cv4, strict=True)):
        if any(hasattr(block, "bn") or type(block.act) is not nn.SiLU for block in (*box, *angle)):
            return
        first, second = (_stacked([ours.conv, theirs.conv]) for ours, theirs in zip(box, angle, strict=True))
        outputs = _stacked(head.box_layers(level)), _stacked(head.angle_layers(level))
        weight = torch.block_diag(*(weight.flatten(1) for weight, _ in outputs))[..., None, None]
        towers.append(
            (
                _PackedConvolution(*first, "swish", padding=(1, 1)),
                _PackedConvolution(*second, "swish", padding=(1, 1), groups=2),
                _PackedConvolution(weight, torch.cat([bias for _, bias in outputs]), "none"),
            )
        )
    head.locate = lambda level, x: reduce(lambda x, layer: layer(x), towers[level], x)


def _stacked(convolutions: list[Any]) -> tuple[Tensor, Tensor]:
    return torch.cat([conv.weight for conv in convolutions]), torch.cat([conv.bias for conv in convolutions])


def _split_block_forward(block: Any, x: Tensor) -> Tensor:
    """C2f's own forward joins the two halves again, and joining slices is several times as slow as whole maps."""
    parts = [block.cv1(x)]
    x = parts[0][:, block.c :].contiguous(memory_format=torch.channels_last)
    for layer in block.m:
        parts.append(x := layer(x))
    return block.cv2(torch.cat(parts, 1))


class _PackedConvolution:
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        activation: str,
        padding: Sequence[Any] = (0, 0),
        stride: Sequence[int] = (1, 1),
        dilation: Sequence[int] = (1, 1),
        groups: int = 1,
    ) -> None:
        self.layout = list(padding), list(stride), list(dilation), groups
        typical_input = [1, weight.shape[1] * groups, 32, 32]
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.layout, typical_input)
        self.bias, self.activation = bias, activation

    @classmethod
    def of(cls, conv: nn.Conv2d, activation: str) -> "_PackedConvolution":
        return cls(conv.weight, conv.bias, activation, conv.padding, conv.stride, conv.dilation, conv.groups)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(x, self.weight, self.bias, *self.layout, self.activation, [], "")
