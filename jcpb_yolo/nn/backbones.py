"""Any timm model as a YAML row."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class Timm(nn.Module):
    """A timm backbone. It returns its feature maps, finest first; `Stage` rows pick from them.

    `options` go to `timm.create_model`. The layers up to `frozen_stride` keep their pretrained weights.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        c1: int,
        name: str,
        pretrained: bool = False,
        options: dict[str, object] | None = None,
        *,
        frozen_stride: int = 0,
    ) -> None:
        import timm

        super().__init__()
        if not timm.is_model(name):
            raise ValueError(f"timm has no model '{name}'; timm.list_models() names them")
        family = timm.models.model_entrypoint(name.split(".")[0]).__module__.rpartition(".")[2]
        options = {**_any_size_options(family), **(options or {})}
        if not pretrained:  # timm would read it anyway, and opening a model must read no other file
            options.pop("checkpoint_path", None)
        self.body = timm.create_model(name, pretrained=pretrained, features_only=True, **options)
        self.pretrained = pretrained
        if pretrained and family == "resnet":
            rescale_convolutions(self.body)
        if c1 > 3:
            _widen(next(module for module in self.body.modules() if isinstance(module, nn.Conv2d)), c1)
        self.channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        for statistic in ("mean", "std"):
            values = list(self.body.pretrained_cfg[statistic])
            values += values[:1] * (c1 - 3)
            self.register_buffer(statistic, torch.tensor(values).view(1, -1, 1, 1))
        self._freeze(frozen_stride)

    def _freeze(self, stride: int) -> None:
        stages = tuple(f"{info['module']}." for info in self.body.feature_info if info["reduction"] <= stride)
        names, parameters = zip(*self.body.named_parameters(), strict=True)
        # timm flattens "layers.0" into "layers_0".
        ends = [i + 1 for i, name in enumerate(names) if name.replace("_", ".", 1).startswith(stages)]
        for parameter in parameters[: max(ends, default=0)]:
            parameter.requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body((images - self.mean) / self.std)
        return [x.permute(0, 3, 1, 2) if self.channels_last else x for x in maps]


def with_inputs(weight: Tensor, channels: int) -> Tensor:
    """A first convolution's `weight` for another number of channels. New ones start at zero, so no output changes."""
    return nn.functional.pad(weight, (0, 0, 0, 0, 0, channels - weight.shape[1]))


def _widen(conv: nn.Conv2d, channels: int) -> None:
    conv.in_channels = channels
    conv.weight = nn.Parameter(with_inputs(conv.weight.detach(), channels))


@torch.no_grad()
def rescale_convolutions(resnet: nn.Module) -> None:
    """Bring each convolution to its usual size, and its BatchNorm's statistics with it, so that no output changes.

    timm's a1 weights are ten times that size, so under any usual rate they would hardly learn.
    """
    for conv, norm in pairwise(resnet.modules()):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and conv.bias is None:
            gain = conv.weight.flatten(1).square().sum(1).mean().rsqrt()
            conv.weight *= gain
            norm.get_buffer("running_mean").mul_(gain)
            norm.get_buffer("running_var").add_(norm.eps).mul_(gain**2).sub_(norm.eps).clamp_(min=0)


def frozen_parameters(model: nn.Module) -> list[tuple[str, nn.Parameter]]:
    """What the model's timm backbones hold fixed."""
    backbones = [(name, module) for name, module in model.named_modules() if isinstance(module, Timm)]
    return [item for name, module in backbones for item in module.named_parameters(name) if not item[1].requires_grad]


def _any_size_options(family: str) -> dict[str, bool]:
    """Transformers are built for one input size unless told otherwise."""
    if family.startswith("swin_transformer"):
        return {"strict_img_size": False}
    return {"dynamic_img_size": True} if family in {"vision_transformer", "deit", "eva"} else {}


class Stage(nn.Module):
    """One feature map of a backbone that returns several; −1 is the coarsest."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def forward(self, maps: list[Tensor]) -> Tensor:
        if not isinstance(maps, list | tuple):
            raise TypeError("its input is one feature map; 'from' must name a row that returns several")
        return maps[self.index]
