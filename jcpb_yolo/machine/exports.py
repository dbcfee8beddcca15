"""An export on this machine's fastest runtime, against its ONNX file on the CPU. It needs no torch."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jcpb_yolo.backends import open_export, runs_without_torch
from jcpb_yolo.data.synthetic import generate_scene
from jcpb_yolo.detect.detector import Detector
from jcpb_yolo.errors import InputError
from jcpb_yolo.export.verification import Difference
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.scenes import ArrayScene, Scene
from jcpb_yolo.machine.finding import Finding
from jcpb_yolo.settings import PredictSettings, resolve

_MOST_PIXELS = {32: 1.0, 16: 3.0, 8: 6.0}  # by the file's precision; each runtime rounds in its own way
_SHARE_OF_BOXES = 0.9
_TIMED_RUNS = 10


def check_export(file: Path, device: object, source: str | None) -> Iterator[Finding]:
    if not (file.exists() and runs_without_torch(file)):
        raise InputError(f"model={file}: expected an ONNX, TensorRT, OpenVINO or ncnn export")
    settings = resolve(PredictSettings, {}, {"device": device, "rect": False})
    tested = Detector.for_run(open_export(str(file), settings.device), settings)
    with _scene(tested, source) as scene:
        zoom = min(np.divide(tested.planner.input_size, scene.size))
        image = tested.planner.view((0, 0, *scene.size), zoom).render(scene)[None]
    yield Finding("Runtime", f"{tested.network.runtime}; {_milliseconds(tested, image):.1f} ms an image")

    original = file.with_suffix(".onnx")
    if not (tested.network.is_on_gpu and original.is_file()):
        yield Finding("Boxes", "not compared: that takes a GPU, and the ONNX file beside an engine")
        return
    reference = Detector.for_run(open_export(str(original), "cpu"), settings)
    yield _compared(reference, tested, image)


def _compared(reference: Detector, tested: Detector, image: np.ndarray) -> Finding:
    difference = Difference()
    difference.add_outputs(reference, tested, image, in_order=True)
    is_right = difference.pixels <= _MOST_PIXELS[tested.network.export_args.get("quantize") or 32]
    text = f"corners differ from the CPU's by at most {difference.pixels:.2g} px"
    if not tested.network.gives_final_boxes:
        return Finding("Boxes", text, is_right)
    counts = [len(side.selection.select(side.network(image)[0], True)) for side in (reference, tested)]
    if not any(counts):
        return Finding("Boxes", "not compared: this image has none. Give one of yours as source=")
    is_right &= min(counts) >= _SHARE_OF_BOXES * max(counts)
    return Finding("Boxes", f"{counts[1]} against {counts[0]}; {text}", is_right)


def _scene(detector: Detector, source: str | None) -> Scene:
    scaling = detector.network.profile.scaling
    if source:
        return open_scene(Path(source), scaling)
    image = generate_scene(max(*detector.planner.input_size, 96), np.random.default_rng(0))[0]
    return ArrayScene.of_image(image.take(range(scaling.channels), axis=2, mode="wrap"), scaling.antialias)


def _milliseconds(detector: Detector, image: np.ndarray) -> float:
    times = []
    for _ in range(_TIMED_RUNS):
        start = time.perf_counter()
        detector.network(image)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))
