"""Validated settings: our own run keys, a model's loss settings, and what a model remembers of its inputs."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from jcpb_yolo.errors import InputError, did_you_mean

T = TypeVar("T")

CFG_DIR = Path(str(files("jcpb_yolo.cfg")))
PROFILE_KEY = "jcpb_profile"  # in an export's metadata
NMS_RULES = {"fixed": "fixed", "shape": "shape"}
MODEL_SETTINGS = ("nms_rule", "keep_ratio", "swa")  # a model YAML can give these their defaults
PROTOCOLS = {"coco": "coco", "voc07": "voc07", "voc12": "voc12", "dota": "voc07"}


def choose(key: str, word: Any, options: Mapping[str, T]) -> T:
    if str(word).lower() not in options:
        raise InputError(f"{key} is '{word}'; it must be one of {', '.join(options)}.{did_you_mean(word, options)}")
    return options[str(word).lower()]


def from_mapping(kind: type[T], values: Any, prefix: str = "") -> T:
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


def _require(holds: bool, key: str, value: Any, expected: str) -> None:
    if not holds:
        raise InputError(f"{key}={value} is not valid; expected {expected}")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


@dataclass
class LossSettings:
    """A model YAML's `loss:` section. Angle weights are relative to the box loss; 0 turns a term off."""

    box: str = "log_iou"
    code: float = 0.4
    shape_angle: float = 0.1
    unit_circle: float = 0.05
    square_ratio: float = 1.1
    apbs: bool = True
    apbs_alpha: float = 0.5
    apbs_beta: float = 5.0
    top_k: int = 10

    def __post_init__(self) -> None:
        for key in ("code", "shape_angle", "unit_circle", "square_ratio", "apbs_alpha", "apbs_beta"):
            value = getattr(self, key)
            _require(isinstance(value, int | float) and value >= 0, f"loss.{key}", value, "a number from 0, like 0.05")
        _require(isinstance(self.apbs, bool), "loss.apbs", self.apbs, "true or false")
        _require(self.apbs_alpha > 0, "loss.apbs_alpha", self.apbs_alpha, "above 0, or a square's weight is infinite")
        _require(isinstance(self.top_k, int) and self.top_k > 0, "loss.top_k", self.top_k, "a whole number from 1")


@dataclass(frozen=True)
class Scaling:
    """How a file's bands and values become the 8-bit colour image that a network sees."""

    bands: tuple[int, ...] | None = None  # counted from 1: red, green, blue, or one band as grey
    stretch: tuple[float, float] | None = None  # the values that become 0 and 255; None measures them per scene
    dtype: str | None = None  # the pixel type that `stretch` was measured on; None applies it to any
    antialias: bool = False  # shrink by averaging areas; stock weights know only bilinear shrinking
    darkest: float | None = None  # the top value of the darkest scene that `stretch` was measured on
    is_given: bool = False  # this run's user set `stretch`, so it applies whether or not it fits a scene


@dataclass(frozen=True)
class InputProfile:
    """What a model remembers of its training, so that prediction treats new images alike."""

    source_size: int = 0  # source pixels that a typical network input spanned; 0 if unknown
    tiled: bool = False  # it was trained on tiles of exactly that size
    scaling: Scaling = field(default_factory=Scaling)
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

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "InputProfile":
        values = _with_tuples(stored)
        values["scaling"] = Scaling(**_with_tuples(stored["scaling"]))
        return cls(**values)


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}


@dataclass
class Settings:
    """The run keys that the engine doesn't have. `cfg/default.yaml` describes them."""

    plugins: Any = None
    augmentations: Any = None
    upright: float = 0.0
    as_is: float = 0.0
    antialias: bool = False
    fresh_rate: float = 1.0
    keep_ratio: bool = True
    lr_steps: Any = None
    beta2: float = 0.999
    swa: float = 0
    freeze_norm: bool = False
    nms_rule: str | None = None
    merge: bool = True
    tile: int | None = None
    gsd: float | None = None
    overlap: float = 0.2
    bands: Any = None
    stretch: Any = None
    scales: Any = 1.0
    protocol: str = "coco"
    class_map: Any = None
    predictions: str | None = None
    nms_candidates: int | None = None
    nms_depth: int = 8
    uint8: bool = False
    save_csv: bool = False
    save_dota: bool = False
    save_geojson: bool = False

    def __post_init__(self) -> None:
        self.plugins, self.augmentations = _as_list(self.plugins), _as_list(self.augmentations)
        tile_is_valid = self.tile is None or (isinstance(self.tile, int) and (self.tile == 0 or self.tile >= 32))
        _require(tile_is_valid, "tile", self.tile, "a side in pixels from 32, or 0 for no tiling")
        gsd_is_valid = self.gsd is None or (_is_number(self.gsd) and 0 < self.gsd < 1e6)
        _require(gsd_is_valid, "gsd", self.gsd, "metres per pixel, such as 0.05")
        _require(_is_number(self.overlap) and self.overlap >= 0, "overlap", self.overlap, "pixels, or a share below 1")
        self.scales = _as_list(self.scales) or [1.0]
        _require(all(_is_number(s) and 0.1 <= s <= 4 for s in self.scales), "scales", self.scales, "zooms of 0.1 to 4")
        self.lr_steps, self.nms_rule = (
            _as_list(self.lr_steps),
            self.nms_rule and choose("nms_rule", self.nms_rule, NMS_RULES),
        )
        _require(all(type(step) is int for step in self.lr_steps), "lr_steps", self.lr_steps, "epochs, like [8, 11]")
        _require(_is_number(self.beta2) and 0 < self.beta2 < 1, "beta2", self.beta2, "a number between 0 and 1")
        _require(_is_number(self.swa) and self.swa >= 0, "swa", self.swa, "epochs, or a share of them below 1")
        for key in ("upright", "as_is"):
            value = getattr(self, key)
            _require(_is_number(value) and 0 <= value <= 1, key, value, "a share from 0 to 1")
        _require(_is_number(self.fresh_rate) and self.fresh_rate > 0, "fresh_rate", self.fresh_rate, "a number above 0")
        _require(isinstance(self.class_map, dict | None), "class_map", self.class_map, "{dataset's name: model's name}")
        self.class_map = self.class_map and {str(own): str(name) for own, name in self.class_map.items()}
        self.protocol = choose("protocol", self.protocol, PROTOCOLS)
        for key in ("nms_candidates", "nms_depth"):
            value = getattr(self, key)
            is_unset = value is None and key == "nms_candidates"
            _require(is_unset or (type(value) is int and value > 0), key, value, "a whole number from 1")
        for key in (
            "keep_ratio",
            "antialias",
            "freeze_norm",
            "merge",
            "uint8",
            "save_csv",
            "save_dota",
            "save_geojson",
        ):
            _require(isinstance(getattr(self, key), bool), key, getattr(self, key), "True or False")
        bands = _as_list(self.bands)
        bands_are_valid = len(bands) in {0, 1, 3} and all(type(band) is int and band >= 1 for band in bands)
        _require(bands_are_valid, "bands", self.bands, "one band or three (red, green, blue), counted from 1")
        self.bands = bands or None
        if self.stretch not in (None, "scene"):
            limits = _as_list(self.stretch)
            limits_are_valid = len(limits) == 2 and all(map(_is_number, limits)) and limits[0] < limits[1]
            _require(limits_are_valid, "stretch", self.stretch, "[low, high], or scene")
            self.stretch = limits

    def scaling(self, stored: Scaling) -> Scaling:
        """The model's `stored` scaling, with what this run sets."""
        bands = tuple(self.bands) if self.bands else stored.bands
        if self.stretch is None and bands == stored.bands:
            return stored
        stretch = tuple(self.stretch) if isinstance(self.stretch, list) else None
        return Scaling(bands, stretch, antialias=stored.antialias, is_given=bool(stretch))


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
