"""A run's arguments: defaults, checks, and the split between the engine's keys and ours."""

import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import torch
from ultralytics.cfg import _handle_deprecation, get_cfg
from ultralytics.utils import DEFAULT_CFG_DICT

from jcpb_yolo.config import CFG_DIR, Settings
from jcpb_yolo.data.photometric import plain_transforms
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import claim_folder, read_yaml
from jcpb_yolo.nn.registry import load_plugin
from jcpb_yolo.runtime import CPU_THREADS

DEFAULTS = DEFAULT_CFG_DICT | {"save_dir": None} | read_yaml(CFG_DIR / "default.yaml")
_OUR_KEYS = [item.name for item in fields(Settings)]
# Refused unless left at the default, so that none is silently ignored.
_UNSUPPORTED = {
    "train": ("perspective", "cutmix", "copy_paste", "distill_model", "quantize", "rect"),
    "val": ("visualize", "embed"),
    "predict": ("visualize", "embed"),
    "track": ("visualize", "embed"),
}


@dataclass
class Arguments:
    engine: dict[str, Any]
    settings: Settings
    given: dict[str, Any]  # what the user set, as opposed to defaults

    def as_dict(self) -> dict[str, Any]:
        return self.engine | asdict(self.settings)

    def claim_save_dir(self) -> Path:
        """Create the run's folder: `project/name`, by default `runs/obb/<mode>`, numbered if it is taken."""
        engine = self.engine
        if engine["save_dir"]:
            return claim_folder(Path(engine["save_dir"]), exist_ok=True)
        project = Path(engine["project"] or Path("runs", "obb")).expanduser()
        return claim_folder(project / (engine["name"] or engine["mode"]), engine["exist_ok"])


def resolve(mode: str, inherited: dict[str, Any], given: dict[str, Any]) -> Arguments:
    """Defaults, then `inherited` (the model's and the mode's), then a `cfg=` file, then what was `given`."""
    given = _checked_keys(given, "")
    if file := given.pop("cfg", None):
        if not Path(file).is_file():
            raise InputError(f"cfg={file}: no such file")
        stored = _checked_keys(read_yaml(Path(file)), f"{file}: ")
        given = {k: v for k, v in stored.items() if k not in {"mode", "model", "save_dir", "cfg", "resume"}} | given
    if given.get("task", "obb") != "obb":
        raise InputError(f"task={given['task']}: this package detects oriented boxes only (task=obb)")
    merged = _plain(DEFAULTS | inherited | given | {"mode": mode, "task": "obb"})
    for key in _UNSUPPORTED.get(mode, ()):
        if merged[key] and merged[key] != DEFAULTS[key]:
            raise InputError(f"{key}={merged[key]} is not supported in {mode}")

    settings = Settings(**{key: merged.pop(key) for key in _OUR_KEYS})
    settings.augmentations = _plain(plain_transforms(settings.augmentations))
    try:
        engine = vars(get_cfg(overrides=merged))
    except (TypeError, ValueError) as error:
        raise InputError(str(error)) from error
    for plugin in Settings(plugins=_plain(given.get("plugins"))).plugins:  # never one that a checkpoint names
        load_plugin(plugin)
    return Arguments(engine, settings, given)


def use_all_threads() -> None:
    """The engine leaves a core idle for loader workers, which it doesn't start on a CPU."""
    torch.set_num_threads(CPU_THREADS)


def _checked_keys(values: dict[str, Any], where: str) -> dict[str, Any]:
    values = _handle_deprecation(dict(values))
    for key in values:
        if key not in DEFAULTS:
            raise InputError(f"{where}unknown key '{key}'.{did_you_mean(key, DEFAULTS)}")
    return values


def _plain(value: Any) -> Any:
    """Paths, devices, tuples and NumPy scalars as the plain data that YAML files and checkpoints hold."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike | torch.device):
        return str(value)
    return value.item() if getattr(value, "ndim", None) == 0 else value
