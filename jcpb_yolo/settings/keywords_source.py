"""Writes keywords.py from the modes' settings, since editors and type checkers read only what stands in a file.

python -m jcpb_yolo.settings.keywords_source > jcpb_yolo/settings/keywords.py
"""

from types import NoneType, UnionType
from typing import Annotated, Union, get_args, get_origin

from jcpb_yolo.settings.modes import KEYS, MODES
from jcpb_yolo.settings.values import PathText

_HEADER = '''"""The keywords of each mode. keywords_source.py writes this file; `jcpb help KEY` explains a key."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

Path = str | os.PathLike[str]
'''
_SOURCE_MODES = {"predict", "track"}
# Where a user may write more than the settings then hold.
_WIDER = {
    "augmentations": "Sequence[object]",
    "bands": "int | Sequence[int] | str | None",
    "classes": "int | Sequence[int] | None",
    "conf": "float | Mapping[str, float] | Path | None",
    "device": "object",
    "half": "bool",
    "int8": "bool",
    "name": "Path | int | None",
    "plugins": "Path | Sequence[Path]",
    "quantize": "int | str | None",
}


def source() -> str:
    names = {kind.mode: [key for key in kind.key_names() if key not in {"source", "model"}] for kind in MODES}
    shared = [key for key in names["train"] if all(key in own for own in names.values())]
    for_sources = [key for key in names["predict"] if key in names["track"] and key not in shared]
    parts = [_HEADER, _class_text("_SharedKeys(TypedDict, total=False)", shared)]
    parts.append(_class_text("_SourceKeys(_SharedKeys, total=False)", for_sources))
    for mode, own in names.items():
        base, inherited = ("_SourceKeys", shared + for_sources) if mode in _SOURCE_MODES else ("_SharedKeys", shared)
        shorthands = ["half", "int8"] if "quantize" in own else []
        keys = [key for key in own if key not in inherited] + shorthands
        parts.append(_class_text(f"{mode.title()}Keys({base}, total=False)", keys))
    return "\n\n".join(parts)


def _class_text(head: str, keys: list[str]) -> str:
    return f"class {head}:\n" + "".join(f"    {key}: {_WIDER.get(key) or _type_text(KEYS[key])}\n" for key in keys)


def _type_text(hint: object) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if hint == PathText:
        return "Path"
    if origin is Annotated:
        return _type_text(parts[0])
    if origin in {Union, UnionType}:
        return " | ".join(dict.fromkeys(map(_type_text, parts)))
    if origin in {list, dict}:
        return f"{'Sequence' if origin is list else 'Mapping'}[{', '.join(map(_type_text, parts))}]"
    assert isinstance(hint, type)
    return "None" if hint is NoneType else hint.__name__


if __name__ == "__main__":
    print(source(), end="")
