"""The reference of every key, from the classes that declare them."""

from collections.abc import Iterator
from dataclasses import fields
from typing import NamedTuple

from jcpb_yolo.settings.common import Settings
from jcpb_yolo.settings.modes import MODES, STOCK_ONLY, defaults_of, modes_with
from jcpb_yolo.settings.resolving import check_keys
from jcpb_yolo.settings.rules import describe


class Entry(NamedTuple):
    key: str
    section: str
    default: str
    takes: str
    modes: str
    meaning: str


_OTHERS = "The other commands"
_COMMAND_KEYS = [
    Entry(
        "to",
        _OTHERS,
        "dota in split",
        "a format",
        "convert, split, label, review",
        "yolo, dota or coco; see the command",
    ),
    Entry("out", _OTHERS, "unset", "a path", "convert, split, label, review", "a new folder or file for the results"),
    Entry("marks", _OTHERS, "unset", "a path", "review", "the file that the viewer's Save marks wrote"),
    Entry("run", _OTHERS, "the marks' own", "a path", "review", "the folder of the pages, if it has moved"),
    Entry(
        "top",
        _OTHERS,
        "unset",
        "a whole number from 1",
        "label",
        "so many images, frames or tiles, evenly spread",
    ),
    Entry("iterations", _OTHERS, "10", "a whole number from 1", "tune", "trials, of which the first is the recipe"),
    Entry("space", _OTHERS, "unset", "{key: [least, most]}", "tune", "what is searched; tune also takes train's keys"),
    Entry("recipe", _OTHERS, "unset", "a name or a path", "ablate", "the variants to train, and how"),
    Entry("seeds", _OTHERS, "the recipe's", "whole numbers", "ablate", "each variant is trained once for each"),
    Entry("variants", _OTHERS, "all", "names", "ablate", "train only these"),
    Entry("edit", _OTHERS, "unset", "{key: value}", "ablate", "changes to every variant's model YAML"),
    Entry("images", _OTHERS, "320", "a whole number from 1", "demo", "how many scenes to generate and train on"),
    Entry("stream", _OTHERS, "False", "True or False", "predict, track", "in Python, give results one at a time"),
    Entry("persist", _OTHERS, "False", "True or False", "track", "in Python, tracks go on from the call before"),
    Entry("half", _OTHERS, "False", "True or False", "val, predict, track, export", "the same as quantize=16"),
    Entry("int8", _OTHERS, "False", "True or False", "export", "the same as quantize=8"),
]


def entries() -> Iterator[Entry]:
    """A key that means one thing in training and another in predicting comes twice."""
    sections = dict.fromkeys(part for kind in MODES for part in reversed(kind.__mro__) if issubclass(part, Settings))
    for section in sections:
        for item in fields(section):
            if not (item.metadata and item.name in vars(section)["__annotations__"]):
                continue
            kinds = [kind for kind in modes_with(item.name) if issubclass(kind, section)]
            modes = "all" if len(kinds) == len(MODES) else ", ".join(kind.mode for kind in kinds)
            default = _defaults_text(item.name, item.metadata["default"], kinds)
            yield Entry(item.name, section.__doc__ or "", default, describe(item.type), modes, item.metadata["meaning"])
    yield from _COMMAND_KEYS


def _defaults_text(key: str, usual: object, kinds: list[type[Settings]]) -> str:
    if usual in (None, []):
        return "unset"
    others = [f"{own} in {kind.mode}" for kind in kinds if (own := defaults_of(kind)[key]) != usual]
    return ", ".join([str(usual).replace("'", ""), *others])


def key_help(key: str) -> str:
    if key in STOCK_ONLY:
        return f"{key}: one of Ultralytics' keys that is not supported here"
    check_keys({key: None}, {entry.key for entry in entries()})
    return "\n".join(
        f"{key}: {entry.meaning}\n  Default: {entry.default}\n  Takes: {entry.takes}\n  Modes: {entry.modes}"
        for entry in entries()
        if entry.key == key
    )


def keys_page() -> str:
    """docs/keys.md."""
    lines = ["# Keys", "", "`jcpb help KEY` prints one of these, and `jcpb help keys` this page."]
    section = ""
    for entry in entries():
        if entry.section != section:
            section = entry.section
            lines += ["", f"## {section}", "", "| Key | Modes | Default | Takes | Meaning |", "|---|---|---|---|---|"]
        meaning = entry.meaning.replace("<", "\\<")
        lines.append(f"| `{entry.key}` | {entry.modes} | {entry.default} | {entry.takes} | {meaning} |")
    return "\n".join(lines)
