"""`tracker=`: Ultralytics' tracker files. Each of their keys works or is refused."""

from dataclasses import dataclass, fields
from pathlib import Path

from jcpb_yolo.config import choose
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_yaml
from jcpb_yolo.settings import check_keys

_FOLLOWS_CAMERA = {"botsort": True, "bytetrack": False}
_GMC_METHODS = dict.fromkeys(("sparseoptflow", "orb", "sift", "ecc"), True) | {"none": False}
_SHARES = ("track_high_thresh", "track_low_thresh", "new_track_thresh", "match_thresh")
_REID_KEYS = ("with_reid", "proximity_thresh", "appearance_thresh", "model")  # the last three act only with the first


@dataclass
class TrackerSettings:
    track_high_thresh: float = 0.25
    track_low_thresh: float = 0.1
    new_track_thresh: float = 0.25
    track_buffer: int | None = None  # frames; None is 30 frames or 15 seconds, whichever is longer
    match_thresh: float = 0.8  # the highest chance that a match is really a new object
    fuse_score: bool = True
    gmc_method: bool = True

    @classmethod
    def named(cls, name: str) -> "TrackerSettings":
        if Path(name).is_file():
            return cls._read(Path(name))
        if name.removesuffix(".yaml") not in _FOLLOWS_CAMERA:
            raise InputError(f"tracker={name}: expected botsort.yaml, bytetrack.yaml or your own file of that kind")
        return cls(gmc_method=_FOLLOWS_CAMERA[name.removesuffix(".yaml")])

    @classmethod
    def _read(cls, file: Path) -> "TrackerSettings":
        values = read_yaml(file)
        follows = choose(f"{file}: tracker_type", values.pop("tracker_type", "botsort"), _FOLLOWS_CAMERA)
        check_keys(values, [*(item.name for item in fields(cls)), *_REID_KEYS], f"{file}: ")
        if values.get("with_reid"):
            raise InputError(f"{file}: with_reid is not supported; colours and sizes are always compared")
        for key in values.keys() & set(_SHARES):
            if type(values[key]) not in {int, float} or not 0 <= values[key] <= 1:
                raise InputError(f"{file}: {key} is {values[key]}; expected a number from 0 to 1")
        if type(values.get("track_buffer", 0)) is not int or values.get("track_buffer", 0) < 0:
            raise InputError(f"{file}: track_buffer is {values['track_buffer']}; expected a number of frames")
        if not isinstance(values.get("fuse_score", True), bool):
            raise InputError(f"{file}: fuse_score is {values['fuse_score']}; expected True or False")
        if "gmc_method" in values:
            follows = choose(f"{file}: gmc_method", values["gmc_method"], _GMC_METHODS)
        return cls(**{key: value for key, value in values.items() if key not in _REID_KEYS} | {"gmc_method": follows})
