"""Training: the engine's loop, with our data, model, validator and checkpoints."""

from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.models.yolo.obb import OBBTrainer
from ultralytics.nn.modules import OBB
from ultralytics.utils.plotting import plot_images, plot_labels
from ultralytics.utils.torch_utils import unwrap_model

from jcpb_yolo import processes
from jcpb_yolo.arguments import Arguments
from jcpb_yolo.config import InputProfile, Scaling
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from jcpb_yolo.data.photometric import build_transforms
from jcpb_yolo.data.scales import measure_scale
from jcpb_yolo.data.survey import measure_stretch
from jcpb_yolo.engine.batches import TrainingLoader
from jcpb_yolo.engine.checkpoint import Checkpoint
from jcpb_yolo.engine.isolation import Isolated, supports_half
from jcpb_yolo.engine.keeping import KeepsWork
from jcpb_yolo.engine.options import use_all_threads
from jcpb_yolo.engine.recipe import apply_recipe
from jcpb_yolo.engine.schedule import Schedule
from jcpb_yolo.engine.stepping import TakesSteps
from jcpb_yolo.engine.validator import Validator
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import named_write_errors
from jcpb_yolo.imagery.scale import describe_scale
from jcpb_yolo.labels.splits import image_id
from jcpb_yolo.labels.subsets import dataset_of, select
from jcpb_yolo.nn.backbones import frozen_parameters
from jcpb_yolo.nn.heads.base import Head
from jcpb_yolo.nn.heads.jcpb import JCPB
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.nn.transfer import shaped_for, transfer_weights
from jcpb_yolo.runtime import CPU_THREADS, LOGGER

_CACHE_BYTES = 1 << 30  # of decoded images, over all workers, unless cache=True


class Trainer(Isolated, KeepsWork, TakesSteps, OBBTrainer):
    model: Any

    def __init__(
        self,
        arguments: Arguments,
        definition: dict[str, Any],
        weights: Any = None,
        resumed: Checkpoint | None = None,
        callbacks: Any = None,
    ) -> None:
        """Train the model `definition`, from the matching tensors of the model `weights` if given."""
        self.arguments, self.definition, self.weights, self.resumed = arguments, definition, weights, resumed
        args = arguments.engine
        if processes.COUNT > 1 and (args["batch"] < 1 or args["batch"] % processes.COUNT):
            raise InputError(
                f"batch={args['batch']} is split among {processes.COUNT} processes; give a multiple of that"
            )
        # Everything that can be refused comes before the run's folder exists.
        build_transforms(arguments.settings.augmentations)
        self._read_data(args)
        torch.manual_seed(args["seed"])
        model = self._build_model()
        has_fetched_weights = any(getattr(layer, "pretrained", False) for layer in model.model)
        is_pretrained = weights is not None or has_fetched_weights
        if not resumed:
            is_yolo = weights is not None and isinstance(model.model[-1], JCPB | OBB)
            apply_recipe(arguments, len(self.train_samples), is_pretrained, is_yolo)
        Schedule(args["epochs"], arguments.settings, args["lrf"], args["cos_lr"])  # for its check
        if is_pretrained and not resumed and args["freeze"] is None:  # random layers are never worth keeping
            layers = (name.removeprefix("model.").rpartition(".")[0] for name, _ in frozen_parameters(model))
            args["freeze"] = list(dict.fromkeys(layers)) or None
        model.requires_grad_(True)
        with ExitStack() as stack:
            args["save_dir"] = processes.from_first(lambda: self.hold_folder(stack))
            args["resume"] = str(resumed.path) if resumed else False
            with named_write_errors(Path(args["save_dir"], "args.yaml")):
                super().__init__(
                    overrides=args | {"device": processes.own_device(args["device"])}, _callbacks=callbacks
                )
            self.held = stack.pop_all()
        use_all_threads()
        self.model = model

    def train(self) -> None:
        with self.held:
            if self.resumed and self.resumed.training and self.resumed.training.get("is_over"):
                self._setup_train()  # it was stopped while writing its reports
                self.final_eval()
                if self.args.plots and not processes.RANK:
                    self.plot_metrics()
            else:
                super().train()
            self.mark_finished()

    def _read_data(self, args: dict[str, Any]) -> None:
        dataset = dataset_of(args)
        earlier = getattr(self.resumed.model if self.resumed else self.weights, "profile", InputProfile())
        train, val = dataset.train_and_val(args["seed"], dataset.held_out_by(earlier))
        self.held_out = tuple(map(image_id, val)) if dataset.needs_holding_out else ()
        val = val if args["split"] == "val" else dataset.split(args["split"])
        self.train_samples, self.val_samples = select(train, "train", args), select(val, args["split"], args)
        if not any(len(sample.classes) for sample in self.train_samples):
            raise InputError(f"{dataset.source}: the train split has no objects")
        self.names = dict(enumerate(["item"] if args["single_cls"] else dataset.names))
        args["data"] = str(dataset.source)

    def _build_model(self) -> OrientedModel:
        if self.resumed:
            if self.resumed.model.names != self.names:
                raise InputError(
                    f"{self.resumed.path} was trained on other classes than {self.arguments.engine['data']}"
                )
            return self.resumed.model
        has_backbone = getattr(self.weights, "yaml", {}).get("backbone") == self.definition["backbone"]
        has_backbone = has_backbone and self.weights.yaml.get("scale") == self.definition.get("scale")
        download = self.arguments.engine["pretrained"] is not False and not has_backbone
        model = OrientedModel(self.definition, self.names, download)
        if self.weights is not None:
            if (definition := shaped_for(self.weights, model)) != model.yaml:
                model = OrientedModel(definition, self.names, download)
            LOGGER.info(transfer_weights(self.weights, model, self.arguments.engine["cls_remap"]))
        return model

    def get_dataset(self) -> dict[str, Any]:
        splits = {"train": self.train_samples, self.args.split: self.val_samples}
        return splits | {"names": self.names, "nc": len(self.names), "channels": 3}

    def setup_model(self) -> dict[str, Any] | None:
        if self.device.type == "cpu":
            if self.args.channels_last is not False:
                self.model.to(memory_format=torch.channels_last)
            # In bfloat16, oneDNN leaves garbage in the gradient of a kernel's taps that see only padding.
            has_one_cell = self.args.imgsz * (1 - self.args.multi_scale) <= self.model.model[-1].stride.max()
            self.model.cpu_autocast = self.args.amp in {True, "bf16"} and _has_native_bfloat16() and not has_one_cell
            self.args.amp, self.args.channels_last = False, None  # the engine has neither on a CPU
        elif processes.COUNT > 1 and self.args.amp is True:  # the engine would ask only the first process's device
            self.args.amp = all(processes.gathered(supports_half(self.device)))
        return self.resumed.training if self.resumed else None

    def _build_train_pipeline(self) -> None:
        settings = self.arguments.settings
        if not self.resumed:
            bands = getattr(self.weights, "profile", InputProfile()).scaling.bands  # the ones its weights learned
            scaling = settings.scaling(Scaling(bands, antialias=settings.antialias))
            if not (scaling.stretch or settings.stretch == "scene"):
                scaling = measure_stretch(self.train_samples, scaling)
            unwrap_model(self.model).profile = replace(
                measure_scale(self.train_samples, self.args.imgsz, settings.tile, settings.gsd),
                scaling=replace(scaling, is_given=False),
                held_out=self.held_out,
                keep_ratio=settings.keep_ratio,
                nms_rule=settings.nms_rule or "fixed",
            )
        self.profile = unwrap_model(self.model).profile
        LOGGER.info(describe_scale(self.profile, self.names))
        if processes.COUNT > 1:  # not by the engine, which counts this machine's GPUs only
            self.world_size, devices = processes.COUNT, None if self.device.type == "cpu" else [self.device]
            graph: Any = {"static_graph": True} if self.args.compile else {"find_unused_parameters": True}
            self.model = DistributedDataParallel(self.model, devices, broadcast_buffers=False, **graph)
        super()._build_train_pipeline()
        if isinstance(head := unwrap_model(self.model).model[-1], Head):
            head.fit_to(torch.from_numpy(self.train_loader.dataset.unposed_boxes()))

    def get_dataloader(self, samples: Any, batch_size: int = 16, rank: int = 0, mode: str = "train") -> Any:
        if mode == "val":
            return torch.utils.data.DataLoader(samples)  # only counted; the validator reads for itself
        args, settings = self.args, self.arguments.settings
        workers = min(args.workers, CPU_THREADS)
        values = vars(args) | vars(settings)
        augmentation = Augmentation(**{item.name: values[item.name] for item in fields(Augmentation)})
        cache_bytes = float("inf") if args.cache else _CACHE_BYTES / max(workers, 1)
        profile = replace(self.profile, scaling=settings.scaling(self.profile.scaling))
        views = TrainingViews(
            self.train_samples, args.imgsz, profile, augmentation, settings.overlap, args.seed, cache_bytes
        )
        return TrainingLoader(views, batch_size, workers, self.device.type == "cuda", drop_last=bool(args.compile))

    def get_validator(self) -> Validator:
        engine = vars(self.args) | {"rect": True, "augment": False}
        given = {key: value for key, value in self.arguments.given.items() if key != "imgsz"}  # it overrides no scale
        return Validator(
            replace(self.arguments, engine=engine, given=given), self.val_samples, self.save_dir, self.callbacks
        )

    def get_class_counts(self) -> np.ndarray:
        classes = np.concatenate([sample.classes for sample in self.train_samples])
        return np.bincount(classes, minlength=len(self.names)).astype(np.float32)

    def auto_batch(self) -> int:
        return BaseTrainer.auto_batch(self, dataset_size=len(self.train_samples))

    def plot_training_samples(self, batch: dict[str, Any], ni: int) -> None:
        copy = {key: value.clone() if torch.is_tensor(value) else value for key, value in batch.items()}
        file = self.save_dir / f"train_batch{ni}.jpg"
        plot_images(copy, paths=batch["im_file"], fname=file, names=self.names, on_plot=self.on_plot)

    def plot_training_labels(self) -> None:
        boxes = np.concatenate([sample.boxes[:, :4] / (sample.size * 2) for sample in self.train_samples])
        classes = np.concatenate([sample.classes for sample in self.train_samples])
        plot_labels(boxes, classes, self.names, self.save_dir, self.on_plot)


def _has_native_bfloat16() -> bool:
    """Emulated bfloat16 is slower than float32."""
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
