"""A box that would come out upright must not have a rotation written beside it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.formats.values import is_number

_ANGLE_WORDS = re.compile(r"(?<!rect)(?<!tri)angle|rotat|theta|orient|heading|bearing|azimuth|yaw|direction|^rot$")
_TURNED_BOX_WORDS = re.compile(r"obb|r_?b?box|rotat|orient|poly|quad|corners")


def refuse_unread_rotation(fields: Iterable[tuple[str, Any]]) -> None:
    """`fields` are the names and values that an upright box's object holds."""
    for key, value in fields:
        if isinstance(value, list):
            is_rotation = bool(value and _TURNED_BOX_WORDS.search(key.lower()))
        else:
            is_rotation = bool(_ANGLE_WORDS.search(key.lower())) and is_number(str(value)) and float(value) != 0
        if is_rotation:
            raise InputError(
                f"'{key}' looks like a rotation, but this format defines none by that name, so the box would come "
                "out upright; give the four corners, or rename the field if it means something else"
            )


def nested_fields(content: dict[str, object]) -> Iterator[tuple[str, object]]:
    """A JSON object's fields, and those of the objects directly in it."""
    for key, value in content.items():
        yield from value.items() if isinstance(value, dict) else [(key, value)]
