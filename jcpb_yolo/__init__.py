"""Oriented-box YOLO with the JCPB angle method and exact rotated geometry."""

from importlib import import_module
from typing import TYPE_CHECKING

from jcpb_yolo import runtime
from jcpb_yolo.errors import InputError

if TYPE_CHECKING:
    from jcpb_yolo.model import YOLO
    from jcpb_yolo.nn.registry import register
    from jcpb_yolo.results.result import Result

__version__ = "0.2.0"
__all__ = ["YOLO", "InputError", "Result", "__version__", "register"]

runtime.keep_dependencies_offline()

# So that the command starts at once, and imports only what its mode needs.
_LAZY_NAMES = {"YOLO": "jcpb_yolo.model", "Result": "jcpb_yolo.results.result", "register": "jcpb_yolo.nn.registry"}


if not TYPE_CHECKING:  # or a misspelt import would pass

    def __getattr__(name: str) -> object:
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY_NAMES[name]), name)
