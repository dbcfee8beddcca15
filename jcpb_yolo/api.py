"""`YOLO`: one object to train, validate, predict, track and export."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jcpb_yolo import engine  # noqa: F401 - first, so that the engine is isolated before it is used

# isort: split
from ultralytics.engine.model import Model

from jcpb_yolo.arguments import Arguments, plain
from jcpb_yolo.config import InputProfile, Settings
from jcpb_yolo.data.subsets import scored_samples
from jcpb_yolo.engine.checkpoint import Checkpoint, load_checkpoint, require_oriented, save_checkpoint
from jcpb_yolo.engine.exporter import Exporter
from jcpb_yolo.engine.metrics import Metrics
from jcpb_yolo.engine.network import SETUP_KEYS, Network
from jcpb_yolo.engine.options import resolve
from jcpb_yolo.engine.predictor import Predictor
from jcpb_yolo.engine.results import Results
from jcpb_yolo.engine.resuming import resumed_arguments
from jcpb_yolo.engine.trainer import Trainer
from jcpb_yolo.engine.validator import Validator
from jcpb_yolo.errors import InputError
from jcpb_yolo.inference.run import MODE_DEFAULTS, collected
from jcpb_yolo.nn.definition import load_definition
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.nn.registry import load_plugin
from jcpb_yolo.nn.summary import describe
from jcpb_yolo.nn.transfer import transfer_weights
from jcpb_yolo.runtime import LOGGER

_INHERITED_KEYS = ("imgsz", "data", "single_cls")  # from the run that trained a checkpoint


class YOLO(Model):
    """A model from a YAML, one of our checkpoints, stock Ultralytics OBB weights, or an export.

    `plugins` names .py files or modules that register the model's own blocks.
    """

    model: Any
    overrides: dict[str, Any]
    predictor: Predictor | None

    def __init__(
        self, model: str | Path = "jcpb-n.yaml", task: str | None = None, verbose: bool = False, plugins: Any = None
    ) -> None:
        if task not in {None, "obb"}:
            raise InputError(f"task={task}: this package detects oriented boxes only (task=obb)")
        for plugin in Settings(plugins=plain(plugins)).plugins:
            load_plugin(plugin)
        super().__init__(model, "obb", verbose)

    @property
    def task_map(self) -> dict[str, dict[str, type]]:
        return {"obb": {"model": OrientedModel, "trainer": Trainer, "validator": Validator, "predictor": Predictor}}

    @property
    def names(self) -> dict[int, str]:
        return self._predictor(self._arguments("predict", {})).model.names if self._is_export else self.model.names

    def train(self, trainer: type[Trainer] | None = None, **kwargs: Any) -> Metrics:
        """Train, then hold the best weights. Returns their metrics."""
        self._require_weights("train")
        resumed, weights = None, self.model if self.ckpt else None
        if resume := kwargs.pop("resume", False):
            if resume is True and not self.ckpt_path:
                raise InputError("resume needs the run's checkpoint: model=runs/obb/train/weights/last.pt")
            resumed = load_checkpoint(self.ckpt_path if resume is True else resume)
            arguments = resumed_arguments(resumed, kwargs)
        else:
            inherited = {key: value for key, value in self.overrides.items() if key in {"model", "imgsz", "device"}}
            arguments = self._arguments("train", kwargs, inherited)
            pretrained = arguments.engine["pretrained"]
            weights = load_checkpoint(pretrained).model if isinstance(pretrained, str) else pretrained and weights
        self.trainer = (trainer or Trainer)(arguments, self.model.yaml, weights or None, resumed, self.callbacks)
        self.trainer.train()
        self._adopt(load_checkpoint(self.trainer.best if self.trainer.best.exists() else self.trainer.last))
        self.metrics = self.trainer.validator.metrics
        return self.metrics

    def val(self, validator: type[Validator] | None = None, **kwargs: Any) -> Metrics:
        """Score the model on a split of `data=`, by exact polygon IoU."""
        arguments = self._arguments("val", kwargs, self.overrides | {"rect": True})
        if arguments.settings.predictions:
            raise InputError("predictions= takes no model: call jcpb_yolo.tools.scoring.score_predictions")
        network = Network.load(self.model, arguments.namespace())
        samples, _ = scored_samples(arguments.engine, list(network.names.values()), network.profile)
        runner = (validator or Validator)(arguments, samples, arguments.claim_save_dir(), self.callbacks)
        runner(network=network)
        self.metrics = runner.metrics
        return self.metrics

    def predict(self, source: Any = None, stream: bool = False, **kwargs: Any) -> list[Results] | Iterator[Results]:
        """One result per image or frame. With `stream`, they come one at a time, in constant memory."""
        return self._run("predict", source, stream, False, kwargs)

    def track(
        self, source: Any = None, stream: bool = False, persist: bool = False, **kwargs: Any
    ) -> list[Results] | Iterator[Results]:
        """As `predict`, with ids in `obb.id`. With `persist`, tracks go on from the call before."""
        return self._run("track", source, stream, persist, kwargs)

    def export(self, **kwargs: Any) -> str:
        """Write the model in another format, beside its weights. Returns the path."""
        self._require_weights("export")
        inherited = self.overrides | {"batch": 1, "device": None, "data": None}
        return Exporter(self._arguments("export", kwargs, inherited), self.callbacks)(self.model)

    def load(self, weights: str | Path) -> "YOLO":
        """Copy every matching tensor of `weights` into this model."""
        self._require_weights("load")
        source = load_checkpoint(weights).model
        if not self.ckpt:  # a fresh model takes the source's classes, so that training can carry their rows on
            self.model = OrientedModel(self.model.yaml, dict(source.names))
            self.model.profile = getattr(source, "profile", InputProfile())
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

    def benchmark(self, *args: Any, **kwargs: Any) -> None:
        raise InputError("benchmark is not supported: the engine's scores by ProbIoU")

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

    @property
    def _is_export(self) -> bool:
        return isinstance(self.model, str)

    def _require_weights(self, action: str) -> None:
        if self._is_export:
            raise InputError(f"{action} needs a .pt or .yaml model; {self.model} can only predict, track and val")

    def _arguments(self, mode: str, given: dict[str, Any], inherited: dict[str, Any] | None = None) -> Arguments:
        inherited = self.overrides | MODE_DEFAULTS.get(mode, {}) if inherited is None else inherited
        return resolve(mode, inherited, given)

    def _predictor(self, arguments: Arguments) -> Predictor:
        if not self.predictor or any(getattr(self.predictor.args, k) != arguments.engine[k] for k in SETUP_KEYS):
            self.predictor = Predictor(arguments, self.model, self.callbacks)
        return self.predictor

    def _run(self, mode: str, source: Any, stream: bool, persist: bool, given: dict[str, Any]) -> Any:
        arguments = self._arguments(mode, given)
        results = self._predictor(arguments)(
            arguments, arguments.engine["source"] if source is None else source, persist
        )
        return results if stream else collected(results)
