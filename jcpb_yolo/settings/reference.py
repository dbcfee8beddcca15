"""The reference of every key, from the schema's types and cfg/default.yaml's comments."""

import re
from typing import Any, NamedTuple

from jcpb_yolo.config import CFG_DIR
from jcpb_yolo.files import read_text, read_yaml
from jcpb_yolo.settings.resolving import check_keys
from jcpb_yolo.settings.rules import describe
from jcpb_yolo.settings.schema import KEYS

_LINE = re.compile(r"(\w+):(.*?) # (?:ours: )?(.*)")


class Entry(NamedTuple):
    section: str
    default: str
    takes: str
    meaning: str


def entries() -> dict[str, Entry]:
    by_mode, found, section = read_yaml(CFG_DIR / "modes.yaml"), {}, ""
    for line in read_text(CFG_DIR / "default.yaml").splitlines():
        if match := _LINE.fullmatch(line):
            key, default, meaning = match.groups()
            defaults = [default.strip(), *(f"{own[key]} in {mode}" for mode, own in by_mode.items() if key in own)]
            takes = "" if KEYS[key] is Any else describe(KEYS[key])
            found[key] = Entry(section, ", ".join(filter(None, defaults)) or "unset", takes, meaning)
        elif line.startswith("# "):
            section = line[2:]
    return found


def key_help(key: str) -> str:
    known = entries()
    check_keys({key: None}, known)
    section, default, takes, meaning = known[key]
    return f"{key}: {meaning}\n  Default: {default}\n" + f"  Takes: {takes}\n" * bool(takes) + f"  Among: {section}"


def keys_page() -> str:
    """docs/keys.md."""
    lines, section = ["# Keys", "", "`jcpb help KEY` prints one of these, and `jcpb help keys` this page."], ""
    for key, entry in entries().items():
        if entry.section != section:
            section = entry.section
            lines += ["", f"## {section}", "", "| Key | Default | Takes | Meaning |", "|---|---|---|---|"]
        meaning = entry.meaning.replace("<", "\\<")
        lines.append(f"| `{key}` | {entry.default} | {entry.takes} | {meaning} |")
    return "\n".join(lines)
