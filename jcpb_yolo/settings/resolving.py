"""From what a user gives to checked settings."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from jcpb_yolo.config import NMS_RULES, PROTOCOLS, choose
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import Document, read_yaml
from jcpb_yolo.settings.common import Settings
from jcpb_yolo.settings.modes import KEYS, KNOWN_KEYS, STOCK_ONLY, modes_with
from jcpb_yolo.settings.predicting import SourceSettings
from jcpb_yolo.settings.rules import describe, fits
from jcpb_yolo.settings.training import TrainSettings

S = TypeVar("S", bound=Settings)

_NOT_FROM_CFG = {"mode", "model", "save_dir", "cfg", "resume"}  # so that a run's args.yaml can start another
_STOCK_TRAINING = ("perspective", "cutmix", "quantize", "rect")
_LISTS = {"plugins", "augmentations", "lr_steps", "scales", "train_on"}
_BITS = {"int8": 8, "w8a8": 8, "fp16": 16, "w16a16": 16, "fp32": 32, "w32a32": 32, "8": 8, "16": 16, "32": 32}


def resolve(kind: type[S], inherited: Mapping[str, object], given: Mapping[str, object]) -> S:
    """The mode's defaults, those `inherited` from the model, a `cfg=` file's, and then what was `given`."""
    own = plain(check_keys(_with_quantize(given), KNOWN_KEYS))
    _refuse_idle_keys(kind, own)
    if file := own.pop("cfg", None):
        own = _from_cfg(kind, Path(file)) | own
    if own.get("task", "obb") != "obb":
        raise InputError(f"task={own['task']}: this package detects oriented boxes only (task=obb)")

    names = set(kind.key_names())
    own = {key: value for key, value in own.items() if key in names}
    changed = {key: value for key, value in plain(dict(inherited)).items() if key in names} | own
    values: Document = dict(kind.own_defaults)
    if changed.get("conf") is None:
        changed.pop("conf", None)
    elif issubclass(kind, SourceSettings) and _is_per_class(changed["conf"]):
        values["class_conf"] = changed.pop("conf")
    values |= {key: checked(key, value) for key, value in changed.items()}
    settings = kind(**values, given=own)
    if kind is not TrainSettings and not (isinstance(settings.batch, int) and settings.batch >= 1):
        raise InputError(f"batch={settings.batch} is not valid; expected a whole number from 1")
    return settings


def _refuse_idle_keys(kind: type[Settings], given: Mapping[str, object], where: str = "") -> None:
    """A key that would do nothing may only be off."""
    names = {"mode", *kind.key_names()}
    for key, value in given.items():
        if key in names or not value or value == STOCK_ONLY.get(key):
            continue
        modes = " and ".join(other.mode for other in modes_with(key))
        raise InputError(f"{where}{key}={value} is not supported in {kind.mode}" + (modes and f"; it is for {modes}"))


def _from_cfg(kind: type[Settings], file: Path) -> dict[str, object]:
    """Keys of other modes are passed over, so that a whole args.yaml serves any mode."""
    if not file.is_file():
        raise InputError(f"cfg={file}: no such file")
    stored = plain(check_keys(_with_quantize(read_yaml(file)), KNOWN_KEYS, f"{file}: "))
    if kind is TrainSettings:  # these would change what it learns
        _refuse_idle_keys(kind, {key: stored[key] for key in _STOCK_TRAINING if key in stored}, f"{file}: ")
    if stored.get("mode") == "train" and kind is not TrainSettings:
        stored.pop("rect", None)  # there it says how training batches are shaped
    return {key: value for key, value in stored.items() if key not in _NOT_FROM_CFG}


def _is_per_class(conf: object) -> bool:
    if isinstance(conf, dict):
        return all(checked("conf", value) is not None for value in conf.values())
    return isinstance(conf, str) and (conf == "best" or conf.lower().endswith(".json"))


def checked(key: str, value: object) -> Any:
    """`value` in the usual form for `key`."""
    usual = _usual_form(key, plain(value))
    if isinstance(usual, float) and usual.is_integer() and not fits(usual, KEYS[key]):
        usual = int(usual)
    if not fits(usual, KEYS[key]):
        raise InputError(f"{key}={value} is not valid; expected {describe(KEYS[key])}")
    return usual


def _usual_form(key: str, value: Any) -> object:
    if key == "bands" and str(value).lower() == "all":
        return "all"
    if value is None and key not in _LISTS:
        return None
    if key in {*_LISTS, "classes", "bands"} and not isinstance(value, list):
        value = [] if value is None else [value]
    match key:
        case "project" | "name" | "save_dir":
            return str(value)
        case "layer" | "aoi" | "lines" | "zones" | "control_points":
            return os.path.expanduser(str(value))
        case "visits":
            return [str(name) for name in value] if isinstance(value, list) else str(value).lower()
        case "device":
            return value if isinstance(value, int | list) else str(value)
        case "quantize":
            return _BITS.get(str(value).lower(), value)
        case "amp":
            return value.lower() if isinstance(value, str) else value
        case "fraction" if isinstance(value, list):
            return [_usual_form(key, item) for item in value]
        case "fraction":
            return 1.0 if value == 1 else value  # all images, not one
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


def _transforms(entry: object) -> list[dict[str, dict[str, object]]]:
    """An entry of `augmentations=` as plain data, which a checkpoint can hold: [{name: arguments}, ...]."""
    if isinstance(entry, str):
        entry = {entry: {}}
    elif hasattr(entry, "to_dict"):  # an albumentations object
        arguments = entry.to_dict()["transform"]
        entry = {arguments.pop("__class_fullname__"): arguments}
    if not isinstance(entry, dict) or not all(isinstance(value, dict | None) for value in entry.values()):
        raise InputError(f"augmentations: expected a name or {{name: {{arguments}}}}; got {entry}")
    return [{name: arguments or {}} for name, arguments in entry.items()]


def _with_quantize(given: Mapping[str, object]) -> dict[str, object]:
    """Ultralytics' `half=True` and `int8=True` as `quantize=`."""
    rest = {key: value for key, value in given.items() if key not in {"half", "int8"}}
    if given.get("int8"):
        return {"quantize": 8} | rest
    if given.get("half"):
        return {"quantize": 16} | rest
    return rest


def model_in_cfg(given: Document) -> str:
    """The model that a `cfg=` file names, if any."""
    file = Path(given.get("cfg") or "")
    return str(read_yaml(file).get("model") or "") if file.is_file() else ""


def check_keys(values: dict[str, object], known: Collection[str], where: str = "") -> Document:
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
