"""A model's loss settings, and what a model remembers of its inputs."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import Document

T = TypeVar("T")

CFG_DIR = Path(str(files("jcpb_yolo.cfg")))
MOST_BANDS = 128  # OpenCV's limit
PROFILE_KEY = "jcpb_profile"  # in an export's metadata
NMS_RULES = {"fixed": "fixed", "shape": "shape"}
MODEL_SETTINGS = ("nms_rule", "keep_ratio", "swa")  # a model YAML can give these their defaults
PROTOCOLS = {"coco": "coco", "voc07": "voc07", "voc12": "voc12", "dota": "voc07"}


def choose(key: str, word: object, options: Mapping[str, T]) -> T:
    if str(word).lower() not in options:
        raise InputError(f"{key} is '{word}'; it must be one of {', '.join(options)}.{did_you_mean(word, options)}")
    return options[str(word).lower()]


def from_mapping(kind: type[T], values: object, prefix: str = "") -> T:
    """The dataclass `kind` from a user's mapping; an unknown key names the nearest one."""
    known = [item.name for item in fields(kind)]  # type: ignore[arg-type]
    if not isinstance(values, Mapping):
        raise InputError(f"{prefix.rstrip('.')} must be a mapping with keys among {', '.join(known)}")
    for key in values:
        if key not in known:
            raise InputError(f"unknown key '{prefix}{key}'.{did_you_mean(key, known)}")
    return kind(**values)


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Class names are the same if they differ only in case or separators: `small-vehicle`, `Small Vehicle`."""
    return re.sub(r'[\s_,;|"-]+', " ", unicodedata.normalize("NFC", name)).strip().casefold()


def _require(holds: bool, key: str, value: object, expected: str) -> None:
    if not holds:
        raise InputError(f"{key}={value} is not valid; expected {expected}")


@dataclass
class LossSettings:
    """A model YAML's `loss:` section. Angle weights are relative to the box loss; 0 turns a term off."""

    box: str = "log_iou"
    code: float = 0.4
    shape_angle: float = 0.1
    unit_circle: float = 0.05
    square_ratio: float = 1.1
    shape_factor: float | None = None  # a fixed λ, in place of 2 for squares and 1 for the rest
    apbs: bool = True
    apbs_alpha: float = 0.5
    apbs_beta: float = 5.0
    top_k: int = 10

    def __post_init__(self) -> None:
        for key in ("code", "shape_angle", "unit_circle", "square_ratio", "apbs_alpha", "apbs_beta"):
            value = getattr(self, key)
            _require(isinstance(value, int | float) and value >= 0, f"loss.{key}", value, "a number from 0, like 0.05")
        is_factor = self.shape_factor is None or (isinstance(self.shape_factor, int | float) and self.shape_factor > 0)
        _require(is_factor, "loss.shape_factor", self.shape_factor, "a number above 0")
        _require(isinstance(self.apbs, bool), "loss.apbs", self.apbs, "true or false")
        _require(self.apbs_alpha > 0, "loss.apbs_alpha", self.apbs_alpha, "above 0, or a square's weight is infinite")
        _require(isinstance(self.top_k, int) and self.top_k > 0, "loss.top_k", self.top_k, "a whole number from 1")


@dataclass(frozen=True)
class PixelMapping:
    """How a file's bands and values become the 8-bit image that a network sees."""

    bands: tuple[int, ...] | None = None  # from 1: red, green, blue and any others; or grey, and perhaps another
    stretch: tuple[float, float] | None = None  # the values that become 0 and 255; None measures them per scene
    dtype: str | None = None  # the pixel type that `stretch` was measured on; None applies it to any
    antialias: bool = False  # shrink by averaging areas; stock weights know only bilinear shrinking
    darkest: float | None = None  # the top value of the darkest scene that `stretch` was measured on
    is_given: bool = False  # this run's user set `stretch`, so it applies whether or not it fits a scene
    band_stretches: tuple[tuple[float, float], ...] = ()  # in place of `stretch`, one for each of `bands`
    file_bands: tuple[str, ...] = ()  # the names of all bands of a multi-band model's images, if those were alike

    @property
    def channels(self) -> int:
        """Of the image. Grey fills the three colour channels, so that weights for colour keep their meaning."""
        count = len(self.bands or ())
        return 4 if count == 2 else max(count, 3)

    @property
    def is_multiband(self) -> bool:
        return self.channels > 3

    @classmethod
    def in_file_order(cls, channels: int) -> "PixelMapping":
        return cls(tuple(range(1, channels + 1)) if channels > 3 else None)


@dataclass(frozen=True)
class InputProfile:
    """What a model remembers of its training, so that prediction treats new images alike."""

    source_size: int = 0  # source pixels that a typical network input spanned; 0 if unknown
    tiled: bool = False  # it was trained on tiles of exactly that size
    scaling: PixelMapping = field(default_factory=PixelMapping)
    input_size: int = 0  # the `imgsz` that they were scaled to
    held_out: tuple[str, ...] = ()  # ids of the images that it was validated on, if its dataset had no val split
    dataset: str = ""  # in place of those, version 0.1.0 stored the dataset's fingerprint and the seed that drew them
    seed: int = 0
    keep_ratio: bool = True  # otherwise whole images were resized to a square
    nms_rule: str = "fixed"
    largest_size: int = 0  # the longest side among the usual training images, if those were shown whole
    object_sizes: tuple[float, ...] = ()  # by class, the median √(w·h) in input pixels; 0 if it had no object
    gsd_range: tuple[float, float] | None = None  # metres per input pixel, if most training images knew theirs
    scales_each_image: bool = False  # an unusual training image got the scale that suits its objects
    best_conf: tuple[float, ...] = ()  # by class, the threshold with the best F1 in training's val; 0 if it has none
    has_front: tuple[bool, ...] = ()  # by class; empty if the network gives no headings

    @classmethod
    def from_stored(cls, stored: Document) -> "InputProfile":
        values = _with_tuples(stored)
        values["scaling"] = PixelMapping(**_with_tuples(stored["scaling"]))
        return cls(**values)


def _with_tuples(stored: Mapping[str, object]) -> Document:
    def frozen(value: object) -> object:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {key: frozen(value) for key, value in stored.items()}
