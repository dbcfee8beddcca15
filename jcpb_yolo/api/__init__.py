"""`YOLO`: one object to train, validate, predict, track and export."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jcpb_yolo.backends import runs_without_torch
from jcpb_yolo.backends.base import Network
from jcpb_yolo.errors import InputError
from jcpb_yolo.predict.predictor import Callbacks, Predictor
from jcpb_yolo.predict.run import PredictRun, RunMemory, collected
from jcpb_yolo.settings import PredictSettings, Settings, SourceSettings, TrackSettings, ValSettings, resolve

if TYPE_CHECKING:
    from jcpb_yolo.compat.metrics import Metrics

S = TypeVar("S", bound=Settings)


class YOLO:
    """A model from a YAML, one of our checkpoints, stock Ultralytics OBB weights, or an export.

    `plugins` names .py files or modules that register the model's own blocks. ONNX, TensorRT and ncnn exports
    predict and track without torch; everything else is an Ultralytics `Model`. With no model, `train` starts from the
    published weights.
    """

    model: Any
    overrides: dict[str, Any]
    callbacks: Callbacks
    predictor: Predictor[Any] | None

    def __new__(cls, model: Any = "", *args: Any, **kwargs: Any) -> "YOLO":
        if cls._open is not YOLO._open:  # already one of the two kinds
            return super().__new__(cls)
        kind: type[YOLO]
        if runs_without_torch(model):
            from jcpb_yolo.api.exported_model import ExportedModel as kind
        else:
            from jcpb_yolo.api.torch_model import TorchModel as kind
        return super().__new__(kind if cls is YOLO else type(cls.__name__, (cls, kind), {}))

    def __init__(
        self, model: str | Path | None = None, task: str | None = None, verbose: bool = False, plugins: Any = None
    ) -> None:
        if task not in {None, "obb"}:
            raise InputError(f"task={task}: this package detects oriented boxes only (task=obb)")
        self._open("" if model is None else str(model), verbose, plugins)

    def __call__(self, source: Any = None, stream: bool = False, **kwargs: Any) -> Any:
        return self.predict(source, stream, **kwargs)

    def predict(self, source: Any = None, stream: bool = False, **kwargs: Any) -> Any:
        """A list with one result per image or frame. With `stream`, they come one at a time, in constant memory."""
        results = self._results(PredictSettings, source, False, kwargs)
        return results if stream else collected(results)

    def track(self, source: Any = None, stream: bool = False, persist: bool = False, **kwargs: Any) -> Any:
        """As `predict`, with ids in `obb.id`. With `persist`, tracks go on from the call before."""
        results = self._results(TrackSettings, source, persist, kwargs)
        return results if stream else collected(results)

    def predict_run(self, source: Any, **kwargs: Any) -> PredictRun:
        """What lies under `predict`, for tools: no result objects, and no callbacks."""
        settings = self._settings(PredictSettings, kwargs)
        return PredictRun(settings, self._predictor(settings).model, source, RunMemory(), False)

    def network(self, kind: type[SourceSettings] = PredictSettings, **kwargs: Any) -> Network:
        """The network that such a call would run on."""
        return self._predictor(self._settings(kind, kwargs)).model

    def val(self, validator: Any = None, **kwargs: Any) -> "Metrics":
        """Score the model on a split of `data=`, by exact polygon IoU."""
        from jcpb_yolo.validation import validate

        self.metrics = validate(self.model, self._settings(ValSettings, kwargs), validator, self.callbacks)
        return self.metrics

    def train(self, trainer: Any = None, **kwargs: Any) -> "Metrics":
        raise self._needs_weights("train")

    def export(self, **kwargs: Any) -> str:
        raise self._needs_weights("export")

    def _needs_weights(self, action: str) -> InputError:
        return InputError(f"{action} needs a .pt or .yaml model; {self.model} can only predict, track and val")

    def _open(self, model: str, verbose: bool, plugins: Any) -> None:
        raise NotImplementedError

    def _new_predictor(self, settings: SourceSettings) -> Predictor[Any]:
        raise NotImplementedError

    def _settings(self, kind: type[S], given: Mapping[str, object]) -> S:
        return resolve(kind, self.overrides, given)

    def _predictor(self, settings: SourceSettings) -> Predictor[Any]:
        predictor = self.predictor  # another thread may replace it
        if not (predictor and predictor.suits(settings)):
            self.predictor = predictor = self._new_predictor(settings)
        return predictor

    def _results(
        self, kind: type[SourceSettings], source: Any, persist: bool, given: Mapping[str, object]
    ) -> Iterator[Any]:
        settings = self._settings(kind, given)
        return self._predictor(settings)(settings, source, persist)
