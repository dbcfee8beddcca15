"""`YOLO`: one object to train, validate, predict, track and export. It imports torch only for a model that needs it."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from typing_extensions import Self, Unpack

from jcpb_yolo.backends import open_export, runs_without_torch
from jcpb_yolo.backends.base import Network
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.predict.predictor import Callbacks, Predictor
from jcpb_yolo.predict.run import PredictRun, RunMemory, collected
from jcpb_yolo.results.arrays import as_tensor, as_values
from jcpb_yolo.results.result import Result
from jcpb_yolo.settings import (
    ExportSettings,
    PredictSettings,
    Settings,
    SourceSettings,
    TrackSettings,
    ValSettings,
    resolve,
)
from jcpb_yolo.settings.keywords import ExportKeys, PredictKeys, TrackKeys, TrainKeys, ValKeys
from jcpb_yolo.settings.renamed import with_current_names
from jcpb_yolo.sources.finding import SourceLike

if TYPE_CHECKING:
    import torch

    from jcpb_yolo.compat.metrics import Metrics
    from jcpb_yolo.export.exporter import Exporter
    from jcpb_yolo.training.loop import Trainer
    from jcpb_yolo.validation import Validator
    from jcpb_yolo.weights import Weights

S = TypeVar("S", bound=Settings)
PathLike = str | os.PathLike[str]
_WEIGHTS_SUFFIXES = {".pt", ".yaml", ".yml"}
_ENGINE_KEYS = {"batch", "device", "workspace", "exist_ok"}  # the rest is fixed in the ONNX file


class YOLO:
    """An oriented-box detector: from a model YAML, one of our checkpoints, stock OBB weights, or an export.

    With no model, `train` starts from the published DOTA weights. `plugins` names .py files or modules that register
    the model's own blocks.
    """

    task = "obb"

    def __init__(
        self,
        model: PathLike | None = None,
        task: str | None = None,
        verbose: bool = False,
        plugins: PathLike | Sequence[PathLike] | None = None,
    ) -> None:
        if task not in {None, "obb"}:
            raise InputError(f"task={task}: this package detects oriented boxes only (task=obb)")
        self.callbacks: Callbacks = defaultdict(list)
        self.predictor: Predictor[Result] | None = None
        self.trainer: Trainer | None = None
        self.exporter: Exporter | None = None
        self.metrics: Metrics | None = None
        self._file = "" if model is None else str(model).strip()
        self._export_overrides: Document = {"model": self._file}
        self._weights = self._open_weights(plugins)
        if verbose and self._weights and not self.ckpt_path:
            self.info()

    @overload
    def predict(
        self, source: SourceLike | None = None, stream: Literal[False] = False, **keys: Unpack[PredictKeys]
    ) -> list[Result]: ...
    @overload
    def predict(
        self, source: SourceLike | None = None, stream: bool = ..., **keys: Unpack[PredictKeys]
    ) -> Iterator[Result]: ...
    def predict(
        self, source: SourceLike | None = None, stream: bool = False, **keys: Unpack[PredictKeys]
    ) -> list[Result] | Iterator[Result]:
        """A list with one result per image or frame. With `stream`, they come one at a time, in constant memory."""
        results = self._results(PredictSettings, source, False, keys)
        return results if stream else collected(results)

    @overload
    def __call__(
        self, source: SourceLike | None = None, stream: Literal[False] = False, **keys: Unpack[PredictKeys]
    ) -> list[Result]: ...
    @overload
    def __call__(
        self, source: SourceLike | None = None, stream: bool = ..., **keys: Unpack[PredictKeys]
    ) -> Iterator[Result]: ...
    def __call__(
        self, source: SourceLike | None = None, stream: bool = False, **keys: Unpack[PredictKeys]
    ) -> list[Result] | Iterator[Result]:
        """The same as `predict`."""
        return self.predict(source, stream, **keys)

    @overload
    def track(
        self,
        source: SourceLike | None = None,
        stream: Literal[False] = False,
        persist: bool = False,
        **keys: Unpack[TrackKeys],
    ) -> list[Result]: ...
    @overload
    def track(
        self, source: SourceLike | None = None, stream: bool = ..., persist: bool = False, **keys: Unpack[TrackKeys]
    ) -> Iterator[Result]: ...
    def track(
        self, source: SourceLike | None = None, stream: bool = False, persist: bool = False, **keys: Unpack[TrackKeys]
    ) -> list[Result] | Iterator[Result]:
        """As `predict`, with ids in `obb.id`. With `persist`, tracks go on from the call before."""
        results = self._results(TrackSettings, source, persist, keys)
        return results if stream else collected(results)

    def embed(
        self,
        source: SourceLike | None = None,
        stream: bool = False,
        embed: Sequence[int] | None = None,
        **keys: Unpack[PredictKeys],
    ) -> "list[torch.Tensor] | Iterator[torch.Tensor]":
        """A vector for each whole image or frame: the mean of the model's rows `embed`, by default its deepest."""
        module = self._weights_for("embed").module
        from jcpb_yolo.embedding import embeddings

        vectors = embeddings(module, source, embed, self._settings(PredictSettings, keys))
        return vectors if stream else list(vectors)

    def val(self, validator: "type[Validator] | None" = None, **keys: Unpack[ValKeys]) -> "Metrics":
        """Score the model on a split of `data=`, by exact polygon IoU."""
        from jcpb_yolo.validation import validate

        inherited = self._weights.overrides_for(keys.get("data")) if self._weights else self.overrides
        settings = resolve(ValSettings, inherited, with_current_names(keys))
        self.metrics = validate(self.model, settings, validator, self.callbacks)
        return self.metrics

    def train(self, trainer: "type[Trainer] | None" = None, **keys: Unpack[TrainKeys]) -> "Metrics":
        """Train, then hold the best weights. Returns their metrics."""
        weights = self._weights_for("train")
        self.predictor = None
        try:
            self.metrics = weights.train(trainer, with_current_names(keys), self.callbacks)
        finally:
            self.trainer = weights.trainer
        return self.metrics

    def tune(
        self,
        use_ray: Literal[False] = False,
        iterations: int = 10,
        space: Mapping[str, Sequence[float]] | None = None,
        **keys: Unpack[TrainKeys],
    ) -> dict[str, float]:
        """Search training keys in `iterations` runs, scored on a fifth of the train images. Returns the best values.

        `space` has each key's least and most. This model stays as it is.
        """
        if use_ray:
            raise InputError("use_ray=True is not supported; tune searches with Optuna")
        weights = self._weights_for("tune")
        from jcpb_yolo.tuning import tune

        return tune(weights, iterations, space, with_current_names(keys), self.callbacks)

    def export(self, **keys: Unpack[ExportKeys]) -> str:
        """Write the model in another format, beside its own file. Returns the path.

        From an ONNX file only `format="engine"` can be made: that is the step to run on a Jetson.
        """
        if Path(self._file).suffix.lower() == ".onnx":
            return self._build_engine(dict(keys))
        module = self._weights_for("export").module
        from jcpb_yolo.export.exporter import Exporter

        settings = resolve(ExportSettings, self.overrides | {"data": None}, with_current_names(keys))
        self.exporter = Exporter(settings, self.callbacks)
        return self.exporter(module)

    def benchmark(self, data: PathLike, **keys: object) -> list[dict[str, object]]:
        """Accuracy and latency in each format, as `jcpb benchmark` prints them."""
        from importlib import import_module  # the command stands above this class

        return import_module("jcpb_yolo.commands.benchmark").benchmark(self.overrides["model"], str(data), **keys)

    def load(self, weights: PathLike) -> Self:
        """Carry over all of `weights` that this model has a place for."""
        self._weights_for("load").carry_over(Path(weights))
        self.predictor = None
        return self

    def save(self, filename: PathLike = "saved_model.pt") -> None:
        """Write a checkpoint."""
        self._weights_for("save").save(Path(filename))

    def info(
        self, detailed: bool = False, verbose: bool = True, imgsz: int | list[int] = 640
    ) -> tuple[int, int, int, float] | None:
        """Print each row with its stride. Returns Ultralytics' counts: layers, parameters, gradients and GFLOPs."""
        return self._weights_for("info").info(detailed, verbose, imgsz)

    def fuse(self, verbose: bool = True) -> Self:
        """Fold BatchNorm into the convolutions. Predicting does that by itself, on a copy."""
        self._weights_for("fuse").module.fuse(verbose=verbose)
        return self

    def reset_weights(self) -> Self:
        """Forget all that was learned, and keep the model's layers."""
        self._weights_for("reset_weights").reset()
        self.predictor = None
        return self

    def to(self, device: "str | int | torch.device") -> Self:
        """Run later calls on `device`, unless they name another."""
        if self._weights:
            self._weights.module.to(device)
        self.overrides["device"] = str(device)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: int = 0) -> Self:
        return self.to(f"cuda:{device}")

    def eval(self) -> Self:
        self._weights_for("eval").module.eval()
        return self

    def parameters(self) -> "Iterator[torch.nn.Parameter]":
        return self._weights_for("parameters").module.parameters()

    def add_callback(self, event: str, func: Callable[[Any], object]) -> None:
        """Call `func` at one of Ultralytics' events, with the trainer, validator, predictor or exporter."""
        self.callbacks[event].append(func)

    def clear_callback(self, event: str) -> None:
        self.callbacks[event] = []

    def reset_callbacks(self) -> None:
        self.callbacks.clear()

    @property
    def model(self) -> Any:
        """The torch module; or, for an export, its path."""
        return self._weights.module if self._weights else self._file

    @model.setter
    def model(self, module: object) -> None:
        self._weights_for("setting model").module = module
        self.predictor = None

    @property
    def names(self) -> dict[int, str]:
        """Class names, by their numbers."""
        if self._weights:
            return self._weights.module.names
        return self.predictor.model.names if self.predictor else self.network().names

    @property
    def device(self) -> "torch.device | None":
        """Where the torch module lies."""
        return next(self.parameters()).device if self._weights else None

    @property
    def overrides(self) -> Document:
        """Keys that every call inherits, such as the `imgsz` of the run that trained the model."""
        return self._weights.overrides if self._weights else self._export_overrides

    @property
    def ckpt_path(self) -> str | None:
        """The checkpoint that the model came from."""
        return self._weights.checkpoint_path if self._weights else None

    def network(self, kind: type[SourceSettings] = PredictSettings, **keys: object) -> Network:
        """The network that a call with these keys would run on."""
        return self._predictor(self._settings(kind, keys)).model

    def predict_run(self, source: SourceLike, **keys: object) -> PredictRun[SourceSettings]:
        """What lies under `predict`, for commands: no result objects, and no callbacks."""
        settings = self._settings(PredictSettings, keys)
        return start_run(settings, self._predictor(settings).model, source, RunMemory(), False)

    def _open_weights(self, plugins: object) -> "Weights | None":
        """None for an export."""
        if not self._file or Path(self._file).suffix.lower() in _WEIGHTS_SUFFIXES:
            from jcpb_yolo.weights import Weights

            return Weights(self._file, plugins)
        if not Path(self._file).exists():
            raise InputError(f"model={self._file}: no such file; expected a .yaml, a .pt or an export such as .onnx")
        return None

    def _weights_for(self, action: str) -> "Weights":
        if not self._weights:
            raise InputError(f"{action} needs a .pt or .yaml model; {self._file} can only predict, track and val")
        return self._weights

    def _build_engine(self, keys: Document) -> str:
        if str(keys.pop("format", "")).lower() not in {"engine", "tensorrt"}:
            raise InputError(f"{self._file}: only format=engine can be made from an ONNX file; others need the .pt")
        if fixed := keys.keys() - _ENGINE_KEYS:
            raise InputError(f"{min(fixed)}= is part of {self._file}; set it when you export that from the .pt")
        from jcpb_yolo.export.tensorrt import export_engine

        return str(export_engine(Path(self._file), **keys))

    def _settings(self, kind: type[S], given: Mapping[str, object]) -> S:
        inherited = {key: value for key, value in self.overrides.items() if key != "aoi"}  # that is of the labels
        return resolve(kind, inherited, with_current_names(given))

    def _predictor(self, settings: SourceSettings) -> Predictor[Result]:
        predictor = self.predictor  # another thread may replace it
        if not (predictor and predictor.suits(settings)):
            self.predictor = predictor = self._new_predictor(settings)
        return predictor

    def _new_predictor(self, settings: SourceSettings) -> Predictor[Result]:
        if runs_without_torch(self.model):
            network = open_export(self._file, settings.device)
            return Predictor(network, settings, self.callbacks, partial(Result, held_as=as_values))
        from jcpb_yolo.backends.loading import load_network

        return Predictor(
            load_network(self.model, settings), settings, self.callbacks, partial(Result, held_as=as_tensor)
        )

    def _results(
        self, kind: type[SourceSettings], source: SourceLike | None, persist: bool, given: Mapping[str, object]
    ) -> Iterator[Result]:
        settings = self._settings(kind, given)
        predictor = self._predictor(settings)
        return predictor(start_run(settings, predictor.model, source, predictor.memory, persist))


def start_run(
    settings: SourceSettings, network: Network, source: SourceLike | None, memory: RunMemory, persist: bool
) -> PredictRun[SourceSettings]:
    """Of the kind that `settings` asks for. Surveys and tracking need packages that plain predicting doesn't."""
    if isinstance(settings, TrackSettings):
        from jcpb_yolo.tracking.run import TrackingRun

        return TrackingRun(settings, network, source, memory, persist)
    if isinstance(settings, PredictSettings) and settings.is_survey:
        from jcpb_yolo.survey.run import SurveyRun

        return SurveyRun(settings, network, source, memory, persist)
    return PredictRun(settings, network, source, memory, persist)
