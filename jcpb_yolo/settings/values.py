"""The kinds of value that keys take, and how a key is declared."""

import re
from copy import copy
from dataclasses import field
from typing import Annotated, TypeVar

from jcpb_yolo.config import MOST_BANDS
from jcpb_yolo.settings.rules import Rule, between

T = TypeVar("T")


def key(default: T, meaning: str) -> T:
    """A field of a mode's settings. `jcpb help` prints its `meaning`."""
    return field(default_factory=lambda: copy(default), metadata={"default": default, "meaning": meaning})


def _is_fraction(value: float | list[float]) -> bool:
    shares = value if isinstance(value, list) else [value, value]
    are_valid = all(0 <= share <= 1 or (isinstance(share, int) and share > 1) for share in shares)
    return len(shares) in {2, 3} and all(shares[:2]) and are_valid


Share = Annotated[float, between(0, 1)]
Amount = Annotated[float, between(0)]
Count = Annotated[int, between(1, noun="a whole number")]
Whole = Annotated[int, between(0, noun="a whole number")]
Positive = Annotated[float, Rule("a number above 0", lambda value: value > 0)]
Sides = Annotated[list[Count], Rule("[height, width]", lambda value: len(value) in {1, 2})]
Fraction = Annotated[
    float | list[float], Rule("a share up to 1, a number of images, or one for each split", _is_fraction)
]
Tile = Annotated[int, Rule("a side in pixels from 32, or 0 for no tiling", lambda value: value == 0 or value >= 32)]
Zooms = Annotated[list[Annotated[float, between(0.1, 4)]], Rule("zooms of 0.1 to 4", bool)]
Bands = Annotated[list[Count], Rule(f"up to {MOST_BANDS} band numbers, counted from 1", lambda v: len(v) <= MOST_BANDS)]
All = Annotated[str, Rule("all", lambda value: value == "all")]
Limits = Annotated[list[float], Rule("[low, high]", lambda value: len(value) == 2 and value[0] < value[1])]
Metres = Annotated[list[Amount], Rule("[least, most] in metres", lambda value: len(value) == 2 and value[0] < value[1])]
Splits = Annotated[
    list[str], Rule("splits, such as [train, val]", lambda v: bool(v) and {*v} <= {"train", "val", "test"})
]
PerScene = Annotated[str, Rule("scene", lambda value: value == "scene")]
Precision = Annotated[str, Rule("fp16, bf16 or fp32", lambda value: value in {"fp16", "bf16", "fp32"})]
PasteMode = Annotated[str, Rule("flip or mixup", lambda value: value in {"flip", "mixup"})]
Visits = Annotated[
    str,
    Rule("one, date, month, year, folder or file", {"one", "date", "month", "year", "folder", "file"}.__contains__),
]
VisitNames = Annotated[list[str], Rule("the names of folders or files, from the earliest", bool)]
Bits = Annotated[int, Rule("8, 16 or 32", lambda value: value in {8, 16, 32})]
PathText = Annotated[str, Rule("a path")]  # a user may also give a Path
Gsd = Annotated[float, Rule("metres per pixel, such as 0.05", lambda value: value > 0)]
Overlap = Annotated[float, Rule("pixels, or a share below 1", lambda value: value >= 0)]
ClassNames = Annotated[list[str], Rule("class names", bool)]
ClassMap = Annotated[dict[str, str], Rule("{dataset's name: model's name}")]
Epochs = Annotated[list[int], Rule("epochs, like [8, 11]")]
EpochsOrShare = Annotated[float, Rule("epochs, or a share of them below 1", lambda value: value >= 0)]
OpenShare = Annotated[float, Rule("a number between 0 and 1", lambda value: 0 < value < 1)]
Range = Annotated[list[float], Rule("[least, most]", lambda value: len(value) == 2)]
Transforms = list[dict[str, dict[str, object]]]
TableName = Annotated[
    str,
    Rule("a file's name, ending in .csv or .parquet", lambda v: bool(re.fullmatch(r"[^/\\]+\.(csv|parquet)", v, re.I))),
]
LabelKind = Annotated[str, Rule("upright or oriented", lambda value: value in {"upright", "oriented"})]
