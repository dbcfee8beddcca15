"""The modules that a model YAML can name, besides the engine's own."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import TypeVar

from torch import nn

from jcpb_yolo.errors import InputError

ModuleClass = TypeVar("ModuleClass", bound=type[nn.Module])

# By file, which is imported when a model needs it: some bring torchvision, which takes as long as torch to import.
_OWN_FILES = {
    "attention": ("AdaptiveAttention", "PolarizedAttention"),
    "backbones": ("Timm", "Stage"),
    "necks": ("FPN", "Reassemble", "SqueezeFusion"),
    "heads.centernet": ("AngleCenterNet",),
    "heads.fcos": ("FCOS",),
    "heads.jcpb": ("JCPB",),
    "heads.rcnn": ("OrientedRCNN",),
    "heads.retinanet": ("RetinaNet",),
    "heads.yolov3": ("RotatedYolo",),
}
OWN_MODULES = {name: f"jcpb_yolo.nn.{file}" for file, names in _OWN_FILES.items() for name in names}
MODULES: dict[str, type[nn.Module]] = {}  # those that users have registered


def find_module(name: str) -> type[nn.Module] | None:
    if name in OWN_MODULES and name not in MODULES:
        return getattr(importlib.import_module(OWN_MODULES[name]), name)
    return MODULES.get(name)


def register(module: ModuleClass) -> ModuleClass:
    """Class decorator: let model YAMLs use this module under its class name."""
    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        raise TypeError(f"register takes a torch.nn.Module subclass; got {module!r}")
    MODULES[module.__name__] = module
    return module


def load_plugin(name: str) -> None:
    """Import a `.py` file or a module that the user named, for the modules that it registers."""
    path = Path(name)
    if path.suffix != ".py":
        if importlib.util.find_spec(name.partition(".")[0]) is None:
            raise InputError(f"plugins={name}: no such module; give a file as {name}.py")
        importlib.import_module(name)
        return
    spec = importlib.util.spec_from_file_location(f"jcpb_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"plugins={name}: no such file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
