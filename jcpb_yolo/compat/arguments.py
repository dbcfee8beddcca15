"""Between our settings and the namespace that Ultralytics' parts take."""

from collections.abc import Mapping
from typing import Any

from ultralytics.cfg import _handle_deprecation
from ultralytics.utils import DEFAULT_CFG_DICT

from jcpb_yolo.settings import Settings


def with_current_names(given: Mapping[str, object]) -> dict[str, Any]:
    """Keys that Ultralytics has renamed, such as `line_thickness`, under their present names."""
    return _handle_deprecation(dict(given))


def engine_values(settings: Settings) -> dict[str, Any]:
    """All of Ultralytics' keys, and none of ours."""
    own = settings.as_dict()
    return {key: own.get(key, default) for key, default in DEFAULT_CFG_DICT.items()}
