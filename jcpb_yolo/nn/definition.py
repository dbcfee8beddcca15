"""Finding and checking a model YAML."""

import re
from pathlib import Path

from ultralytics.utils import ROOT as ENGINE_ROOT

from jcpb_yolo.config import CFG_DIR, MODEL_SETTINGS, MOST_BANDS
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import Document, read_yaml
from jcpb_yolo.runtime import LOGGER

_KEYS = (
    *("backbone", "head", "nc", "scale", "scales", "activation", "angle_coder", "loss", "options"),
    *MODEL_SETTINGS,
    *("depth_multiple", "width_multiple", "end2end", "reg_max", "channels", "ch", "task", "yaml_file"),  # the engine's
)
_MISSPELT = 0.72  # how alike a key must be to one of ours
# jcpb-n, mine-s-p2, fcos-jcpb-swin, yolo26n-obb
_SCALE_IN_NAME = re.compile(r"-([nsmlx]|swin)(?=-|$)|(?<=\d)([nsmlx])(?=-|$)")


def check_definition(definition: dict[str, object], source: object) -> Document:
    channels = definition.get("channels", definition.get("ch", 3))
    if not isinstance(channels, int) or not 3 <= channels <= MOST_BANDS:
        raise InputError(f"{source}: channels is {channels}; expected 3 to {MOST_BANDS}. For grey, leave it out")
    if "ch" in definition:
        definition["channels"] = channels
    if definition.get("task", "obb") != "obb":
        raise InputError(f"{source}: task is {definition['task']}; this package detects oriented boxes only")
    for key in definition:
        if key in _KEYS:
            continue
        if hint := did_you_mean(key, _KEYS, cutoff=_MISSPELT):
            raise InputError(f"{source}: unknown key '{key}'.{hint}")
        LOGGER.warning(f"{source}: the key '{key}' has no effect.")  # Ultralytics passes over any such key
    return definition


def load_definition(name: str | Path, beside: Path | None = None) -> Document:
    """The model YAML `name`: the user's file, first in the folder `beside`, or one of ours or one of the engine's.

    `jcpb-s.yaml` is that file if it exists, and otherwise `jcpb.yaml` at scale `s`.
    """
    path = Path(name)
    match = _SCALE_IN_NAME.search(path.stem)
    letter = match and (match[1] or match[2])
    candidates = [path, path.with_stem(_SCALE_IN_NAME.sub("", path.stem, 1))] if match else [path]
    nearby = [beside / candidate for candidate in candidates] if beside else []
    if path.parent == Path():
        folders = [CFG_DIR / "models", *sorted((ENGINE_ROOT / "cfg/models").iterdir())]
        candidates += [folder / candidate for folder in folders for candidate in candidates]
    file = next((candidate for candidate in nearby + candidates if candidate.is_file()), None)
    if file is None:
        shipped = [p.name for p in (CFG_DIR / "models").glob("*.yaml")] + [f"jcpb-{s}.yaml" for s in "nsmlx"]
        raise InputError(f"{name}: no such model file.{did_you_mean(path.name, shipped)}")

    definition = check_definition(read_yaml(file), file)
    # A letter that the file's own name lacks was typed to choose the scale, so it beats the file's `scale:`.
    if letter and (file.name != path.name or not definition.get("scale")):
        definition["scale"] = letter
    definition["yaml_file"] = str(name)
    return definition
