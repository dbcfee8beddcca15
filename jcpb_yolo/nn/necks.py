"""Blocks that mix a backbone's levels."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import FeaturePyramidNetwork, SqueezeExcitation
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool, LastLevelP6P7
from ultralytics.nn.modules import Conv

from jcpb_yolo.config import choose


class Reassemble(nn.Module):
    """PFR-Rotate's feature reassembly: 2× upsampling by kernels predicted from the content (CARAFE), with a residual.

    It takes the place of `nn.Upsample`.
    """

    def __init__(self, c1: int, kernel: int = 5, compressed: int = 64, reshape: bool = True) -> None:
        super().__init__()
        self.reshape = reshape
        self.kernel = kernel
        self.compress = nn.Conv2d(c1, compressed, 1)
        self.encode = nn.Conv2d(compressed, 4 * kernel**2, 3, padding=1)
        nn.init.normal_(self.encode.weight, std=0.001)

    def forward(self, x: Tensor) -> Tensor:
        side = self.kernel
        content = self.compress(x)
        if self.reshape:  # the channels as a column times the same as a row say how they go together
            summary = content.mean((2, 3))
            related = (summary[:, :, None] * summary[:, None]).softmax(-1) @ content.flatten(2)
            content = content + related.view_as(content)
        kernels = self.encode(content)
        kernels = kernels.reshape(x.shape[0], side**2, 4, x.shape[2], x.shape[3]).softmax(1)
        padded = functional.pad(x, [side // 2] * 4)[:, :, None]
        total = x[:, :, None]
        for index in range(side**2):  # a sum of shifts, as unfolding would hold all of them at once
            row, column = divmod(index, side)
            shifted = padded[..., row : row - side + 1 or None, column : column - side + 1 or None]
            total = total + shifted * kernels[:, index : index + 1]
        return functional.pixel_shuffle(total.flatten(1, 2), 2)


class FPN(FeaturePyramidNetwork):
    """A feature pyramid over several rows, finest first. It returns a list, which a head takes whole.

    `extra` adds coarser levels: one by `pool`, or two by convolutions from the deepest `input` or `output`.
    With `reassembly` it is PFR-Rotate's FR-FPN: the deepest level is upsampled by `Reassemble`, and `as_lateral`,
    its own output and the coarser ones are pooled back from that.
    """

    def __init__(
        self,
        ch: list[int],
        c2: int,
        extra: str | None = None,
        *,
        reassembly: bool = False,
        as_lateral: bool = False,
        reshape: bool = True,
    ) -> None:
        kinds = {
            "none": lambda: None,
            "pool": LastLevelMaxPool,
            "input": lambda: LastLevelP6P7(ch[-1], c2),
            "output": lambda: LastLevelP6P7(c2, c2),
        }
        super().__init__(ch, c2, choose("extra", extra, kinds)())
        self.upsample = nn.Upsample(scale_factor=2)
        self.deepest_upsample = (
            Reassemble(c2, compressed=max(c2 // 4, 8), reshape=reshape) if reassembly else self.upsample
        )
        self.is_lateral = reassembly and as_lateral

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [lateral(x) for lateral, x in zip(self.inner_blocks, maps, strict=True)]
        for i in reversed(range(1, len(merged))):
            is_deepest = i == len(merged) - 1
            finer = (self.deepest_upsample if is_deepest else self.upsample)(merged[i])
            merged[i - 1] = merged[i - 1] + finer
            if is_deepest and self.is_lateral:
                merged[i] = functional.avg_pool2d(finer, 2)
        outputs = [layer(x) for layer, x in zip(self.layer_blocks, merged, strict=True)]
        return self.extra_blocks(outputs, maps, [])[0] if self.extra_blocks else outputs


class SqueezeFusion(nn.Module):
    """One map at the finest of several rows' strides: squeeze-and-excitation on each, then upsample and concatenate.

    Without `fusion`, only the deepest is upsampled, as in plain CenterNet.
    """

    def __init__(self, ch: list[int], c2: int, *, excitation: bool = True, fusion: bool = True) -> None:
        super().__init__()
        used = ch if fusion else ch[-1:]
        self.laterals = nn.ModuleList(
            nn.Sequential(SqueezeExcitation(c, max(c // 16, 8)) if excitation else nn.Identity(), Conv(c, c2))
            for c in used
        )
        self.mix = nn.ModuleList(Conv(c2 * (1 + fusion), c2, 3) for _ in ch[1:])

    def forward(self, maps: list[Tensor]) -> Tensor:
        laterals = [layer(x) for layer, x in zip(self.laterals, maps[-len(self.laterals) :], strict=True)]
        x = laterals.pop()
        for mix in self.mix:
            x = functional.interpolate(x, scale_factor=2.0)
            x = mix(torch.cat([x, laterals.pop()], 1) if laterals else x)
        return x
