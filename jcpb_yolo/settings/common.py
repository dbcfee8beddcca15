"""The keys that several modes share."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import ClassVar

from typing_extensions import Self

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document, claim_folder
from jcpb_yolo.settings.values import (
    All,
    Bands,
    Bits,
    Count,
    Fraction,
    Gsd,
    LabelKind,
    Limits,
    Overlap,
    PathText,
    PerScene,
    Share,
    Sides,
    Tile,
    Whole,
    Zooms,
    key,
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every mode"""

    mode: ClassVar[str]
    without: ClassVar[frozenset[str]] = frozenset()  # inherited keys that do nothing in this mode
    own_defaults: ClassVar[dict[str, object]] = {}  # for inherited keys

    task: str = key("obb", "always obb")
    model: PathText | None = key(None, "a .yaml, a .pt or an export")
    cfg: PathText | None = key(None, "a YAML of keys, such as a run's args.yaml")
    imgsz: Count | Sides = key(640, "the network input's side, or [height, width]; a trained model has its own")
    batch: float = key(
        16, "train: -1, or a share of the GPU's memory, chooses it; predict and val choose unless it is given"
    )
    device: str | int | list[str | int] | None = key(None, "cpu, 0, or 0,1")
    exist_ok: bool = key(False, "reuse that folder")
    verbose: bool = key(True, "log each image or class")
    quantize: Bits | None = key(None, "16 or 8 bits")
    plugins: list[PathText] = key([], ".py files or modules to import first, for the model blocks that they register")
    conf: Share = key(
        0.25,
        "the least score; in predict and track also {class: score}, best for training's thresholds, or val's "
        "metrics.json",
    )
    iou: Share = key(0.3, "NMS threshold; ships side by side overlap far less than this, duplicates far more")
    max_det: Count = key(10000, "per image or tile; reaching it is reported")
    agnostic_nms: bool = key(False, "boxes suppress those of other classes too")
    nms: bool | None = key(None, "True: NMS inside an export; False: the NMS-free branch")
    nms_rule: str | None = key(
        None, "fixed, or shape: a lower threshold for slender boxes that cross; unset uses the model's"
    )
    merge: bool = key(True, "each kept box becomes the score-weighted mean of those that NMS drops in its favour")

    given: Document = field(default_factory=dict)  # what the user set, as opposed to defaults

    @classmethod
    def key_names(cls) -> list[str]:
        return [item.name for item in fields(cls) if item.metadata and item.name not in cls.without]

    @classmethod
    def like(cls, other: "Settings") -> Self:
        """This mode's settings, with `other`'s values of the keys that both have."""
        names = set(cls.key_names()).intersection(other.key_names())
        given = {name: value for name, value in other.given.items() if name in names}
        values: Document = cls.own_defaults | {name: getattr(other, name) for name in names}
        return cls(**values, given=given)

    def as_dict(self) -> Document:
        return {"mode": self.mode} | {name: getattr(self, name) for name in self.key_names()}

    @property
    def side(self) -> int:
        """Of the square input that training uses."""
        return max(self.imgsz) if isinstance(self.imgsz, list) else self.imgsz


@dataclass(frozen=True, kw_only=True)
class ClassSettings(Settings):
    """Classes"""

    classes: list[Whole] | None = key(None, "only these class numbers")
    single_cls: bool = key(False, "treat all classes as one")


@dataclass(frozen=True, kw_only=True)
class DatasetSettings(ClassSettings):
    """The dataset"""

    data: PathText | None = key(None, "a dataset's folder or YAML")
    split: str = key("val", "the one that is scored; held-out is a fifth of train, which is then not trained on")
    fraction: Fraction = key(1.0, "of the train images, or their number")
    labels: LabelKind | None = key(
        None, "whether unturned boxes only bound their objects or really lie so; unset decides for each source"
    )
    aoi: PathText | None = key(None, "a vector file of the ground that is labelled; the rest is not used")
    class_field: str | None = key(None, "the field of a vector file's labels that holds their class")


@dataclass(frozen=True, kw_only=True)
class DetectorSettings(ClassSettings):
    """Detecting, and writing what is found"""

    project: PathText | None = key(None, "results go to project/name; by default runs/obb/<mode>")
    name: str | None = key(None, "the results' folder in project")
    save_dir: PathText | None = key(None, "the results' folder itself")
    compile: bool | str = key(False, "torch.compile, or its mode")
    channels_last: bool | None = key(
        None, "the memory layout of torch's tensors; unset chooses, and on a CPU predicts with onnxruntime"
    )
    cuda_graph: bool = key(
        True, "on a GPU, replay each step and each prediction as a CUDA graph, if that agrees with eager code"
    )
    workers: Whole = key(8, "loader processes when training on a GPU, and the most threads that decode images")
    tile: Tile | None = key(
        None, "side of a tile in source pixels; 0 never tiles; unset shows objects at the size that the model knows"
    )
    gsd: Gsd | None = key(None, "metres per pixel of the images, in place of what their georeference says")
    overlap: Overlap = key(0.2, "between tiles: a share of the tile if below 1, otherwise pixels")
    bands: Bands | All | None = key(
        None,
        "numbers from 1: red, green, blue and any others, or one for grey, or all; unset uses the model's, "
        "then the file's colour",
    )
    stretch: Limits | PerScene | None = key(
        None, "[low, high] values that become black and white, or 'scene' to measure each scene; unset uses the model's"
    )
    rect: bool = key(
        True, "pad only up to a multiple of the stride; unless it is given, a GPU pads to one of a few shapes"
    )
    augment: bool = key(False, "add flipped and turned passes")
    scales: Zooms = key([1.0], "test-time zooms, such as [0.7, 1, 1.4]")
    save_txt: bool = key(False, "YOLO-OBB text files")
    save_conf: bool = key(False, "with the scores")
    save_json: bool = key(False, "predictions.json")
    save_csv: bool = key(False, "predictions.csv, one row a box")
    save_dota: bool = key(False, "DOTA Task1 and Task2 files")

    class_conf: dict[str, float] | str | None = None  # a `conf=` that is not one number; `conf` is then the default

    def as_dict(self) -> Document:
        return super().as_dict() | {"conf": self.class_conf or self.conf}

    @property
    def fixed_batch(self) -> int | None:
        """None where the detector may choose."""
        return int(self.batch) if "batch" in self.given else None

    def planned_save_dir(self) -> Path:
        return Path(self.save_dir or Path(self.project or "runs/obb", self.name or self.mode)).expanduser()

    def claim_save_dir(self) -> Path:
        """Create the run's folder, numbered if it is taken."""
        return claim_folder(self.planned_save_dir(), bool(self.exist_ok or self.save_dir))

    def scaling(self, stored: PixelMapping) -> PixelMapping:
        """The model's `stored` scaling, with what this run sets."""
        bands = tuple(self.bands) if isinstance(self.bands, list) else stored.bands
        if PixelMapping(bands).channels != stored.channels:
            count = len(stored.bands or ()) if stored.is_multiband else "one or three"
            raise InputError(f"bands={self.bands}: this model takes {count} bands")
        if self.bands == "all" and not stored.bands:
            raise InputError("bands=all: this model sees only colour; train with bands=all")
        if self.stretch is None and bands == stored.bands:
            return replace(stored, file_bands=()) if isinstance(self.bands, list) else stored
        stretch = (self.stretch[0], self.stretch[1]) if isinstance(self.stretch, list) else None
        return PixelMapping(bands, stretch, antialias=stored.antialias, is_given=bool(stretch))
