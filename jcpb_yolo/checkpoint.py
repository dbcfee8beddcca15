"""Checkpoints: tensors and plain data only, so opening one runs no code. docs/models.md gives the format."""

import io
import pickle
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from ultralytics.nn.modules import OBB
from ultralytics.nn.tasks import BaseModel, guess_model_task, torch_safe_load
from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES, attempt_download_asset

from jcpb_yolo import __version__
from jcpb_yolo.config import InputProfile, PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document, write_file
from jcpb_yolo.nn.model import OrientedModel

FORMAT = 1
_FORMAT_KEY = "jcpb_format"
_MOST_UNPACKING = 4  # torch stores tensors unpacked


@dataclass
class Checkpoint:
    path: Path
    model: BaseModel  # an OrientedModel, or the engine's own model for stock weights
    arguments: Document  # of the run that trained it
    training: Document | None = None  # what resuming needs; only an unfinished run's last.pt has it


def save_checkpoint(
    path: Path, model: BaseModel, arguments: dict[str, object], training: dict[str, object] | None = None
) -> None:
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in model.state_dict().items()}
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise FloatingPointError(f"the model's weights are not finite, so {path} was left as it is")
    content = {
        _FORMAT_KEY: FORMAT,
        "version": __version__,
        "definition": model.yaml,
        "names": [str(name) for name in model.names.values()],
        "profile": asdict(getattr(model, "profile", InputProfile())),
        "fused": model.is_fused(),
        "weights": weights,
        "arguments": arguments,
        "training": training,
    }
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_file(path, buffer.getbuffer(), durable=True)


def load_checkpoint(name: str | Path) -> Checkpoint:
    """One of our checkpoints, or stock Ultralytics OBB weights. Only the official names are ever downloaded."""
    path = Path(name)
    if not path.exists() and str(name) in GITHUB_ASSETS_NAMES:
        try:
            path = Path(attempt_download_asset(str(name)))
        except OSError as error:
            raise InputError(f"{name} is not here and could not be downloaded: {error}") from error
    if not path.is_file():
        raise InputError(f"{name}: no such file")
    try:
        _check_archive(path)
        has_classes = bool(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        content = None if has_classes else torch.load(path, map_location="cpu", weights_only=True)
    except (
        RuntimeError,
        ValueError,
        EOFError,
        OSError,
        pickle.UnpicklingError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{path} is damaged, cut short or not a checkpoint") from error
    # Once the engine has opened one stock file, torch no longer lists its classes.
    is_stock = has_classes or (isinstance(content, dict) and "train_args" in content)
    checkpoint = _load_stock(path) if is_stock else _rebuild(path, content)
    checkpoint.model.pt_path = str(path)
    checkpoint.model.eval()
    return checkpoint


def _check_archive(path: Path) -> None:
    """torch checks neither the checksums nor how far a file unpacks."""
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MOST_UNPACKING * path.stat().st_size:
            raise ValueError("it unpacks to far more than its size")
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")


def _rebuild(path: Path, content: object) -> Checkpoint:
    version = content.get(_FORMAT_KEY) if isinstance(content, dict) else None
    if not (isinstance(content, dict) and isinstance(version, int)):
        raise InputError(f"{path} holds neither a jcpb_yolo checkpoint nor Ultralytics OBB weights")
    if version > FORMAT:
        raise InputError(
            f"{path} has checkpoint format {version}, from jcpb_yolo {content.get('version')}; "
            f"this is {__version__}, which reads format {FORMAT}. Upgrade jcpb_yolo"
        )
    try:
        with torch.random.fork_rng(devices=[]):  # opening a file must not move a seeded run's random state
            model = OrientedModel(content["definition"], dict(enumerate(content["names"])))
        if content["fused"]:
            model.fuse(verbose=False)
        model.load_state_dict(content["weights"])
        model.profile = InputProfile.from_stored(content["profile"])
        return Checkpoint(path, model, content["arguments"], content["training"])
    except InputError as error:
        raise InputError(f"{path} can't be rebuilt: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or a module of its model has changed: {error}") from error


def _load_stock(path: Path) -> Checkpoint:
    try:
        content, _ = torch_safe_load(str(path.resolve()), safe_only=True)
    except (TypeError, ModuleNotFoundError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} holds pickled code that is not Ultralytics' own, so it is not opened") from error
    model: BaseModel = content.get("ema") or content.get("model")
    if not (issubclass(type(model), torch.nn.Module) and hasattr(model, "yaml")):
        raise InputError(f"{path} holds no Ultralytics model")
    model.profile = InputProfile(scaling=PixelMapping.in_file_order(model.yaml.get("channels", 3)))
    model.task = guess_model_task(model)
    return Checkpoint(path, model.float(), dict(content.get("train_args") or {}))


def require_oriented(checkpoint: Checkpoint) -> None:
    model = checkpoint.model
    if not isinstance(model, OrientedModel) and not isinstance(model.model[-1], OBB):
        raise InputError(f"{checkpoint.path} is not an OBB model; to start training from it, pass it as pretrained=")
