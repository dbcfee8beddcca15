"""A few seconds of training and prediction on a device, against plain float32 on the CPU."""

import time
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn
from typing_extensions import Unpack
from ultralytics.utils.torch_utils import get_cpu_info

from jcpb_yolo.backends.base import to_float_input
from jcpb_yolo.backends.loading import load_network, load_on_torch
from jcpb_yolo.data.batches import to_device
from jcpb_yolo.data.synthetic import generate_scene, write_dataset
from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.geometry.triton_check import uses_triton
from jcpb_yolo.machine.finding import Finding
from jcpb_yolo.model import YOLO
from jcpb_yolo.nn.devices import choose_device, choose_layout
from jcpb_yolo.settings import PredictSettings, TrainSettings, resolve
from jcpb_yolo.settings.keywords import TrainKeys
from jcpb_yolo.training.loop import Trainer

_SIDE = 96
_RUN = TrainKeys(imgsz=_SIDE, epochs=2, batch=4, nbs=4, workers=1, pretrained=False, plots=False)
_LOSS_TOLERANCE = 0.2  # each device draws its own random numbers
_GRADIENT_TOLERANCE = 0.05
_OUTPUT_TOLERANCE = 0.1  # of the usual difference between two images' outputs; cuDNN computes float32 as TF32


class Reference:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._data = write_dataset(folder / "data", {"train": 24, "val": 8}, _SIDE)
        trainer = self.train(device="cpu", amp=False)
        self.loss = sum(trainer.tloss.values())
        self.model = trainer.ema.ema
        self.batch = next(iter(trainer.train_loader))
        self.gradient = self.gradient_on(_settings("cpu", channels_last=False))
        rng = np.random.default_rng(0)
        self.images = np.stack([generate_scene(_SIDE, rng)[0] for _ in range(4)])
        update_bn([torch.from_numpy(to_float_input(self.images))], self.model)  # or the images would barely count
        self.output = np.stack(load_on_torch(self.model, _settings("cpu", channels_last=False))(self.images))

    def train(self, **keys: Unpack[TrainKeys]) -> Trainer:
        model = YOLO("jcpb-n.yaml")
        model.train(**_RUN | TrainKeys(data=self._data, project=self._folder) | keys)
        assert model.trainer
        return model.trainer

    def gradient_on(self, settings: PredictSettings) -> Tensor:
        device = choose_device(settings)
        layout = choose_layout(settings, device)
        model = deepcopy(self.model).to(device, memory_format=layout).train().requires_grad_(True)
        model.args = SimpleNamespace(**TrainSettings().as_dict())
        model.model[-1].second_look.eval()  # no random jitter
        batch = to_device(self.batch, device)
        batch["img"] = batch["img"].to(torch.float32, memory_format=layout) / 255
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            gradients = torch.autograd.grad(model.loss(batch)[0].sum(), list(model.parameters()))
        return torch.cat([gradient.flatten() for gradient in gradients]).cpu()


def present_devices() -> list[str]:
    gpus = [str(index) for index in range(torch.cuda.device_count())]
    return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]


def describe(name: str) -> str:
    try:
        device = choose_device(_settings(name))
    except ValueError:
        raise InputError(f"device={name}: this machine has {', '.join(present_devices())}") from None
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory / 2**30
        return f"device={name} ({torch.cuda.get_device_name(device)}, {memory:.0f} GB, CUDA {torch.version.cuda})"
    detail = f", {torch.backends.cpu.get_cpu_capability()}" if device.type == "cpu" else ""
    return f"device={name} ({get_cpu_info()}{detail})"


def check_device(name: str, reference: Reference) -> Iterator[Finding]:
    settings = _settings(name)
    error = float((reference.gradient_on(settings) - reference.gradient).norm() / reference.gradient.norm())
    yield Finding("Gradients", f"differ from the reference by {error:.2%}", error <= _GRADIENT_TOLERANCE)
    yield from _check_training(name, reference)
    yield from _check_prediction(settings, reference)
    if (device := choose_device(settings)).type != "cpu":
        yield _check_geometry(device)


def _check_training(name: str, reference: Reference) -> Iterator[Finding]:
    start = time.perf_counter()
    trainer = reference.train(device=name)
    loss = sum(trainer.tloss.values())
    text = f"loss {loss:.2f} against {reference.loss:.2f}, in {time.perf_counter() - start:.1f} s"
    yield Finding("Training", text, abs(loss / reference.loss - 1) <= _LOSS_TOLERANCE)
    paths = [str(trainer.step.precision).removeprefix("torch.")]
    paths.append("channels-last" if trainer.layout == torch.channels_last else "channels-first")
    if trainer.device.type == "cuda":
        for part, function in (("gradients", trainer.accumulate), ("update", trainer.update)):
            paths.append(f"{part} {'as' if getattr(function, 'graph', None) else 'WITHOUT'} a CUDA graph")
    yield Finding("", ", ".join(paths))


def _check_prediction(settings: PredictSettings, reference: Reference) -> Iterator[Finding]:
    network = load_network(reference.model, settings)
    for _ in range(3):  # the last is a replay
        output = np.stack(network(reference.images))
    # Medians, since the second look of a barely trained model picks its boxes by rounding.
    errors = np.median(np.abs(output - reference.output), (0, 2))
    error = float((errors / np.median(np.abs(np.diff(reference.output, axis=0)), (0, 2))).max())
    yield Finding("Prediction", f"outputs differ from the reference by {error:.2%}", error <= _OUTPUT_TOLERANCE)
    graphed = getattr(network, "graphed", None)
    replay = f", {'as' if graphed.is_replaying else 'WITHOUT'} a CUDA graph" if graphed else ""
    yield Finding("", network.runtime + replay)


def _check_geometry(device: torch.device) -> Finding:
    boxes = np.random.default_rng(0).uniform(5, 50, (200, 5)).astype(np.float32)
    there = torch.from_numpy(boxes).to(device)
    error = float(np.abs(rotated_iou(there, there).cpu().numpy() - rotated_iou(boxes, boxes)).max())
    return Finding("IoU", f"differs by {error:.1g}, on {'Triton' if uses_triton(there) else 'torch'}", error <= 1e-3)


def _settings(device: str, **keys: object) -> PredictSettings:
    return resolve(PredictSettings, {}, {"device": device} | keys)
