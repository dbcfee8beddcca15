"""From what a user gives to checked settings."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jcpb_yolo.config import CFG_DIR, NMS_RULES, PROTOCOLS, choose
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import read_yaml
from jcpb_yolo.settings.rules import describe, fits
from jcpb_yolo.settings.schema import KEYS, Settings

_NOT_FROM_CFG = {"mode", "model", "save_dir", "cfg", "resume"}  # so that a run's args.yaml can start another
_LISTS = {"plugins", "augmentations", "lr_steps", "scales", "train_on"}
_BITS = {"int8": 8, "w8a8": 8, "fp16": 16, "w16a16": 16, "fp32": 32, "w32a32": 32, "8": 8, "16": 16, "32": 32}
# Ultralytics' keys for other tasks, or for its own loss and exporter.
_PASSED_ON = """auto_augment copy_paste_mode dfl dgrad dis dlam dlog dropout erasing kobj mask_ratio optimize
    overlap_mask pose profile retina_masks rle"""
# Refused in these modes if set, so that none is silently ignored.
_NO_NETWORK_VIEWS, _SURVEY = ("visualize", "embed", "dnn"), ("layer", "aoi")
_FLIGHT, _FILTERS = ("lines", "zones", "control_points"), ("length", "width", "save_html")
_UNSUPPORTED = {
    "train": (
        "perspective",
        "cutmix",
        "copy_paste",
        "distill_model",
        "quantize",
        "rect",
        *_SURVEY,
        *_FLIGHT,
        *_FILTERS,
    ),
    "val": (*_NO_NETWORK_VIEWS, *_SURVEY, *_FLIGHT, *_FILTERS),
    "predict": (*_NO_NETWORK_VIEWS, *_FLIGHT),
    "track": (*_NO_NETWORK_VIEWS, *_SURVEY),
    "export": (*_SURVEY, *_FLIGHT, *_FILTERS),
}
KNOWN_KEYS = {*KEYS, *_PASSED_ON.split(), *(key for keys in _UNSUPPORTED.values() for key in keys)}


def resolve(mode: str, inherited: dict[str, Any], given: dict[str, Any]) -> Settings:
    """The defaults, the mode's, those `inherited` from the model, a `cfg=` file's, and then what was `given`."""
    given = dict(check_keys(_with_quantize(given), KNOWN_KEYS))
    if file := given.pop("cfg", None):
        if not Path(file).is_file():
            raise InputError(f"cfg={file}: no such file")
        stored = check_keys(_with_quantize(read_yaml(Path(file))), KNOWN_KEYS, f"{file}: ")
        given = {key: value for key, value in stored.items() if key not in _NOT_FROM_CFG} | given
    if given.get("task", "obb") != "obb":
        raise InputError(f"task={given['task']}: this package detects oriented boxes only (task=obb)")
    given = plain(given)
    for key in _UNSUPPORTED.get(mode, ()):
        if given.get(key):
            raise InputError(f"{key}={given[key]} is not supported in {mode}")

    changed = {key: value for key, value in (plain(inherited) | given).items() if value is not None or key != "conf"}
    is_per_class = mode in {"predict", "track"} and _is_per_class(changed.get("conf"))
    class_conf = changed.pop("conf") if is_per_class else None
    values = mode_defaults(mode) | {key: checked(key, changed[key]) for key in changed if key in KEYS}
    passed_on = {key: value for key, value in changed.items() if key not in KEYS}
    values["mode"] = mode
    settings = Settings(**values, class_conf=class_conf, passed_on=passed_on, given=given)
    if mode != "train" and not (isinstance(settings.batch, int) and settings.batch >= 1):
        raise InputError(f"batch={settings.batch} is not valid; expected a whole number from 1")
    return settings


def _is_per_class(conf: object) -> bool:
    if isinstance(conf, dict):
        return all(checked("conf", value) is not None for value in conf.values())
    return isinstance(conf, str) and (conf == "best" or conf.lower().endswith(".json"))


def mode_defaults(mode: str) -> dict[str, Any]:
    return DEFAULTS | _MODE_DEFAULTS[mode]


def checked(key: str, value: Any) -> Any:
    """`value` in the schema's form for `key`."""
    usual = _usual_form(key, plain(value))
    if isinstance(usual, float) and usual.is_integer() and not fits(usual, KEYS[key]):
        usual = int(usual)
    if not fits(usual, KEYS[key]):
        raise InputError(f"{key}={value} is not valid; expected {describe(KEYS[key])}")
    return usual


def _usual_form(key: str, value: Any) -> Any:
    if key == "bands" and str(value).lower() == "all":
        return "all"
    if key in _LISTS or (key in {"classes", "bands"} and value is not None):
        value = [] if value is None else value if isinstance(value, list) else [value]
    if value is None:
        return None
    match key:
        case "project" | "name" | "save_dir":
            return str(value)
        case "layer" | "aoi" | "lines" | "zones" | "control_points":
            return os.path.expanduser(str(value))
        case "device":
            return value if isinstance(value, int | list) else str(value)
        case "quantize":
            return _BITS.get(str(value).lower(), value)
        case "amp":
            return value.lower() if isinstance(value, str) else value
        case "fraction":
            return (
                [1.0 if item == 1 else item for item in value]
                if isinstance(value, list)
                else 1.0
                if value == 1
                else value
            )
        case "scales":
            return value or [1.0]
        case "bands":
            return value or None
        case "nms_rule":
            return choose(key, value, NMS_RULES)
        case "protocol":
            return choose(key, value, PROTOCOLS)
        case "class_map" if isinstance(value, dict):
            return {str(own): str(name) for own, name in value.items()}
        case "augmentations":
            return plain([transform for entry in value for transform in _transforms(entry)])
    return value


def _transforms(entry: Any) -> list[dict[str, dict[str, Any]]]:
    """An entry of `augmentations=` as plain data, which a checkpoint can hold: [{name: arguments}, ...]."""
    if isinstance(entry, str):
        entry = {entry: {}}
    elif hasattr(entry, "to_dict"):  # an albumentations object
        arguments = entry.to_dict()["transform"]
        entry = {arguments.pop("__class_fullname__"): arguments}
    if not isinstance(entry, dict) or not all(isinstance(value, dict | None) for value in entry.values()):
        raise InputError(f"augmentations: expected a name or {{name: {{arguments}}}}; got {entry}")
    return [{name: arguments or {}} for name, arguments in entry.items()]


def _with_quantize(given: dict[str, Any]) -> dict[str, Any]:
    """Ultralytics' `half=True` and `int8=True` as `quantize=`."""
    bits = 8 if given.get("int8") else 16 if given.get("half") else None
    rest = {key: value for key, value in given.items() if key not in {"half", "int8"}}
    return {"quantize": bits} | rest if bits else rest


def model_in_cfg(given: dict[str, Any]) -> str:
    """The model that a `cfg=` file names, if any."""
    file = Path(given.get("cfg") or "")
    return str(read_yaml(file).get("model") or "") if file.is_file() else ""


def check_keys(values: dict[str, Any], known: Collection[str], where: str = "") -> dict[str, Any]:
    for key in values:
        if key not in known:
            raise InputError(f"{where}unknown key '{key}'.{did_you_mean(key, known)}")
    return values


def plain(value: Any) -> Any:
    """Paths, tuples, ranges and NumPy values as the plain data that YAML files and checkpoints hold."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return str(value)
    return value.tolist() if getattr(value, "ndim", None) in {0, 1} else value


DEFAULTS = {key: _usual_form(key, value) for key, value in read_yaml(CFG_DIR / "default.yaml").items()}
_MODE_DEFAULTS = read_yaml(CFG_DIR / "modes.yaml")
