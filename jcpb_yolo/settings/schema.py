"""The type of every key. cfg/default.yaml describes them."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any

from jcpb_yolo.config import MOST_BANDS, Scaling
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import claim_folder
from jcpb_yolo.settings.rules import Rule, between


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
Bits = Annotated[int, Rule("8, 16 or 32", lambda value: value in {8, 16, 32})]


@dataclass
class Settings:
    task: str
    mode: str
    model: str | None
    data: str | None
    cfg: str | None
    imgsz: Count | Sides
    batch: float
    device: str | int | list[str | int] | None
    project: str | None
    name: str | None
    save_dir: str | None
    exist_ok: bool
    resume: bool | str
    verbose: bool
    plots: bool
    compile: bool | str
    channels_last: bool | None
    quantize: Bits | None
    classes: list[Whole] | None
    single_cls: bool
    plugins: list[str]

    tile: Tile | None
    gsd: Annotated[float, Rule("metres per pixel, such as 0.05", lambda value: value > 0)] | None
    overlap: Annotated[Amount, Rule("pixels, or a share below 1", lambda value: value >= 0)]
    bands: Bands | All | None
    stretch: Limits | PerScene | None
    rect: bool
    augment: bool
    scales: Zooms

    conf: Share
    iou: Share
    max_det: Count
    agnostic_nms: bool
    nms: bool | None
    nms_rule: str | None
    merge: bool

    epochs: Count
    time: Amount | None
    patience: Whole
    pretrained: bool | str
    cls_remap: bool
    heading: bool | Annotated[list[str], Rule("class names", bool)] | None
    freeze: Whole | list[int | str] | None
    freeze_norm: bool
    train_on: Splits
    fraction: Fraction
    seed: Whole
    deterministic: bool
    amp: bool | Precision
    cuda_graph: bool
    workers: Whole
    cache: bool | str
    val: bool
    save: bool
    save_period: int

    optimizer: str
    lr0: Amount
    lrf: Amount
    cos_lr: bool
    lr_steps: Annotated[list[int], Rule("epochs, like [8, 11]")]
    fresh_rate: Positive
    class_rate: Positive
    max_grad_norm: Positive
    momentum: Share
    beta2: Annotated[float, Rule("a number between 0 and 1", lambda value: 0 < value < 1)]
    weight_decay: Share
    warmup_epochs: Amount
    warmup_momentum: Share
    warmup_bias_lr: Share
    nbs: Count
    swa: Annotated[float, Rule("epochs, or a share of them below 1", lambda value: value >= 0)]
    box: Amount
    cls: Amount
    cls_pw: Share
    angle: Amount

    degrees: float
    flipud: Share
    fliplr: Share
    upright: Share
    as_is: Share
    translate: Share
    scale: Share | Annotated[list[float], Rule("[least, most]", lambda value: len(value) == 2)]
    shear: float
    multi_scale: Share
    mosaic: Share
    close_mosaic: Whole
    mixup: Share
    hsv_h: Share
    hsv_s: Share
    hsv_v: Share
    bgr: Share
    augmentations: list[dict[str, dict[str, Any]]]
    keep_ratio: bool
    antialias: bool

    split: str
    protocol: str
    class_map: Annotated[dict[str, str], Rule("{dataset's name: model's name}")] | None
    predictions: str | None

    source: Any
    vid_stride: Count
    stream_buffer: bool
    tracker: str
    show: bool
    show_boxes: bool
    show_labels: bool
    show_conf: bool
    line_width: Count | None
    save_frames: bool
    save_txt: bool
    save_conf: bool
    save_crop: bool
    save_json: bool
    save_csv: bool
    save_dota: bool
    save_geojson: bool
    save_html: bool
    length: Metres | None
    width: Metres | None

    layer: str | None
    aoi: str | None
    fuse: bool | None

    lines: str | None
    zones: str | None
    control_points: str | None
    drawn_on: Count

    format: str
    dynamic: bool
    simplify: bool
    opset: Count | None
    workspace: Amount | None
    uint8: bool
    nms_candidates: Count | None
    nms_depth: Count

    class_conf: dict[str, float] | str | None = None  # a `conf=` that is not one number; `conf` is then the default
    passed_on: dict[str, Any] = field(default_factory=dict)  # Ultralytics' other keys, for its own parts
    given: dict[str, Any] = field(default_factory=dict)  # what the user set, as opposed to defaults

    def as_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in KEYS} | {"conf": self.class_conf or self.conf} | self.passed_on

    @property
    def side(self) -> int:
        """Of the square input that training uses."""
        return max(self.imgsz) if isinstance(self.imgsz, list) else self.imgsz

    @property
    def fixed_batch(self) -> int | None:
        """None where the detector may choose."""
        return int(self.batch) if self.mode == "train" or "batch" in self.given else None

    def planned_save_dir(self) -> Path:
        return Path(self.save_dir or Path(self.project or "runs/obb", self.name or self.mode)).expanduser()

    def claim_save_dir(self) -> Path:
        """Create the run's folder, numbered if it is taken."""
        return claim_folder(self.planned_save_dir(), bool(self.exist_ok or self.save_dir))

    def scaling(self, stored: Scaling) -> Scaling:
        """The model's `stored` scaling, with what this run sets."""
        bands = tuple(self.bands) if isinstance(self.bands, list) else stored.bands
        if Scaling(bands).channels != stored.channels:
            count = len(stored.bands or ()) if stored.is_multiband else "one or three"
            raise InputError(f"bands={self.bands}: this model takes {count} bands")
        if self.bands == "all" and not stored.bands:
            raise InputError("bands=all: this model sees only colour; train with bands=all")
        if self.stretch is None and bands == stored.bands:
            return replace(stored, file_bands=()) if isinstance(self.bands, list) else stored
        stretch = (self.stretch[0], self.stretch[1]) if isinstance(self.stretch, list) else None
        return Scaling(bands, stretch, antialias=stored.antialias, is_given=bool(stretch))


KEYS = {item.name: item.type for item in fields(Settings) if item.name not in {"class_conf", "passed_on", "given"}}
