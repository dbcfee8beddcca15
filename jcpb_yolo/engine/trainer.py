"""Training: the engine's loop, with our data, model, validator and checkpoints."""

import os
import random
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
import yaml
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.models.yolo.obb import OBBTrainer
from ultralytics.utils.plotting import plot_images, plot_labels
from ultralytics.utils.torch_utils import parse_device, unwrap_model

from jcpb_yolo.arguments import Arguments
from jcpb_yolo.config import InputProfile, Scaling
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from jcpb_yolo.data.photometric import build_transforms
from jcpb_yolo.data.subsets import dataset_of, select
from jcpb_yolo.data.survey import survey
from jcpb_yolo.engine.batches import TrainingLoader
from jcpb_yolo.engine.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from jcpb_yolo.engine.isolation import Isolated
from jcpb_yolo.engine.network import Network
from jcpb_yolo.engine.optimizers import choose_optimizer
from jcpb_yolo.engine.options import use_all_threads
from jcpb_yolo.engine.validator import Validator
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.nn.transfer import transfer_weights
from jcpb_yolo.runtime import CPU_THREADS, LOGGER

_CACHE_BYTES = 1 << 30  # of decoded images, over all workers, unless cache=True


class Trainer(Isolated, OBBTrainer):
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
        if "," in parse_device(args["device"]) or int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise InputError(f"device={args['device']}: training runs on one device")
        # Everything that can be refused comes before the run's folder exists.
        build_transforms(arguments.settings.augmentations)
        self._read_data(args)
        torch.manual_seed(args["seed"])
        model = self._build_model()
        has_fetched_weights = any(getattr(layer, "pretrained", False) for layer in model.model)
        choose_optimizer(args, arguments.given, is_pretrained=weights is not None or has_fetched_weights)
        args |= {"save_dir": str(arguments.claim_save_dir()), "resume": str(resumed.path) if resumed else False}
        super().__init__(overrides=dict(args), _callbacks=callbacks)
        use_all_threads()
        self.model = model

    def _read_data(self, args: dict[str, Any]) -> None:
        dataset = dataset_of(args)
        train, val = dataset.train_and_val(args["seed"])
        val = val if args["split"] == "val" else dataset.split(args["split"])
        self.train_samples, self.val_samples = select(train, "train", args), select(val, args["split"], args)
        if not any(len(sample.classes) for sample in self.train_samples):
            raise InputError(f"{dataset.source}: the train split has no objects")
        self.names = dict(enumerate(["item"] if args["single_cls"] else dataset.names))
        args["data"], self.fingerprint = str(dataset.source), dataset.fingerprint()

    def _build_model(self) -> OrientedModel:
        if self.resumed:
            if self.resumed.model.names != self.names:
                raise InputError(
                    f"{self.resumed.path} was trained on other classes than {self.arguments.engine['data']}"
                )
            return self.resumed.model
        model = OrientedModel(self.definition, self.names, download=self.arguments.engine["pretrained"] is not False)
        if self.weights is not None:
            LOGGER.info(transfer_weights(self.weights, model, self.arguments.engine["cls_remap"]))
        return model

    def check_resume(self, overrides: dict[str, Any]) -> None:
        self.resume = self.resumed is not None

    def get_dataset(self) -> dict[str, Any]:
        splits = {"train": self.train_samples, self.args.split: self.val_samples}
        return splits | {"names": self.names, "nc": len(self.names), "channels": 3}

    def setup_model(self) -> dict[str, Any] | None:
        if self.device.type == "cpu":
            if self.args.channels_last is not False:
                self.model.to(memory_format=torch.channels_last)
            self.model.cpu_autocast = self.args.amp in {True, "bf16"} and _has_native_bfloat16()
            self.args.amp, self.args.channels_last = False, None  # the engine has neither on a CPU
        return self.resumed.training if self.resumed else None

    def _build_train_pipeline(self) -> None:
        settings = self.arguments.settings
        if not self.resumed:
            bands = getattr(self.weights, "profile", InputProfile()).scaling.bands  # the ones its weights learned
            scaling, per_scene = settings.scaling(Scaling(bands)), settings.stretch == "scene"
            profile = survey(self.train_samples, self.args.imgsz, settings.tile, scaling, per_scene)
            unwrap_model(self.model).profile = replace(profile, dataset=self.fingerprint, seed=self.args.seed)
        self.profile = unwrap_model(self.model).profile
        if self.profile.tiled:
            LOGGER.info(f"Training on {self.profile.source_size} px tiles; tile=0 would shrink whole images instead.")
        BaseTrainer._build_train_pipeline(self)
        write_file(self.save_dir / "args.yaml", yaml.safe_dump(self._stored_arguments(), sort_keys=False))

    def get_dataloader(self, samples: Any, batch_size: int = 16, rank: int = 0, mode: str = "train") -> Any:
        if mode == "val":
            return torch.utils.data.DataLoader(samples)  # only counted; the validator reads for itself
        args, settings = self.args, self.arguments.settings
        workers = min(args.workers, CPU_THREADS)
        values = vars(args) | {"augmentations": settings.augmentations}
        augmentation = Augmentation(**{item.name: values[item.name] for item in fields(Augmentation)})
        cache_bytes = float("inf") if args.cache else _CACHE_BYTES / max(workers, 1)
        views = TrainingViews(
            self.train_samples, args.imgsz, self.profile, augmentation, settings.overlap, args.seed, cache_bytes
        )
        return TrainingLoader(views, batch_size, workers, self.device.type == "cuda", drop_last=bool(args.compile))

    def get_validator(self) -> Validator:
        engine = vars(self.args) | {"rect": True, "augment": False}
        return Validator(replace(self.arguments, engine=engine), self.val_samples, self.save_dir, self.callbacks)

    def get_class_counts(self) -> np.ndarray:
        classes = np.concatenate([sample.classes for sample in self.train_samples])
        return np.bincount(classes, minlength=len(self.names)).astype(np.float32)

    def auto_batch(self) -> int:
        return BaseTrainer.auto_batch(self, dataset_size=len(self.train_samples))

    def _model_train(self) -> None:
        """Start an epoch from random states that depend on its number alone, so that resuming changes nothing."""
        super()._model_train()
        sampler = self.train_loader.sampler
        sampler.epoch, sampler.may_mix = self.epoch, self.epoch < self.epochs - self.args.close_mosaic
        seed = int(np.random.default_rng([self.args.seed, self.epoch]).integers(1 << 31))
        random.seed(seed)
        torch.manual_seed(seed)

    def _handle_nan_recovery(self, epoch: int) -> bool:
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            kept = f"{self.last} holds the epoch before" if self.last.exists() else "nothing was saved"
            raise FloatingPointError(f"training diverged in epoch {epoch + 1}; {kept}. Try a lower lr0, or amp=False")
        return False

    def save_model(self) -> bool:
        arguments, average = self._stored_arguments(), self.ema.ema
        if self.best_fitness == self.fitness:
            save_checkpoint(self.best, average, arguments)
        if self.save_period > 0 and self.epoch % self.save_period == 0:
            save_checkpoint(self.wdir / f"epoch{self.epoch}.pt", average, arguments, self._training_state())
        save_checkpoint(self.last, average, arguments, None if self.stop else self._training_state())
        return True

    def _training_state(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "weights": unwrap_model(self.model).state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "ema_updates": self.ema.updates,
            "best_fitness": self.best_fitness,
            "stopper": {"best_fitness": self.stopper.best_fitness, "best_epoch": self.stopper.best_epoch},
            "results": self.csv.read_text(encoding="utf-8"),
        }

    def resume_training(self, state: dict[str, Any] | None) -> None:
        if state is None:
            return
        model = unwrap_model(self.model)
        model.load_state_dict(state["weights"])  # the EMA was copied from the stored average just before
        self._load_checkpoint_state(state)
        self.ema.updates, self.start_epoch = state["ema_updates"], state["epoch"] + 1
        if hasattr(model.model[-1], "one2one_cv2"):  # the stock loss shifts weight between two heads by the epoch
            model.criterion = model.init_criterion()
            model.criterion.updates = state["epoch"]
            model.criterion.update()
        write_file(self.csv, state["results"])  # drops any row written after the checkpoint
        LOGGER.info(f"Resuming at epoch {self.start_epoch + 1} of {self.epochs}")

    def final_eval(self) -> None:
        file = self.best if self.best.exists() else self.last
        LOGGER.info(f"\nValidating {file}...")
        self.validator.args.compile = False
        self.metrics = self.validator(network=Network.load(load_checkpoint(file).model, self.validator.args))
        self.metrics.pop("fitness")

    def plot_training_samples(self, batch: dict[str, Any], ni: int) -> None:
        copy = {key: value.clone() if torch.is_tensor(value) else value for key, value in batch.items()}
        file = self.save_dir / f"train_batch{ni}.jpg"
        plot_images(copy, paths=batch["im_file"], fname=file, names=self.names, on_plot=self.on_plot)

    def plot_training_labels(self) -> None:
        boxes = np.concatenate([sample.boxes[:, :4] / (sample.size * 2) for sample in self.train_samples])
        classes = np.concatenate([sample.classes for sample in self.train_samples])
        plot_labels(boxes, classes, self.names, self.save_dir, self.on_plot)

    def _stored_arguments(self) -> dict[str, Any]:
        changed_by_engine = {key: getattr(self.args, key) for key in ("imgsz", "batch", "epochs", "name")}
        return self.arguments.as_dict() | changed_by_engine


def _has_native_bfloat16() -> bool:
    """Emulated bfloat16 is slower than float32."""
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
