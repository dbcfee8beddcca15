"""The modules that a model YAML can name, besides the engine's own."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import TypeVar

from torch import nn

from jcpb_yolo.errors import InputError
from jcpb_yolo.nn.attention import AdaptiveAttention, PolarizedAttention
from jcpb_yolo.nn.backbones import Stage, Timm
from jcpb_yolo.nn.heads.centernet import AngleCenterNet
from jcpb_yolo.nn.heads.fcos import FCOS
from jcpb_yolo.nn.heads.jcpb import JCPB
from jcpb_yolo.nn.heads.rcnn import OrientedRCNN
from jcpb_yolo.nn.heads.retinanet import RetinaNet
from jcpb_yolo.nn.heads.yolov3 import RotatedYolo
from jcpb_yolo.nn.necks import FPN, Reassemble, SqueezeFusion

ModuleClass = TypeVar("ModuleClass", bound=type[nn.Module])

_BLOCKS = (Timm, Stage, FPN, Reassemble, SqueezeFusion, AdaptiveAttention, PolarizedAttention)
_HEADS = (JCPB, FCOS, RetinaNet, RotatedYolo, AngleCenterNet, OrientedRCNN)
MODULES: dict[str, type[nn.Module]] = {module.__name__: module for module in (*_BLOCKS, *_HEADS)}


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
