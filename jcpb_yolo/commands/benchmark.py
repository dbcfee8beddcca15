"""`jcpb benchmark`: accuracy and latency of one model in each format."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import Document, claim_folder, csv_rows, write_file
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.model import YOLO
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import ValSettings, resolve

VARIANTS: dict[str, Document | None] = {
    "pytorch": None,
    "onnx": {},
    "onnx-nms": {"nms": True, "conf": 0.01},  # val's threshold, which is fixed in the graph
    "onnx-fp16": {"quantize": 16},
    "onnx-int8": {"quantize": 8, "device": None},  # TensorRT's form
    "onnx-int8-cpu": {"quantize": 8, "device": "cpu"},
    "openvino": {"format": "openvino"},
    "openvino-int8": {"format": "openvino", "quantize": 8},
    "ncnn": {"format": "ncnn"},
    "engine": {"format": "engine", "quantize": 16},
}
_STAGES = ("read", "preprocess", "inference", "postprocess")
_TIMED_IMAGES, _WARM_UP = 100, 3


def benchmark(
    model: str,
    data: str,
    format: str | list[str] | None = None,
    imgsz: int | None = None,
    device: str | int | None = None,
    plugins: str | list[str] | None = None,
    project: str = "runs/obb",
    name: str = "benchmark",
) -> list[Document]:
    """Export, score on val and time each variant in `format`, by default all that can run here.

    Every variant gets the same square input. Times are median milliseconds per image, one image at a time.
    """
    import torch

    can_run = {"openvino": find_spec("openvino"), "engine": find_spec("tensorrt") and torch.cuda.is_available()}
    can_run["ncnn"] = find_spec("ncnn") and find_spec("pnnx")
    wanted = (
        [key for key in VARIANTS if can_run.get(key.partition("-")[0], True)]
        if format is None
        else np.atleast_1d(format).tolist()
    )
    if unknown := [key for key in wanted if key not in VARIANTS]:
        raise InputError(f"format={unknown[0]}: expected {', '.join(VARIANTS)}.{did_you_mean(unknown[0], VARIANTS)}")
    if Path(model).suffix != ".pt":
        raise InputError(f"model={model}: benchmark exports each format itself, so it needs a .pt")
    source = YOLO(model, plugins=plugins)
    common: Document = {"imgsz": imgsz or source.overrides.get("imgsz", 640), "device": device}
    samples, *_ = scored_samples(resolve(ValSettings, {}, {"data": data}))
    images = [sample.image for sample in samples[:_TIMED_IMAGES]]
    folder = claim_folder(Path(project, name))
    rows = []
    for variant in wanted:
        file = Path(shutil.copyfile(source.overrides["model"], claim_folder(folder / variant) / "model.pt"))
        if (options := VARIANTS[variant]) is not None:
            weights = file
            file = Path(YOLO(file).export(data=data, **common | options))
            weights.unlink()
        runner = YOLO(file)
        metrics = runner.val(data=data, rect=False, plots=False, project=file.parent, **common)
        results = runner.predict(
            images[:1] * _WARM_UP + images, stream=True, rect=False, verbose=False, batch=1, **common
        )
        times = np.median([[result.speed[stage] for stage in _STAGES] for result in results][_WARM_UP:], axis=0)
        parts = file.iterdir() if file.is_dir() else [file]
        size = sum(part.stat().st_size for part in parts)
        scores = {"AP50": metrics.box.map50, "AP75": metrics.box.map75, "mAP": metrics.box.map}
        rows.append(
            {"format": variant, "MB": round(size / 1e6, 1)}
            | {key: round(float(value), 4) for key, value in scores.items()}
            | dict(zip(("read", "preprocess", "network", "postprocess"), times.round(2).tolist(), strict=True))
        )

    table: list[list[object]] = [list(rows[0]), *(list(row.values()) for row in rows)]
    write_file(folder / "benchmark.csv", csv_rows(table))
    LOGGER.info("\n" + "\n".join("".join(f"{cell:>12}" for cell in line) for line in table))
    LOGGER.info(f"Times are ms per image. Results saved to {folder}")
    return rows
