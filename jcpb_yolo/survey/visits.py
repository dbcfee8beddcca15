"""`visits=`: which rasters show the ground at which time."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from jcpb_yolo.errors import InputError
from jcpb_yolo.survey.rasters import MappedRaster

_DATE_LENGTHS = {"date": 10, "month": 7, "year": 4}
_ORDERED_WORDS = (("before", "after"), ("pre", "post"), ("old", "new"), ("early", "late"))
_YEAR = re.compile(r"(19|20)\d\d(\d\d){0,2}")

Groups = dict[str, list[MappedRaster]]


class Visit(NamedTuple):
    name: str
    rasters: list[MappedRaster]


def find_visits(rasters: list[MappedRaster], rule: str | list[str] | None) -> list[Visit]:
    """In the order of time."""
    if rule is None or rule == "one":
        return [Visit("", rasters)]
    if isinstance(rule, list):
        groups = _as_listed(rasters, rule)
    elif rule in _DATE_LENGTHS:
        groups = _by_date(rasters, rule)
    else:
        groups = _in_time_order(_by_place(rasters, rule), rule)
    return [Visit(name, own) for name, own in groups.items()]


def _by_date(rasters: list[MappedRaster], rule: str) -> Groups:
    groups = defaultdict(list)
    for raster in sorted(rasters, key=lambda raster: raster.date):
        if not raster.date:
            raise InputError(
                f"visits={rule}: {raster.name} has no date in its tags, its name or its folder's name; "
                "use visits=folder or visits=file"
            )
        groups[raster.date[: _DATE_LENGTHS[rule]]].append(raster)
    return groups


def _by_place(rasters: list[MappedRaster], rule: str) -> Groups:
    """A folder is one of those just below the folder that all rasters share."""
    paths = [raster.path.parts for raster in rasters]
    shared = 0
    while all(len(parts) > shared + 1 and parts[shared] == paths[0][shared] for parts in paths):
        shared += 1
    groups = defaultdict(list)
    for raster, parts in zip(rasters, paths, strict=True):
        if rule == "file":
            groups["/".join(parts[shared:])].append(raster)
        elif len(parts) > shared + 1:
            groups[parts[shared]].append(raster)
        else:
            raise InputError(f"visits=folder needs a folder for each visit, and {raster.name} lies in none of them")
    return groups


def _as_listed(rasters: list[MappedRaster], names: list[str]) -> Groups:
    groups: Groups = {name: [] for name in names}
    for raster in rasters:
        fitting = [name for name in groups if _is_named(raster.path, name)]
        if len(fitting) != 1:
            raise InputError(f"visits={names}: {len(fitting)} of these name {raster.name} or a folder of it, not one")
        groups[fitting[0]].append(raster)
    if unused := [name for name, own in groups.items() if not own]:
        raise InputError(f"visits={names}: no raster or folder is called {unused[0]}")
    return groups


def _is_named(path: PurePath, name: str) -> bool:
    return any(part.match(name) for part in (path, path.with_suffix(""), *path.parents))


def _in_time_order(groups: Groups, rule: str) -> Groups:
    """By their dates, or by names that can mean only one order. The wrong one would swap new and gone."""
    dates = {name: sorted(raster.date for raster in own) for name, own in groups.items()}
    names = sorted(groups, key=dates.__getitem__)
    if not all(dates[one][0] and dates[one][-1] < dates[other][0] for one, other in pairwise(names)):
        names = sorted(groups, key=_words)
        names = names[::-1] if len(names) == 2 and _comes_first(*map(_words, names[::-1])) else names
        if not all(_comes_first(_words(one), _words(other)) for one, other in pairwise(names)):
            raise InputError(
                f"visits={rule}: neither dates nor names tell which came first. "
                f"List them from the earliest, in the form visits=[{','.join(names)}]"
            )
    return {name: groups[name] for name in names}


def _words(name: str) -> list[str]:
    return [word.zfill(12) if word.isdecimal() else word for word in re.findall(r"\d+|[^\W\d_]+", name.casefold())]


def _comes_first(one: Sequence[str], other: Sequence[str]) -> bool:
    """Of two names' words."""
    different = [(a, b) for a, b in zip(one, other, strict=False) if a != b]
    if not different:
        return False
    a, b = different[0]
    if not (a.isdecimal() and b.isdecimal()):
        return (a, b) in _ORDERED_WORDS
    years = (index for index, word in enumerate(one) if _YEAR.fullmatch(word.lstrip("0")))
    is_led_by_a_year = next(years, len(one)) <= one.index(a)
    return a < b and (is_led_by_a_year or (len(different) == 1 and len(one) == len(other)))
