"""A run's arguments: defaults, unknown keys, and the split between the engine's keys and ours."""

import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from jcpb_yolo.config import CFG_DIR, Settings
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import claim_folder, read_yaml

OUR_DEFAULTS = read_yaml(CFG_DIR / "default.yaml")
_NOT_FROM_CFG = {"mode", "model", "save_dir", "cfg", "resume"}  # so that a run's args.yaml can start another


@dataclass
class Arguments:
    engine: dict[str, Any]
    settings: Settings
    given: dict[str, Any]  # what the user set, as opposed to defaults

    @classmethod
    def merge(cls, mode: str, defaults: dict[str, Any], given: dict[str, Any]) -> "Arguments":
        """`defaults`, then a `cfg=` file, then what was `given`."""
        given = dict(check_keys(given, defaults))
        if file := given.pop("cfg", None):
            if not Path(file).is_file():
                raise InputError(f"cfg={file}: no such file")
            stored = check_keys(read_yaml(Path(file)), defaults, f"{file}: ")
            given = {key: value for key, value in stored.items() if key not in _NOT_FROM_CFG} | given
        if given.get("task", "obb") != "obb":
            raise InputError(f"task={given['task']}: this package detects oriented boxes only (task=obb)")
        merged = plain(defaults | given | {"mode": mode, "task": "obb"})
        settings = Settings(**{item.name: merged.pop(item.name) for item in fields(Settings)})
        return cls(merged, settings, plain(given))

    def as_dict(self) -> dict[str, Any]:
        return self.engine | asdict(self.settings)

    def namespace(self) -> SimpleNamespace:
        return SimpleNamespace(**self.as_dict())

    def planned_save_dir(self) -> Path:
        """`project/name`, by default `runs/obb/<mode>`."""
        engine = self.engine
        folder = engine["save_dir"] or Path(str(engine["project"] or "runs/obb"), str(engine["name"] or engine["mode"]))
        return Path(folder).expanduser()

    def claim_save_dir(self) -> Path:
        """Create the run's folder, numbered if it is taken."""
        return claim_folder(self.planned_save_dir(), bool(self.engine["exist_ok"] or self.engine["save_dir"]))


def model_in_cfg(given: dict[str, Any]) -> str:
    """The model that a `cfg=` file names, if any."""
    file = Path(given.get("cfg") or "")
    return str(read_yaml(file).get("model") or "") if file.is_file() else ""


def check_keys(values: dict[str, Any], known: dict[str, Any], where: str = "") -> dict[str, Any]:
    for key in values:
        if key not in known:
            raise InputError(f"{where}unknown key '{key}'.{did_you_mean(key, known)}")
    return values


def plain(value: Any) -> Any:
    """Paths, tuples and NumPy scalars as the plain data that YAML files and checkpoints hold."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return str(value)
    return value.item() if getattr(value, "ndim", None) == 0 else value
