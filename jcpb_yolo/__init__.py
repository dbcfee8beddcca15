"""Oriented-box YOLO with the JCPB angle method and exact rotated geometry."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jcpb_yolo import runtime
from jcpb_yolo.errors import InputError

if TYPE_CHECKING:
    from jcpb_yolo.api import YOLO
    from jcpb_yolo.nn.registry import register

__version__ = "0.1.0"
__all__ = ["YOLO", "InputError", "__version__", "register"]

runtime.keep_dependencies_offline()

# These need torch, which takes seconds to import.
_LAZY_NAMES = {"YOLO": "jcpb_yolo.api", "register": "jcpb_yolo.nn.registry"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_NAMES[name]), name)
