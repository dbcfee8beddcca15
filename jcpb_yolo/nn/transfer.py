"""Starting a model from another's weights. Rows pair up by their structure, and a head's levels by their stride."""

import re
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn
from ultralytics.nn.modules import OBB, OBB26, Conv, Detect
from ultralytics.nn.tasks import BaseModel

from jcpb_yolo.config import name_key
from jcpb_yolo.errors import bullet_list
from jcpb_yolo.files import Document
from jcpb_yolo.nn.backbones import with_inputs
from jcpb_yolo.nn.heads.base import Head
from jcpb_yolo.nn.heads.carried import CarriedHead
from jcpb_yolo.nn.heads.jcpb import JCPB
from jcpb_yolo.nn.summary import row_shapes

Tensors = dict[str, Tensor]

_LEVEL = re.compile(r"((?:one2one[._])?(?:cv\d|\w+_out))\.(\d+)\.(.*)")
_STOCK_LAST_LAYERS = {r"cv2\.(\d+)\.2\.": r"edges_out.\1.", r"cv4\.(\d+)\.2\.": r"turn_out.\1."}


class Transfer(NamedTuple):
    share: float  # of the model's parameters
    new: list[str]  # layers that keep their initial values, wholly or in part
    unused: list[str]  # the source's rows that have no place
    new_classes: list[str]

    def __str__(self) -> str:
        text = f"Carried {self.share:.1%} of the model's weights over."
        if self.share < 0.5:
            text += " Are they of another family or scale? Without model=, training takes the weights' own."
        if self.new:
            text += "\nNew layers:" + bullet_list(self.new, most=40)
        if self.new_classes:
            text += "\nNew classes:" + bullet_list(self.new_classes)
        if self.unused:
            text += "\nNot used from the source:" + bullet_list(self.unused, most=40)
        return text


def shaped_for(source: BaseModel, model: BaseModel) -> Document:
    """`model`'s definition, with a JCPB head laid out to hold all that `source`'s head knows."""
    head, given = model.model[-1], source.model[-1]
    if type(head) is not JCPB or not isinstance(given, JCPB | OBB) or given.cv2 is None:
        return model.yaml
    if _level_inputs(head).isdisjoint(_level_inputs(given)):
        return model.yaml
    carried = given.layout if isinstance(given, JCPB) else _stock_layout(given)
    if carried == head.layout:
        return model.yaml
    return model.yaml | {"options": (model.yaml.get("options") or {}) | {"carried": asdict(carried)}}


def transfer_weights(source: BaseModel, target: BaseModel, remap_classes: bool = True) -> Transfer:
    """Copy what `target` can use of `source`. Class rows follow their class's name."""
    head = target.model[-1]
    last = len(target.model) - 1
    pairs = matched_rows(source, target)
    given = _row_tensors(source, target)
    offered = {row: given[source_row] for row, source_row in pairs.items()}
    offered[last] = _head_tensors(source.model[-1], head)
    new_classes = _order_classes(offered[last], source, target) if remap_classes else []
    if isinstance(head, JCPB) and isinstance(source.model[-1], OBB):
        head.clear_corrections()

    carried = 0
    new = []
    for row, layer in enumerate(target.model):
        fitting = _fitting(offered.get(row, {}), layer)
        layer.load_state_dict(fitting, strict=False)
        carried += _parameter_count(layer, fitting)
        if fresh := [name for name, _ in layer.named_parameters() if name not in fitting]:
            parts = dict.fromkeys(name.partition(".")[0] for name in fresh)
            new.append(_row_name(layer) + (f": {', '.join(parts)}" if fitting else ""))
    left_over = (layer for row, layer in enumerate(source.model[:-1]) if row not in pairs.values())
    unused = [_row_name(layer) for layer in left_over if list(layer.parameters())]
    return Transfer(carried / sum(p.numel() for p in target.parameters()), new, unused, new_classes)


def matched_rows(source: BaseModel, target: BaseModel) -> dict[int, int]:
    """The source's row for each of the target's that has one: the pairing, in order, that carries the most weights."""
    worth = _pair_worths(source, target)
    best = np.zeros(np.add(worth.shape, 1))
    for row, source_row in np.ndindex(worth.shape):
        paired = best[row, source_row] + worth[row, source_row]
        best[row + 1, source_row + 1] = max(paired, best[row, source_row + 1], best[row + 1, source_row])
    pairs = {}
    row, source_row = worth.shape
    while row and source_row:  # skipping first, so that of two equal rows the earlier one is paired
        if best[row, source_row] == best[row - 1, source_row]:
            row -= 1
        elif best[row, source_row] == best[row, source_row - 1]:
            source_row -= 1
        else:
            row, source_row = row - 1, source_row - 1
            pairs[row] = source_row
    return pairs


def _pair_worths(source: BaseModel, target: BaseModel) -> np.ndarray:
    """(target rows, source rows) without the heads: the parameters that fit, where both rows have the same stride."""
    own_shapes = row_shapes(target)[:-1]
    given_shapes = row_shapes(source)[:-1]
    own_rows, given_rows = (model.yaml["backbone"] + model.yaml["head"] for model in (target, source))
    given_tensors = _row_tensors(source, target)
    worth = np.zeros((len(own_shapes), len(given_shapes)))
    for row, source_row in np.ndindex(worth.shape):
        if own_shapes[row].strides == given_shapes[source_row].strides:
            layer = target.model[row]
            count = _parameter_count(layer, _fitting(given_tensors[source_row], layer))
            is_same_row = own_rows[row][1:] == given_rows[source_row][1:]  # decides between rows of the same shapes
            worth[row, source_row] = count and count + is_same_row
    return worth


def _row_tensors(source: BaseModel, target: BaseModel) -> list[Tensors]:
    """Of the source's rows but the head, with the first one fitted to the target's bands."""
    rows = [dict(layer.state_dict()) for layer in source.model[:-1]]
    given, own = (model.yaml.get("channels", 3) for model in (source, target))
    weights = (name for name, tensor in rows[0].items() if name.endswith("weight") and tensor.ndim == 4)
    if given != own and (name := next(weights, None)):
        rows[0][name] = with_inputs(rows[0][name], own)
    return rows


def _fitting(tensors: Tensors, layer: nn.Module) -> Tensors:
    shapes = {name: tensor.shape for name, tensor in layer.state_dict().items()}
    return {name: tensor for name, tensor in tensors.items() if tensor.shape == shapes.get(name)}


def _parameter_count(layer: nn.Module, tensors: Tensors) -> int:
    return sum(parameter.numel() for name, parameter in layer.named_parameters() if name in tensors)


def _row_name(layer: nn.Module) -> str:
    return f"row {layer.i}, {str(layer.type).rpartition('.')[2]}"


def _level_inputs(head: Detect) -> set[tuple[float, int]]:
    return {(stride, tower[0].conv.in_channels) for stride, tower in zip(head.stride.tolist(), head.cv2, strict=True)}


def _stock_layout(head: OBB) -> CarriedHead:
    return CarriedHead(
        box_width=head.cv2[0][2].in_channels,
        class_width=head.cv3[0][2].in_channels,
        angle_width=head.cv4[0][2].in_channels,
        plain_class_tower=isinstance(head.cv3[0][0], Conv),
        edge_bins=head.reg_max,
        sigmoid_angle=not isinstance(head, OBB26),
    )


def _head_tensors(given: nn.Module, head: object) -> Tensors:
    """`given`'s tensors under the names that `head` has for them."""
    tensors = dict(given.state_dict())
    if not (isinstance(given, JCPB | Detect) and isinstance(head, JCPB | Detect)):
        return tensors
    level_at = {stride: level for level, stride in enumerate(head.stride.tolist())}
    levels = [level_at.get(stride) for stride in given.stride.tolist()]
    renamed = {}
    for name, tensor in tensors.items():
        if match := _LEVEL.fullmatch(name):
            name = f"{match[1]}.{levels[int(match[2])]}.{match[3]}"
        if isinstance(head, JCPB):
            name = name.replace("one2one_", "one2one.")
            for stock_name, own_name in _STOCK_LAST_LAYERS.items():
                name = re.sub(stock_name, own_name, name)
        renamed[name] = tensor
    # An NMS-free branch that the source lacks starts as a copy of the main one.
    return {f"one2one.{name}": tensor for name, tensor in renamed.items()} | renamed


def _order_classes(tensors: Tensors, source: BaseModel, target: BaseModel) -> list[str]:
    """Put the class rows among `tensors` in the target's order, and return the classes that the source lacks.

    If no name is shared, rows go by position where the counts agree, and otherwise all start fresh.
    """
    source_row = {name_key(name): row for row, name in source.names.items()}
    rows = {row: source_row[name_key(name)] for row, name in target.names.items() if name_key(name) in source_row}
    if not rows and len(source.names) == len(target.names):
        return []
    head = target.model[-1]
    own = head.state_dict()
    for name in _class_parameters(head):
        if name in tensors and tensors[name].shape[1:] == own[name].shape[1:]:
            ordered = own[name].clone()
            ordered[list(rows)] = tensors[name][list(rows.values())].to(ordered)
            tensors[name] = ordered
    return [name for row, name in target.names.items() if row not in rows]


def _class_parameters(head: nn.Module) -> list[str]:
    if isinstance(head, Head):
        return head.class_parameters()
    return [name for name, _ in head.named_parameters() if re.fullmatch(r"(one2one_)?cv3\.\d+\.2\.\w+", name)]
