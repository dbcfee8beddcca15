"""Keys that Ultralytics has renamed or dropped, and still accepts."""

from collections.abc import Mapping

from jcpb_yolo.files import Document
from jcpb_yolo.runtime import LOGGER

_RENAMED = {"boxes": "show_boxes", "line_thickness": "line_width"}
_INVERTED = {"hide_labels": "show_labels", "hide_conf": "show_conf"}
_DROPPED = ("label_smoothing", "save_hybrid", "crop_fraction", "keras")


def with_current_names(given: Mapping[str, object]) -> Document:
    current = dict(given)
    for old in _RENAMED.keys() & current:
        current[_RENAMED[old]] = current.pop(old)
    for old in _INVERTED.keys() & current:
        current[_INVERTED[old]] = not current.pop(old)
    if current.pop("end2end", None):
        current["nms"] = False
    for key in _DROPPED:
        if current.pop(key, None):
            LOGGER.warning(f"Ultralytics has dropped {key}=, and it has no effect here either.")
    return current
