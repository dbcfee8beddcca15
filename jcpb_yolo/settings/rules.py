"""Checking a user's value against its key's annotation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Union, cast, get_args, get_origin

_DESCRIPTIONS = {bool: "True or False", int: "a whole number", float: "a number", str: "text", NoneType: "nothing"}
_DESCRIPTIONS[object] = "many things"


@dataclass(frozen=True)
class Rule:
    """What a value of the right type must also satisfy."""

    expected: str
    holds: Callable[[Any], bool] = lambda _: True


def between(least: float, most: float = math.inf, noun: str = "a number") -> Rule:
    return Rule(f"{noun} from {least:g}" + (f" to {most:g}" if most < math.inf else ""), lambda v: least <= v <= most)


def fits(value: object, hint: object) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return fits(value, parts[0]) and parts[1].holds(value)
    if origin in {Union, UnionType}:
        return any(fits(value, part) for part in parts)
    if origin is list:
        return isinstance(value, list) and all(fits(item, parts[0]) for item in value)
    if hint is int:
        return isinstance(value, int) and not isinstance(value, bool)
    if hint is float:
        return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    return isinstance(value, cast(type, origin or hint))


def describe(hint: object) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return parts[1].expected
    if origin in {Union, UnionType}:
        return ", or ".join(describe(part) for part in parts if part is not NoneType)
    return "a list" if origin is list else _DESCRIPTIONS[cast(type, hint)]
