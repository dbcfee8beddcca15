"""What a run trains, and on what. All that can be refused is found here, before the run's folder exists."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import nn
from ultralytics.nn.modules import OBB

from jcpb_yolo import processes
from jcpb_yolo.checkpoint import Checkpoint
from jcpb_yolo.config import InputProfile, PixelMapping
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from jcpb_yolo.data.dataset_stats import measure_stretch, with_file_bands
from jcpb_yolo.data.photometric import build_transforms
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.imagery.opening import image_georeference
from jcpb_yolo.imagery.warping import squaring
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.dataset import Dataset
from jcpb_yolo.labels.fronts import frontless_classes
from jcpb_yolo.labels.kinds import describe_kinds
from jcpb_yolo.labels.splits import image_id
from jcpb_yolo.labels.subsets import HELD_OUT, bands_to_learn, dataset_of, for_choosing, select
from jcpb_yolo.nn.backbones import Timm, frozen_parameters
from jcpb_yolo.nn.heads.jcpb import JCPB
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.nn.transfer import shaped_for, transfer_weights
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import TrainSettings
from jcpb_yolo.training.loggers import require_loggers
from jcpb_yolo.training.recipe import with_recipe
from jcpb_yolo.training.starting import definition_for
from jcpb_yolo.zoom.training import measure_scale

_LEAST_TURN = 45  # degrees; with less, the network could tell a label's axes
_CACHE_BYTES = 1 << 30  # of decoded images, unless cache=True


@dataclass
class TrainingData:
    source: str  # the dataset's folder or YAML
    train: list[Sample]
    val: list[Sample]
    names: dict[int, str]
    held_out: tuple[str, ...]  # the ids of `val`, if the dataset has no split for it
    bands: tuple[int, ...] | None = None  # if the run or the dataset names them
    oriented: list[Sample] | None = None  # `train`, once the model has oriented its upright labels

    @classmethod
    def read(cls, settings: TrainSettings, earlier: InputProfile) -> "TrainingData":
        """`earlier` is of the weights that the run starts from, whose held-out images stay so."""
        dataset = dataset_of(settings)
        train, val, held_out = _splits(dataset, settings, earlier)
        train = select(train, "train", settings)
        val = select(val, settings.split, settings)
        train = [_in_square_pixels(sample) for sample in train]
        if not any(len(sample.classes) for sample in train):
            raise InputError(f"{dataset.source}: the train split has no objects")
        names = dict(enumerate(["item"] if settings.single_cls else dataset.names))
        LOGGER.info(f"Learning from {describe_kinds(train)} labels.")
        return cls(str(dataset.source), train, val, names, held_out, bands_to_learn(settings, dataset))

    @property
    def has_upright(self) -> bool:
        return any(sample.upright is not None for sample in self.train)

    @property
    def scores_itself(self) -> bool:
        return len(self.train) == 1 and [*map(image_id, self.val)] == [*map(image_id, self.train)]

    def class_weights(self, power: float) -> torch.Tensor:
        """Each class's share of the objects to the power of −`power`, with a mean of 1."""
        counts = np.bincount(np.concatenate([sample.classes for sample in self.train]), minlength=len(self.names))
        weights = counts.clip(min=1) ** -float(power)
        weights[counts == 0] = weights[counts > 0].mean()
        return torch.from_numpy(weights / weights.mean()).float()

    def views(self, settings: TrainSettings, profile: InputProfile, workers: int) -> TrainingViews:
        augmentation = Augmentation(**{item.name: getattr(settings, item.name) for item in fields(Augmentation)})
        profile = replace(profile, scaling=settings.scaling(profile.scaling))
        cache_bytes = math.inf if settings.cache else _CACHE_BYTES
        return TrainingViews(
            self.oriented or self.train,
            settings.side,
            profile,
            augmentation,
            settings.overlap,
            settings.seed,
            cache_bytes,
            workers > 0,
        )


def _in_square_pixels(sample: Sample) -> Sample:
    with suppress(InputError):
        if found := squaring(image_georeference(sample.image), sample.size):
            return sample.moved(*found)
    return sample


def _splits(
    dataset: Dataset, settings: TrainSettings, earlier: InputProfile
) -> tuple[list[Sample], list[Sample], tuple[str, ...]]:
    """The samples to train on, those to score, and the ids of any that are held out for that."""
    if settings.train_on != ["train"]:
        if settings.split in settings.train_on:
            raise InputError(f"train_on={settings.train_on} holds the scored split; set another, such as split=test")
        present = [name for name in settings.train_on if name != "val" or name in dataset.splits]  # trainval is train
        by_image = {sample.image: sample for name in present for sample in dataset.split(name)}
        return list(by_image.values()), dataset.split(settings.split), ()
    train, val = dataset.train_and_val(settings.seed, dataset.held_out_by(earlier))
    held_out = tuple(map(image_id, val)) if dataset.needs_holding_out and val is not train else ()
    if settings.split == HELD_OUT:
        return *for_choosing(train), held_out
    return train, val if settings.split == "val" else dataset.split(settings.split), held_out


def prepare(
    settings: TrainSettings, definition: Document, weights: OrientedModel | None, resumed: Checkpoint | None
) -> tuple[TrainSettings, OrientedModel, TrainingData]:
    """Completed settings, and the model `definition` from the matching tensors of `weights`, or the `resumed` one."""
    if processes.COUNT > 1 and (settings.batch < 1 or settings.batch % processes.COUNT):
        raise InputError(f"batch={settings.batch} is split among {processes.COUNT} processes; give a multiple of that")
    build_transforms(settings.augmentations)
    require_loggers(settings)
    earlier = getattr(resumed.model if resumed else weights, "profile", InputProfile())
    data = TrainingData.read(settings, earlier)
    if resumed and resumed.model.names != data.names:
        raise InputError(f"{resumed.path} was trained on other classes than {data.source}")
    if data.has_upright:
        definition = _for_upright_labels(definition, settings, weights)
    torch.manual_seed(settings.seed)
    bands = data.bands or earlier.scaling.bands or PixelMapping.in_file_order(definition.get("channels", 3)).bands
    definition = _for_run(definition, settings, PixelMapping(bands).channels)
    model = resumed.model if resumed else _new_model(settings, definition, weights, data.names)
    stride = max(int(model.stride.max()), 32)
    aoi = settings.aoi and os.path.abspath(settings.aoi)
    settings = replace(settings, data=data.source, aoi=aoi, imgsz=math.ceil(settings.side / stride) * stride)
    if not resumed:
        is_pretrained = weights is not None or any(getattr(layer, "pretrained", False) for layer in model.model)
        is_yolo = weights is not None and isinstance(model.model[-1], JCPB | OBB)
        settings = with_recipe(settings, len(data.train), is_pretrained, is_yolo, bool(model.profile.has_front))
        if is_pretrained and settings.freeze is None:  # random layers are never worth keeping
            layers = (name.removeprefix("model.").rpartition(".")[0] for name, _ in frozen_parameters(model))
            settings = replace(settings, freeze=[*dict.fromkeys(layers)] or None)
        has_front = _has_front(settings, data) if model.profile.has_front else ()
        model.profile = replace(_profile(settings, data, bands), has_front=has_front)
    for name, parameter in model.named_parameters():
        parameter.requires_grad = not _is_frozen(name, settings)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"freeze={settings.freeze} leaves nothing to train")
    return settings, model, data


def set_training_mode(model: nn.Module, settings: TrainSettings) -> None:
    """Frozen layers keep their BatchNorm statistics too."""
    model.train()
    for name, module in model.named_modules():
        is_kept = _is_frozen(f"{name}.", settings) or (settings.freeze_norm and isinstance(module, Timm))
        if not is_kept:
            continue
        for norm in module.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.eval()


def _is_frozen(name: str, settings: TrainSettings) -> bool:
    rows = range(settings.freeze) if isinstance(settings.freeze, int) else settings.freeze or ()
    return ".dfl" in name or any(f"model.{row}." in name for row in rows)


def _for_run(definition: Document, settings: TrainSettings, channels: int) -> dict[str, object]:
    if channels != definition.get("channels", 3):
        definition = definition | {"channels": channels}
    options = definition.get("options") or {}
    if settings.heading is None or bool(settings.heading) == bool(options.get("heading")):
        return definition
    if (head := definition["head"][-1][2]) != "JCPB":
        raise InputError(f"heading needs the JCPB head, not {head}; give stock weights as pretrained=, not as model=")
    return definition | {"options": options | {"heading": bool(settings.heading)}}


def _for_upright_labels(definition: Document, settings: TrainSettings, weights: OrientedModel | None) -> Document:
    """The model that can learn angles from them."""
    advice = "If the objects really lie as their boxes do, set labels=oriented"
    if settings.degrees < _LEAST_TURN:
        raise InputError(f"degrees={settings.degrees:g}: upright labels need {_LEAST_TURN} or more. {advice}")
    if settings.heading or (settings.heading is None and (definition.get("options") or {}).get("heading")):
        raise InputError(f"upright labels show no front; set heading=False. {advice}")
    if (head := definition["head"][-1][2]) == "JCPB":
        return definition
    if weights is None or not isinstance(weights.model[-1], OBB):
        raise InputError(f"upright labels need the JCPB head, not {head}; `jcpb label` can orient them first. {advice}")
    LOGGER.info("The stock head can't learn angles from upright labels, so the JCPB head takes its place.")
    return definition_for(weights)


def _has_front(settings: TrainSettings, data: TrainingData) -> tuple[bool, ...]:
    frontless = frontless_classes(data.train, data.names, settings.heading or True)
    return tuple(index not in frontless for index in data.names)


def _new_model(
    settings: TrainSettings, definition: dict[str, object], weights: OrientedModel | None, names: dict[int, str]
) -> OrientedModel:
    has_backbone = weights is not None and all(
        weights.yaml.get(key) == definition.get(key) for key in ("backbone", "scale")
    )
    download = settings.pretrained is not False and not has_backbone
    model = OrientedModel(definition, names, download)
    if weights is not None:
        if (definition := shaped_for(weights, model)) != model.yaml:
            model = OrientedModel(definition, names, download)
        LOGGER.info(transfer_weights(weights, model, settings.cls_remap))
    return model


def _profile(settings: TrainSettings, data: TrainingData, bands: tuple[int, ...] | None) -> InputProfile:
    scaling = settings.scaling(PixelMapping(bands, antialias=settings.antialias))
    scaling = with_file_bands([*data.train, *data.val], scaling)
    if not (scaling.stretch or settings.stretch == "scene"):
        scaling = measure_stretch(data.train, scaling)
    return replace(
        measure_scale(data.train, settings.side, settings.tile, settings.gsd),
        scaling=replace(scaling, is_given=False),
        held_out=data.held_out,
        keep_ratio=settings.keep_ratio,
        nms_rule=settings.nms_rule or "fixed",
    )
