"""Starting a model from another's weights."""

import re
from collections import Counter
from typing import Any, NamedTuple

from jcpb_yolo.config import name_key
from jcpb_yolo.errors import bullet_list
from jcpb_yolo.nn.heads.base import Head


class Transfer(NamedTuple):
    copied: list[str]
    fresh: dict[str, str]  # tensors that keep their initial values, with the reason
    unused: list[str]  # the source's tensors that have no place

    def __str__(self) -> str:
        text = f"Transferred {len(self.copied)} of {len(self.copied) + len(self.fresh)} tensors."
        if self.fresh:
            text += "\nNot matched, so trained from scratch:" + _by_block(self.fresh)
        if self.unused:
            text += "\nNot used from the source:" + _by_block(dict.fromkeys(self.unused, "no such layer here"))
        return text


def transfer_weights(source: Any, target: Any, remap_classes: bool = True) -> Transfer:
    """Copy every tensor of `source` whose name and shape match `target`'s. Class rows follow their class's name."""
    head = f"model.{len(target.model) - 1}."
    source_head = f"model.{len(source.model) - 1}."
    available = {
        head + name.removeprefix(source_head) if name.startswith(source_head) else name: tensor
        for name, tensor in source.state_dict().items()
    }
    source_row = {name_key(name): row for row, name in source.names.items()} if remap_classes else {}
    rows = {row: source_row[name_key(name)] for row, name in target.names.items() if name_key(name) in source_row}
    per_class = {head + name for name in _class_parameters(target.model[-1])} if rows else set()

    copied, fresh = [], {}
    for name, tensor in target.state_dict().items():
        given = available.pop(name, None)
        if given is None:
            fresh[name] = "not in the source"
        elif name in per_class and given.shape[1:] == tensor.shape[1:]:
            tensor[list(rows)] = given[list(rows.values())].to(tensor)
            copied.append(name)
        elif given.shape == tensor.shape:
            tensor.copy_(given)
            copied.append(name)
        else:
            fresh[name] = "another shape"
    return Transfer(copied, fresh, list(available))


def _class_parameters(head: Any) -> list[str]:
    if isinstance(head, Head):
        return head.class_parameters()
    return [name for name, _ in head.named_parameters() if re.fullmatch(r"(one2one_)?cv3\.\d+\.2\.\w+", name)]


def _by_block(reasons: dict[str, str]) -> str:
    counts = Counter((".".join(name.split(".")[:3]), reason) for name, reason in reasons.items())
    return bullet_list([f"{block}: {count} tensors, {reason}" for (block, reason), count in counts.items()], most=40)
