"""The table that `jcpb info` prints."""

from typing import NamedTuple

import torch
from ultralytics.nn.tasks import BaseModel
from ultralytics.utils.torch_utils import get_flops

from jcpb_yolo.config import InputProfile
from jcpb_yolo.nn.backbones import frozen_parameters
from jcpb_yolo.nn.builder import feature_maps
from jcpb_yolo.zoom.rule import describe_scale


class RowShape(NamedTuple):
    """Of each map that a row gives. A head has only the strides of its levels."""

    channels: list[int]
    strides: list[int]


def row_shapes(model: BaseModel) -> list[RowShape]:
    side = 2 * max(int(model.stride.max()), 128)
    channels = model.yaml.get("channels", 3)
    outputs: list[object] = []
    hooks = [layer.register_forward_hook(lambda _, __, output: outputs.append(output)) for layer in model.model]
    was_training = model.training
    try:
        with torch.no_grad():
            model.eval()(next(model.parameters()).new_zeros(1, channels, side, side))
    finally:
        model.train(was_training)
        for hook in hooks:
            hook.remove()
    rows = [feature_maps(output) for output in outputs[:-1]]
    shapes = [RowShape([x.shape[1] for x in maps], [side // x.shape[-1] for x in maps]) for maps in rows]
    return [*shapes, RowShape([], [int(stride) for stride in getattr(model.model[-1], "stride", [])])]


def describe(model: BaseModel, imgsz: int | list[int] = 640) -> str:
    """Each row's sources, parameters, output channels and stride, then the totals."""
    height, width = (imgsz, imgsz) if isinstance(imgsz, int) else imgsz
    lines = [f"{'row':>3}  {'from':<18}{'module':<16}{'parameters':>12}  {'channels':<22}stride"]
    for layer, (channels, strides) in zip(model.model, row_shapes(model), strict=True):
        count = sum(p.numel() for p in layer.parameters())
        name = layer.type.rpartition(".")[2]
        lines.append(f"{layer.i:>3}  {layer.f!s:<18}{name:<16}{count:>12,}  {_joined(channels):<22}{_joined(strides)}")
    total = sum(p.numel() for p in model.parameters())
    frozen = sum(p.numel() for _, p in frozen_parameters(model))
    size = f"{total - frozen:,} parameters"
    if frozen:
        size += f" and {frozen:,} frozen"
    lines.append(
        f"{len(model.model)} layers, {len(model.names)} classes, strides {_joined(strides)}, {size}, "
        f"{get_flops(model, [height, width]):.1f} GFLOPs at {width}x{height}"
    )
    if (profile := getattr(model, "profile", InputProfile())).source_size or hasattr(model, "pt_path"):
        lines.append(describe_scale(profile, model.names))
    return "\n".join(lines)


def _joined(numbers: list[int]) -> str:
    return ",".join(map(str, numbers))
