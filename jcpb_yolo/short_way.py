"""The command's short way to predict from a checkpoint on a CPU: straight to its conversion, without torch."""

import ctypes
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from jcpb_yolo.backends.converted import ConvertedNetwork, Entry, suits_onnxruntime
from jcpb_yolo.files import Document
from jcpb_yolo.model import YOLO
from jcpb_yolo.predict.predictor import Predictor
from jcpb_yolo.results.arrays import as_values
from jcpb_yolo.results.result import Result
from jcpb_yolo.settings import SourceSettings, plain, resolve
from jcpb_yolo.settings.renamed import with_current_names

_DRIVERS = ("nvcuda.dll", "amdhip64.dll") if sys.platform == "win32" else ("libcuda.so.1",)


class _AlreadyConverted(YOLO):
    """It never opens the checkpoint."""

    def __init__(self, name: str, content: bytes, description: Document) -> None:
        super().__init__(name)
        self._converted = ConvertedNetwork(content, description)
        self.overrides.update(description["overrides"], model=name)

    def _open_weights(self, plugins: object) -> None:
        return None

    def _new_predictor(self, settings: SourceSettings) -> Predictor[Result]:
        return Predictor(self._converted, settings, self.callbacks, partial(Result, held_as=as_values))


def open_for_predicting(name: str, kind: type[SourceSettings], given: Document) -> YOLO:
    """The model file `name`, for one run with the keys `given`."""
    file = Path(name)
    if not (file.suffix.lower() == ".pt" and file.is_file() and _runs_converted(kind, given)):
        return YOLO(name, plugins=given.get("plugins"))
    content = file.read_bytes()
    entry = Entry(content)
    if kept := entry.read():
        return _AlreadyConverted(name, *kept)
    model = YOLO(name)
    network = model.network(kind, **given)
    if isinstance(network, ConvertedNetwork) and file.read_bytes() == content:  # training may have replaced it
        entry.write(network.content, network.description | {"overrides": plain(model.overrides)})
    return model


def _runs_converted(kind: type[SourceSettings], given: dict[str, object]) -> bool:
    settings = resolve(kind, {}, with_current_names(given))
    is_on_cpu = str(settings.device).lower() == "cpu" if settings.device is not None else not _may_have_gpu()
    return is_on_cpu and suits_onnxruntime(settings) and not settings.plugins


def _may_have_gpu() -> bool:
    """Without a driver there is none. With one, torch has to be asked."""
    for driver in _DRIVERS:
        with suppress(OSError):
            ctypes.CDLL(driver)
            return True
    return any(map(Path.exists, (Path("/dev/kfd"), Path("/dev/dxg"))))  # AMD's, and any under WSL
