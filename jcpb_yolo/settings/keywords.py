"""The keywords of each mode. keywords_source.py writes this file; `jcpb help KEY` explains a key."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

Path = str | os.PathLike[str]


class _SharedKeys(TypedDict, total=False):
    task: str
    cfg: Path | None
    imgsz: int | Sequence[int]
    batch: float
    device: object
    exist_ok: bool
    verbose: bool
    plugins: Path | Sequence[Path]
    conf: float | Mapping[str, float] | Path | None
    iou: float
    max_det: int
    agnostic_nms: bool
    nms: bool | None
    nms_rule: str | None
    merge: bool


class _SourceKeys(_SharedKeys, total=False):
    quantize: int | str | None
    classes: int | Sequence[int] | None
    single_cls: bool
    project: Path | None
    name: Path | int | None
    save_dir: Path | None
    compile: bool | str
    channels_last: bool | None
    cuda_graph: bool
    workers: int
    tile: int | None
    gsd: float | None
    overlap: float
    bands: int | Sequence[int] | str | None
    stretch: Sequence[float] | str | None
    rect: bool
    augment: bool
    scales: Sequence[float]
    save_txt: bool
    save_conf: bool
    save_json: bool
    save_csv: bool
    save_dota: bool
    vid_stride: int
    fps: float | None
    stream_buffer: bool
    resume: bool | Path
    save: bool
    show: bool
    show_boxes: bool
    show_labels: bool
    show_conf: bool
    line_width: int | None
    save_frames: bool
    save_crop: bool
    save_geojson: bool
    save_html: bool
    length: Sequence[float] | None
    width: Sequence[float] | None
    layer: Path | None
    crs: str | int | None


class TrainKeys(_SharedKeys, total=False):
    classes: int | Sequence[int] | None
    single_cls: bool
    data: Path | None
    split: str
    fraction: float | Sequence[float]
    labels: str | None
    aoi: Path | None
    class_field: str | None
    project: Path | None
    name: Path | int | None
    save_dir: Path | None
    compile: bool | str
    channels_last: bool | None
    cuda_graph: bool
    workers: int
    tile: int | None
    gsd: float | None
    overlap: float
    bands: int | Sequence[int] | str | None
    stretch: Sequence[float] | str | None
    scales: Sequence[float]
    save_txt: bool
    save_conf: bool
    save_json: bool
    save_csv: bool
    save_dota: bool
    plots: bool
    protocol: str
    optimizer: str
    lr0: float
    lrf: float
    cos_lr: bool
    lr_steps: Sequence[int]
    fresh_rate: float
    class_rate: float
    max_grad_norm: float
    momentum: float
    beta2: float
    weight_decay: float
    warmup_epochs: float
    warmup_momentum: float
    warmup_bias_lr: float
    nbs: int
    swa: float
    box: float
    cls: float
    cls_pw: float
    angle: float
    dfl: float
    distill_model: Path | None
    dis: float
    degrees: float
    flipud: float
    fliplr: float
    upright: float
    as_is: float
    translate: float
    scale: float | Sequence[float]
    shear: float
    multi_scale: float
    mosaic: float
    close_mosaic: int
    mixup: float
    copy_paste: float
    copy_paste_mode: str
    hsv_h: float
    hsv_s: float
    hsv_v: float
    bgr: float
    augmentations: Sequence[object]
    keep_ratio: bool
    antialias: bool
    epochs: int
    time: float | None
    patience: int
    pretrained: bool | Path
    cls_remap: bool
    heading: bool | Sequence[str] | None
    freeze: int | Sequence[int | str] | None
    freeze_norm: bool
    train_on: Sequence[str]
    seed: int
    deterministic: bool
    amp: bool | str
    cache: bool | str
    val: bool
    save: bool
    save_period: int
    resume: bool | Path
    tensorboard: bool
    mlflow: bool
    wandb: bool


class ValKeys(_SharedKeys, total=False):
    quantize: int | str | None
    classes: int | Sequence[int] | None
    single_cls: bool
    data: Path | None
    split: str
    fraction: float | Sequence[float]
    labels: str | None
    aoi: Path | None
    class_field: str | None
    project: Path | None
    name: Path | int | None
    save_dir: Path | None
    compile: bool | str
    channels_last: bool | None
    cuda_graph: bool
    workers: int
    tile: int | None
    gsd: float | None
    overlap: float
    bands: int | Sequence[int] | str | None
    stretch: Sequence[float] | str | None
    rect: bool
    augment: bool
    scales: Sequence[float]
    save_txt: bool
    save_conf: bool
    save_json: bool
    save_csv: bool
    save_dota: bool
    plots: bool
    protocol: str
    class_map: Mapping[str, str] | None
    predictions: Path | None
    visit: int | None
    half: bool
    int8: bool


class PredictKeys(_SourceKeys, total=False):
    aoi: Path | None
    visits: str | Sequence[str] | None
    fuse: bool | None
    half: bool
    int8: bool


class TrackKeys(_SourceKeys, total=False):
    tracker: Path
    lines: Path | None
    zones: Path | None
    control_points: Path | None
    drawn_on: int
    fixed_camera: bool
    interval: float | None
    trajectories: str | bool
    half: bool
    int8: bool


class ExportKeys(_SharedKeys, total=False):
    quantize: int | str | None
    data: Path | None
    split: str
    fraction: float | Sequence[float]
    labels: str | None
    aoi: Path | None
    class_field: str | None
    format: str
    dynamic: bool
    simplify: bool
    optimize: bool
    opset: int | None
    workspace: float | None
    uint8: bool
    nms_candidates: int | None
    nms_depth: int
    half: bool
    int8: bool
