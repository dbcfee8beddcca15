"""A torch model, with what it remembers of where it came from."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ultralytics.nn.modules import OBB
from ultralytics.nn.tasks import BaseModel

from jcpb_yolo.checkpoint import Checkpoint, load_checkpoint, require_oriented, save_checkpoint
from jcpb_yolo.compat.metrics import Metrics
from jcpb_yolo.config import MODEL_SETTINGS
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.labels.description import describe_data
from jcpb_yolo.nn.definition import load_definition
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.nn.registry import load_plugin
from jcpb_yolo.nn.summary import describe
from jcpb_yolo.nn.transfer import shaped_for, transfer_weights
from jcpb_yolo.predict.predictor import Callbacks
from jcpb_yolo.processes import device_list
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import TrainSettings, model_in_cfg, plain, resolve
from jcpb_yolo.settings.resolving import checked
from jcpb_yolo.training.launch import launch, needs_launch
from jcpb_yolo.training.loop import Trainer
from jcpb_yolo.training.resuming import resumed_settings
from jcpb_yolo.training.setup import prepare
from jcpb_yolo.training.starting import DEFAULT_MODEL, definition_for, published_weights
from jcpb_yolo.validation import validate

_OF_THE_DATASET = ("labels", "aoi", "class_field")  # they hold only for the data that they were given with
_INHERITED_KEYS = ("imgsz", "data", "single_cls", *_OF_THE_DATASET)  # from the run that trained a checkpoint
_PASSED_TO_TRAINING = ("model", "imgsz", "device")


class Weights:
    module: BaseModel  # an OrientedModel, or Ultralytics' own model for stock weights

    def __init__(self, name: str, plugins: object) -> None:
        """`name` is a YAML or a checkpoint. Without one, the model is the default until weights say otherwise."""
        self._plugins = checked("plugins", plugins)
        for plugin in self._plugins:
            load_plugin(plugin)
        self.overrides: Document = {}
        self.checkpoint_path: str | None = None
        self.trainer: Trainer | None = None
        self._has_learned = False
        self._open(name or DEFAULT_MODEL)
        self.is_unnamed = not name

    def train(self, trainer: type[Trainer] | None, given: Document, callbacks: Callbacks) -> Metrics:
        """Afterwards this holds the best weights."""
        resumed, start = None, None
        if resume := given.pop("resume", False):
            if not (file := self.checkpoint_path if resume is True else resume):
                raise InputError("resume needs the run's checkpoint: model=runs/obb/train/weights/last.pt")
            resumed = load_checkpoint(file)
            settings = resumed_settings(resumed, given)
        else:
            settings, start = self._new_run(given)
        if needs_launch(settings):
            if trainer or any(callbacks.values()):
                raise InputError("a trainer or callbacks of your own can't reach other processes; use torchrun")
            return self._train_on_several_devices(settings, start is self.module, resumed)
        settings, model, data = prepare(settings, self.module.yaml, start, resumed)
        self.trainer = (trainer or Trainer)(settings, model, data, resumed, callbacks)
        self.trainer.train()
        self._adopt_best(self.trainer.wdir)
        return self.trainer.validator.metrics

    def carry_over(self, file: Path) -> None:
        source = load_checkpoint(file).model
        own = OrientedModel(definition_for(source)) if self.is_unnamed else self.module
        definition = shaped_for(source, own)
        if not self._has_learned:  # a fresh model takes the source's classes, so that training can carry their rows on
            self.module = OrientedModel(definition, dict(source.names))
            profile, fresh = source.profile, self.module.profile
            scaling = profile.scaling if profile.scaling.channels == fresh.scaling.channels else fresh.scaling
            has_front = fresh.has_front and (profile.has_front or fresh.has_front)
            self.module.profile = replace(profile, scaling=scaling, has_front=has_front)
        elif definition != own.yaml:
            self.module = OrientedModel(definition, own.names)
            self.module.profile = own.profile
            transfer_weights(own, self.module)
        LOGGER.info(transfer_weights(source, self.module))
        self._has_learned = True
        self.is_unnamed = False

    def overrides_for(self, data: object) -> Document:
        """For val on `data`, if that is given."""
        if data is None or describe_data(str(data)).source == Path(self.overrides.get("data") or ""):
            return self.overrides
        return {key: value for key, value in self.overrides.items() if key not in _OF_THE_DATASET}

    def reset(self) -> None:
        self.module = OrientedModel(self.module.yaml, self.module.names)
        self._has_learned = False

    def save(self, file: Path) -> None:
        kept = {key: self.overrides[key] for key in _INHERITED_KEYS if key in self.overrides}
        save_checkpoint(file, self.module, plain(kept))

    def info(self, detailed: bool, verbose: bool, imgsz: int | list[int]) -> tuple[int, int, int, float] | None:
        if verbose:
            LOGGER.info(describe(self.module, imgsz))
        return self.module.info(detailed=detailed, verbose=verbose, imgsz=imgsz)

    def _open(self, name: str) -> None:
        self.is_unnamed = False
        if Path(name).suffix.lower() == ".pt":
            self._adopt(load_checkpoint(name))
        else:
            self.module = OrientedModel(load_definition(name))
            self.overrides["model"] = name

    def _adopt(self, checkpoint: Checkpoint) -> None:
        require_oriented(checkpoint)
        self.module = checkpoint.model
        self.checkpoint_path = str(checkpoint.path)
        self._has_learned = True
        self.is_unnamed = False
        inherited = {
            key: checkpoint.arguments[key] for key in _INHERITED_KEYS if checkpoint.arguments.get(key) is not None
        }
        device = {"device": self.overrides["device"]} if "device" in self.overrides else {}
        self.overrides = inherited | device | {"model": self.checkpoint_path}

    def _adopt_best(self, folder: Path) -> None:
        best = folder / "best.pt"
        self._adopt(load_checkpoint(best if best.exists() else folder / "last.pt"))

    def _new_run(self, given: dict[str, object]) -> tuple[TrainSettings, OrientedModel | None]:
        """Its settings, and the model whose weights it starts from, if any."""
        if self.is_unnamed and (named := model_in_cfg(given)):
            self._open(named)
        pretrained = resolve(TrainSettings, {}, given).pretrained
        start = self.module if self._has_learned and pretrained else None
        if isinstance(pretrained, str):
            start = load_checkpoint(pretrained).model
        elif self.is_unnamed and pretrained:
            published = published_weights()
            start = published.model
            given = given | {"pretrained": str(published.path)}
        inherited = {key: self.overrides[key] for key in _PASSED_TO_TRAINING if key in self.overrides}
        if self.is_unnamed and start is not None:
            self.module = OrientedModel(definition_for(start))
            inherited["model"] = ""
        elif start is not None and start is self.module and isinstance(start.model[-1], OBB):
            advice = f"For ours, give pretrained={self.checkpoint_path} in place of model=."
            LOGGER.info(f"This trains the stock head. {advice}")
        inherited |= {key: self.module.yaml[key] for key in MODEL_SETTINGS if key in self.module.yaml}
        return resolve(TrainSettings, inherited, given), start

    def _train_on_several_devices(
        self, settings: TrainSettings, has_weights: bool, resumed: Checkpoint | None
    ) -> Metrics:
        self._adopt_best(launch(settings, self.module, has_weights, resumed, self._plugins) / "weights")
        scoring = replace(settings.for_validation(), imgsz=self.overrides["imgsz"], data=self.overrides["data"])
        with TemporaryDirectory() as scratch:  # the run has written its reports; only the figures are missing here
            scoring = replace(scoring, device=device_list(settings.device)[0], plots=False, save_dir=scratch)
            return validate(self.module, scoring, None, {})
