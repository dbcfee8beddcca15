"""Any timm model as a YAML row."""

from typing import Any

import torch
from torch import Tensor, nn


class Timm(nn.Module):
    """A timm backbone. It returns its feature maps, finest first; `Stage` rows pick from them.

    `options` go to `timm.create_model`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool = False, options: dict[str, Any] | None = None) -> None:
        import timm

        super().__init__()
        if not timm.is_model(name):
            raise ValueError(f"timm has no model '{name}'; timm.list_models() names them")
        options = {**_any_size_options(timm.models.model_entrypoint(name.split(".")[0]).__module__), **(options or {})}
        self.body = timm.create_model(name, pretrained=pretrained, features_only=True, **options)
        self.pretrained = pretrained
        self.channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(self.body.pretrained_cfg[statistic]).view(1, -1, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body((images - self.mean) / self.std)
        return [x.permute(0, 3, 1, 2) if self.channels_last else x for x in maps]


def _any_size_options(family: str) -> dict[str, bool]:
    """Transformers are built for one input size unless told otherwise."""
    family = family.rpartition(".")[2]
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
