"""Which field of a map layer holds its classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from jcpb_yolo.errors import InputError, did_you_mean

NO_CLASSES = ""  # as the named field: all objects will be one class anyway
_USUAL = ("class", "label", "category", "class_name", "classname", "type", "name")  # in order of preference
_MOST_LONE_CLASSES = 5  # more names than this, each used once, are proper names


def class_field_of(columns: Mapping[str, Sequence[object]], named: str | None, path: Path) -> str | None:
    """`columns` are by their names in lower case. None if the layer has one class."""
    if named and named.lower() not in columns:
        hint = did_you_mean(named, columns)
        raise InputError(f"class_field={named}: {path} has {', '.join(columns) or 'no fields'}.{hint}")
    if named:
        return named.lower()
    for field in _USUAL:
        if field in columns and (field != "name" or _are_classes(columns[field])):
            return field
    if named == NO_CLASSES:
        return None
    for field, values in columns.items():
        if (
            _are_classes(values)
            and all(isinstance(value, str) for value in values)
            and 1 < len({*values}) < len(values)
        ):
            raise InputError(
                f"{path}: its field '{field}' may hold classes. If so, set class_field={field}; "
                "if all are one class, add single_cls=True"
            )
    return None


def _are_classes(values: Sequence[object]) -> bool:
    return all(values) and not len(set(map(str, values))) == len(values) > _MOST_LONE_CLASSES
