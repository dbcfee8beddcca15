"""The keys of train and val."""

from dataclasses import dataclass, replace
from typing import ClassVar

from jcpb_yolo.settings.common import DatasetSettings, DetectorSettings, Settings
from jcpb_yolo.settings.values import (
    Amount,
    ClassMap,
    ClassNames,
    Count,
    Epochs,
    EpochsOrShare,
    OpenShare,
    PasteMode,
    PathText,
    Positive,
    Precision,
    Range,
    Share,
    Splits,
    Transforms,
    Whole,
    key,
)


@dataclass(frozen=True, kw_only=True)
class ValSettings(DetectorSettings, DatasetSettings):
    """Validation"""

    mode = "val"
    own_defaults: ClassVar[dict[str, object]] = {"conf": 0.01}

    plots: bool = key(True, "draw plots and write report.html")
    protocol: str = key("coco", "how val matches and averages: coco, voc07 (also called dota) or voc12")
    class_map: ClassMap | None = key(
        None, "pairs the dataset's class names with the model's where they differ, as {airplane: plane}"
    )
    predictions: PathText | None = key(
        None, "a map layer, track's predictions.csv, or a folder of any detector's Task1 or YOLO txt files, to score"
    )
    visit: Count | None = key(None, "which of a scored layer's visits the labels show")


@dataclass(frozen=True, kw_only=True)
class AugmentationSettings(Settings):
    """Training: augmentation"""

    degrees: float = key(180.0, "± turn; seen from above, objects point anywhere")
    flipud: Share = key(0.5, "the share of views that are flipped vertically")
    fliplr: Share = key(0.5, "the share of views that are mirrored")
    upright: Share = key(0.0, "the share of views that are neither turned nor flipped vertically")
    as_is: Share = key(
        0.0, "once mosaic has ended, the share of views that are not turned or flipped at all, and zoomed less"
    )
    translate: Share = key(0.1, "± shift, as a share of the view")
    scale: Share | Range = key(0.5, "± zoom, or [least, most]")
    shear: float = key(0.0, "± degrees")
    multi_scale: Share = key(0.0, "± share by which a batch's size varies")
    mosaic: Share = key(1.0, "the share of views that are made of four images")
    close_mosaic: Whole = key(10, "the last epochs, without mosaic")
    mixup: Share = key(0.0, "the share of views that are blended with another")
    copy_paste: Share = key(0.0, "the share of objects that are copied, where they would touch no other")
    copy_paste_mode: PasteMode = key("flip", "they come from the view's mirror image, or with mixup from another view")
    hsv_h: Share = key(0.015, "± hue, as a share of the circle")
    hsv_s: Share = key(0.7, "± saturation")
    hsv_v: Share = key(0.4, "± brightness")
    bgr: Share = key(0.0, "the share of views with red and blue swapped")
    augmentations: Transforms = key([], "pixel-level albumentations transforms, such as [Blur, {CLAHE: {p: 0.1}}]")
    keep_ratio: bool = key(True, "False resizes whole images to a square, and the model then predicts that way")
    antialias: bool = key(False, "shrink images by averaging areas, not bilinearly; the model then predicts that way")


@dataclass(frozen=True, kw_only=True)
class OptimiserSettings(Settings):
    """Training: the optimiser and the loss, some of which the recipe sets unless you do"""

    optimizer: str = key("auto", "auto, SGD, MuSGD, Adam, AdamW, Adamax, NAdam, RAdam or RMSprop")
    lr0: Amount = key(0.01, "the learning rate")
    lrf: Amount = key(0.01, "the last rate, as a share of lr0")
    cos_lr: bool = key(False, "decay along a cosine, not a line")
    lr_steps: Epochs = key(
        [], "the epochs after which the rate drops to a tenth, such as [8, 11], in place of a gradual decay"
    )
    fresh_rate: Positive = key(1.0, "how many times as fast as the rest the second look learns")
    class_rate: Positive = key(3.0, "the same, under MuSGD, for a YOLO head's class tower")
    max_grad_norm: Positive = key(10.0, "of a step's gradient, which is the sum over its images")
    momentum: Share = key(0.9, "of the optimiser")
    beta2: OpenShare = key(0.999, "of the Adam family")
    weight_decay: Share = key(0.0005, "for nbs images")
    warmup_epochs: Amount = key(3.0, "over which the rate rises")
    warmup_momentum: Share = key(0.8, "at the start of the warm-up")
    warmup_bias_lr: Share = key(0.0, "the biases' rate at the start of the warm-up")
    nbs: Count = key(16, "one optimiser step per 16 images")
    swa: EpochsOrShare = key(0, "how many of the last epochs, or what share, go to stochastic weight averaging")
    box: Amount = key(7.5, "the box loss's weight")
    cls: Amount = key(0.5, "the class loss's weight")
    cls_pw: Share = key(0.0, "the power of the weights that favour rare classes")
    angle: Amount = key(1.0, "the weight of the angle and heading losses")
    dfl: Amount = key(1.5, "the weight of a stock head's distance loss; the JCPB head has none")
    distill_model: PathText | None = key(None, "a larger model's .pt, whose features this one learns to match")
    dis: Amount = key(6.0, "the weight of that loss")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(AugmentationSettings, OptimiserSettings, ValSettings):
    """Training: the run"""

    mode = "train"
    without = frozenset({"quantize", "rect", "augment", "class_map", "predictions", "visit"})
    own_defaults: ClassVar[dict[str, object]] = {"conf": 0.01}

    epochs: Count = key(100, "passes over the train images")
    time: Amount | None = key(None, "hours, in place of epochs")
    patience: Whole = key(100, "epochs without a better val score")
    pretrained: bool | PathText = key(True, "or the weights to start from")
    cls_remap: bool = key(True, "pretrained class rows follow their names")
    heading: bool | ClassNames | None = key(
        None,
        "learn which way objects point, from each label's first edge: True, or a list of classes; unset is as "
        "the model",
    )
    freeze: Whole | list[int | str] | None = key(None, "the first rows, or a list of them")
    freeze_norm: bool = key(False, "keep the BatchNorm statistics of a timm backbone, as very small batches need")
    train_on: Splits = key(["train"], "the splits to train on; with val among them, set split=test")
    seed: Whole = key(0, "of every random choice")
    deterministic: bool = key(True, "use repeatable algorithms")
    amp: bool | Precision = key(True, "or fp16, bf16, fp32")
    cache: bool | str = key(False, "keep every decoded image in memory")
    val: bool = key(True, "after each epoch")
    save: bool = key(True, "write checkpoints after each epoch, and not only at the end")
    save_period: int = key(-1, "also keep a checkpoint every so many epochs")
    resume: bool | PathText = key(False, "go on with an unfinished run, from its last.pt")
    tensorboard: bool = key(False, "also log to TensorBoard, in the run's folder")
    mlflow: bool = key(False, "also log to MLflow, wherever MLFLOW_TRACKING_URI points")
    wandb: bool = key(False, "also log to Weights & Biases")

    def for_validation(self) -> ValSettings:
        scoring = ValSettings.like(self)
        given = {key: value for key, value in scoring.given.items() if key != "imgsz"}  # it overrides no scale
        return replace(scoring, compile=False, given=given | {"batch": self.batch})

    @property
    def fixed_batch(self) -> int | None:
        return int(self.batch)
