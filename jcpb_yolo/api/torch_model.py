"""`YOLO` on the Ultralytics engine: YAML models, checkpoints, and the exports that need torch."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ultralytics.engine.model import Model
from ultralytics.nn.modules import OBB
from ultralytics.utils.callbacks import get_default_callbacks

from jcpb_yolo.api import YOLO, S
from jcpb_yolo.backends.loading import load_network
from jcpb_yolo.checkpoint import Checkpoint, load_checkpoint, require_oriented, save_checkpoint
from jcpb_yolo.commands.benchmark import benchmark
from jcpb_yolo.compat.arguments import with_current_names
from jcpb_yolo.compat.metrics import Metrics
from jcpb_yolo.config import MODEL_SETTINGS
from jcpb_yolo.errors import InputError
from jcpb_yolo.nn.definition import load_definition
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.nn.registry import load_plugin
from jcpb_yolo.nn.summary import describe
from jcpb_yolo.nn.transfer import shaped_for, transfer_weights
from jcpb_yolo.predict.predictor import Callbacks, Predictor
from jcpb_yolo.processes import device_list
from jcpb_yolo.results.tensors import Results
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import (
    ExportSettings,
    PredictSettings,
    SourceSettings,
    TrainSettings,
    model_in_cfg,
    plain,
    resolve,
)
from jcpb_yolo.settings.resolving import checked
from jcpb_yolo.training.launch import launch, needs_launch
from jcpb_yolo.training.loop import Trainer
from jcpb_yolo.training.resuming import resumed_settings
from jcpb_yolo.training.setup import prepare
from jcpb_yolo.training.starting import DEFAULT_MODEL, definition_for, published_weights

_INHERITED_KEYS = ("imgsz", "data", "single_cls")  # from the run that trained a checkpoint


def _unshared(name: str) -> Any:
    """Ultralytics' solutions wrap a model by sharing its `__dict__`, and keep their own `name` there."""
    own = f"_own_{name}"
    return property(lambda model: getattr(model, own), lambda model, value: setattr(model, own, value))


class TorchModel(YOLO, Model):
    predictor: Predictor[Results] | None = _unshared("predictor")
    callbacks: Callbacks = _unshared("callbacks")
    ckpt: dict[str, Any]
    ckpt_path: str | None

    def _open(self, model: str, verbose: bool, plugins: Any) -> None:
        self._plugins = checked("plugins", plugins)
        for plugin in self._plugins:
            load_plugin(plugin)
        self._is_unnamed = not model
        Model.__init__(self, model or DEFAULT_MODEL, "obb", verbose)
        self.overrides["task"] = "obb"
        self.__dict__.update(predictor=None, callbacks=get_default_callbacks())

    @property
    def names(self) -> dict[int, str]:
        return self._predictor(self._settings(PredictSettings, {})).model.names if self._is_export else self.model.names

    def train(self, trainer: type[Trainer] | None = None, **kwargs: Any) -> Metrics:
        """Train, then hold the best weights. Returns their metrics."""
        self._require_weights("train")
        resumed, weights = None, None
        if resume := kwargs.pop("resume", False):
            if not (file := self.ckpt_path if resume is True else resume):
                raise InputError("resume needs the run's checkpoint: model=runs/obb/train/weights/last.pt")
            resumed = load_checkpoint(file)
            settings = resumed_settings(resumed, with_current_names(kwargs))
        else:
            settings, weights = self._new_run(kwargs)
        if needs_launch(settings):
            return self._train_on_several_devices(trainer, settings, weights, resumed)
        settings, model, data = prepare(settings, self.model.yaml, weights, resumed)
        self.trainer = (trainer or Trainer)(settings, model, data, resumed, self.callbacks)
        self.trainer.train()
        self._adopt(load_checkpoint(self.trainer.best if self.trainer.best.exists() else self.trainer.last))
        self.metrics = self.trainer.validator.metrics
        return self.metrics

    def _new_run(self, given: dict[str, Any]) -> tuple[TrainSettings, Any]:
        """Its settings, and the model whose weights it starts from, if any."""
        is_unnamed = self._is_unnamed and not self.ckpt
        if is_unnamed and (named := model_in_cfg(given)):
            (self._load if Path(named).suffix.lower() == ".pt" else self._new)(named)
            is_unnamed = False
        pretrained = resolve(TrainSettings, {}, with_current_names(given)).pretrained
        weights = self.model if self.ckpt and pretrained else None
        if isinstance(pretrained, str):
            weights = load_checkpoint(pretrained).model
        elif is_unnamed and pretrained:
            published = published_weights()
            weights, given = published.model, given | {"pretrained": str(published.path)}
        inherited = {key: value for key, value in self.overrides.items() if key in {"model", "imgsz", "device"}}
        if is_unnamed and weights is not None:
            self.model = OrientedModel(definition_for(weights))
            inherited["model"] = ""
        elif weights is self.model and isinstance(weights.model[-1], OBB):
            LOGGER.info(f"This trains the stock head. For ours, give pretrained={self.ckpt_path} in place of model=.")
        inherited |= {key: self.model.yaml[key] for key in MODEL_SETTINGS if key in self.model.yaml}
        return resolve(TrainSettings, inherited, with_current_names(given)), weights

    def _train_on_several_devices(
        self, trainer: Any, settings: TrainSettings, weights: Any, resumed: Checkpoint | None
    ) -> Metrics:
        if trainer or self.callbacks != get_default_callbacks():
            raise InputError("a trainer or callbacks of your own can't reach other processes; run this under torchrun")
        folder = launch(settings, self.model, weights is self.model, resumed, self._plugins) / "weights"
        self._adopt(load_checkpoint(folder / "best.pt" if (folder / "best.pt").exists() else folder / "last.pt"))
        kept = {key: self.ckpt["train_args"][key] for key in ("split", "batch", "conf", "iou", "protocol", "tile")}
        with TemporaryDirectory() as scratch:  # the run has written its reports; only the figures are missing here
            return self.val(**kept, device=device_list(settings.device)[0], plots=False, save_dir=scratch)

    def export(self, **kwargs: Any) -> str:
        """Write the model in another format, beside its weights. Returns the path."""
        self._require_weights("export")
        from jcpb_yolo.export.exporter import Exporter

        self.exporter = Exporter(
            resolve(ExportSettings, self.overrides | {"data": None}, with_current_names(kwargs)), self.callbacks
        )
        return self.exporter(self.model)

    def load(self, weights: str | Path) -> "TorchModel":
        """Carry over all of `weights` that this model has a place for."""
        self._require_weights("load")
        source, own = load_checkpoint(weights).model, self.model
        if self._is_unnamed and not self.ckpt:
            own = OrientedModel(definition_for(source))
        definition = shaped_for(source, own)
        if not self.ckpt:  # a fresh model takes the source's classes, so that training can carry their rows on
            self.model = OrientedModel(definition, dict(source.names))
            profile, fresh = source.profile, self.model.profile
            scaling = profile.scaling if profile.scaling.channels == fresh.scaling.channels else fresh.scaling
            has_front = fresh.has_front and (profile.has_front or fresh.has_front)
            self.model.profile = replace(profile, scaling=scaling, has_front=has_front)
        elif definition != own.yaml:
            self.model = OrientedModel(definition, own.names)
            self.model.profile = own.profile
            transfer_weights(own, self.model)
        LOGGER.info(transfer_weights(source, self.model))
        self.ckpt, self.predictor = {"train_args": {}}, None
        return self

    def save(self, filename: str | Path = "saved_model.pt") -> None:
        self._require_weights("save")
        save_checkpoint(
            Path(filename), self.model, plain({k: self.overrides[k] for k in _INHERITED_KEYS if k in self.overrides})
        )

    def info(self, detailed: bool = False, verbose: bool = True, imgsz: int | list[int] = 640) -> Any:
        """Print each row with its stride, and return the engine's (layers, parameters, gradients, GFLOPs)."""
        self._require_weights("info")
        if verbose:
            LOGGER.info(describe(self.model, imgsz))
        return self.model.info(detailed=detailed, verbose=verbose, imgsz=imgsz)

    def tune(self, *args: Any, **kwargs: Any) -> None:
        raise InputError("tune is not supported: the engine's tuner starts the stock yolo command")

    def benchmark(self, data: str, **kwargs: Any) -> list[dict[str, Any]]:
        """Accuracy and latency in each format, as `jcpb benchmark` prints them."""
        return benchmark(self.overrides["model"], data, **kwargs)

    def _new(self, cfg: str, task: str | None = None, verbose: bool = False) -> None:
        self.model = OrientedModel(load_definition(cfg))
        self.cfg = self.model_name = self.overrides["model"] = cfg
        if verbose:
            self.info()

    def _load(self, weights: str, task: str | None = None) -> None:
        if Path(weights).suffix.lower() == ".pt":
            self._adopt(load_checkpoint(weights))
        elif Path(weights).exists():
            self.model = self.model_name = self.overrides["model"] = weights
        else:
            raise InputError(f"model={weights}: no such file; expected a .yaml, a .pt or an export such as .onnx")

    def _adopt(self, checkpoint: Checkpoint) -> None:
        require_oriented(checkpoint)
        self.model, self.predictor = checkpoint.model, None
        self.ckpt, self.ckpt_path = {"train_args": checkpoint.arguments}, str(checkpoint.path)
        self.overrides = {key: checkpoint.arguments[key] for key in _INHERITED_KEYS if key in checkpoint.arguments}
        self.overrides["model"] = self.model_name = self.ckpt_path
        self.overrides["task"] = "obb"

    @property
    def _is_export(self) -> bool:
        return isinstance(self.model, str)

    def _require_weights(self, action: str) -> None:
        if self._is_export:
            raise self._needs_weights(action)

    def _settings(self, kind: type[S], given: Mapping[str, object]) -> S:
        return super()._settings(kind, with_current_names(given))

    def _new_predictor(self, settings: SourceSettings) -> Predictor[Results]:
        return Predictor(load_network(self.model, settings), settings, self.callbacks, Results.of)
