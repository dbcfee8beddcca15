"""Building a TensorRT engine from one of our ONNX files. It needs neither torch, onnx nor onnxruntime."""

import ast
import tempfile
from contextlib import suppress
from pathlib import Path

from jcpb_yolo.backends.base import Device, gpu_index
from jcpb_yolo.backends.onnx_metadata import read_metadata
from jcpb_yolo.backends.tensorrt import cuda_call, import_tensorrt, pack_engine
from jcpb_yolo.errors import InputError
from jcpb_yolo.export.naming import free_path
from jcpb_yolo.files import Document, write_file
from jcpb_yolo.runtime import LOGGER


def export_engine(
    source: Path,
    batch: int | None = None,
    device: Device = None,
    workspace: float | None = None,
    exist_ok: bool = False,
) -> Path:
    """Build an engine beside the ONNX file `source`."""
    require_gpu(device)
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "model.engine")
        target = source.with_suffix(".engine")
        build_engine(source, made, batch, workspace)
        target = target if exist_ok else free_path(made, target)
        write_file(target, made.read_bytes())
    LOGGER.info(f"Exported to {target}\nPredict with: jcpb predict model={target} source=...")
    return target


def require_gpu(device: Device) -> None:
    """Select the GPU to build for."""
    import_tensorrt()
    if (index := gpu_index(device)) is None:
        raise InputError("device=cpu: an engine is built on the GPU that will run it")
    cuda_call("cudaSetDevice", index)


def build_engine(source: Path, target: Path, batch: int | None = None, workspace: float | None = None) -> None:
    """A dynamic file gives an engine for 1 to `batch` images of its `imgsz`. `workspace` is in GB."""
    metadata: Document = dict(read_metadata(source))
    if metadata.get("task") != "obb":
        raise InputError(f"{source} is not an oriented-box export of this package or of Ultralytics")
    for key in ("args", "batch", "end2end", "imgsz", "names", "stride"):
        with suppress(KeyError):
            metadata[key] = ast.literal_eval(metadata[key])
    metadata["batch"] = batch or metadata["batch"]
    LOGGER.info("Building a TensorRT engine. On a Jetson, expect this to take minutes.")
    plan = build_plan(source, metadata["imgsz"], metadata["batch"], workspace)
    write_file(target, pack_engine(metadata, plan))


def build_plan(source: Path, size: list[int], batch: int, workspace: float | None = None) -> bytes:
    trt = import_tensorrt()
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    # With strong typing the file's precisions stand, so that coordinates stay float32.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(source.read_bytes()):
        raise InputError(f"TensorRT can't read {source.name}; export it again with this version: {parser.get_error(0)}")
    config = builder.create_builder_config()
    if workspace:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, int(workspace * (1 << 30)))
    images = network.get_input(0)
    if -1 in tuple(images.shape):
        one = (*size, images.shape[3]) if images.dtype == trt.uint8 else (images.shape[1], *size)
        profile = builder.create_optimization_profile()
        profile.set_shape(images.name, (1, *one), (batch, *one), (batch, *one))
        config.add_optimization_profile(profile)
    elif images.shape[0] != batch:
        raise InputError(f"batch={batch}: {source.name} has batch={images.shape[0]} built in; export it again")
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise InputError(f"TensorRT can't build an engine from {source.name}; its own message is above")
    return bytes(plan)
