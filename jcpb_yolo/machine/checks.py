"""The command: versions, then each device against the CPU's numbers."""

import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from jcpb_yolo import __version__
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import cache_folder
from jcpb_yolo.machine.exports import check_export
from jcpb_yolo.machine.finding import Finding
from jcpb_yolo.processes import device_list
from jcpb_yolo.runtime import CPU_THREADS, HOST_CORES

_PACKAGES = (
    "torch",
    "ultralytics",
    "triton",
    "onnxruntime",
    "onnxruntime-gpu",
    "tensorrt",
    "openvino",
    "ncnn",
    "numpy",
    "numba",
    "opencv-python",
    "opencv-python-headless",
    "av",
    "rasterio",
)


def checks(device: object = None, model: str | None = None, source: str | None = None) -> None:
    """With `model`, an export, check that file on `source` or on generated images, in place of training."""
    print(f"jcpb_yolo {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(_versions()))
    print(f"{HOST_CORES} cores, {CPU_THREADS} threads. Converted models and engines are kept in {cache_folder('')}")
    if not (model or find_spec("torch")):
        print("torch is not installed. To check an export on this machine, run: jcpb checks model=best.onnx")
        return
    with _only_warnings(), TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if model:
            failed = _report(model, check_export(Path(model), device, source))
        else:
            failed = _check_devices(device_list(device), Path(folder))
    if failed:
        raise InputError(f"these checks failed: {', '.join(failed)}. Please report this output")
    print("\nAll checks passed.")


def _check_devices(named: list[str], folder: Path) -> list[str]:
    from jcpb_yolo.machine.devices import Reference, check_device, describe, present_devices

    devices = named or present_devices()
    titles = [describe(device) for device in devices]
    reference = Reference(folder)
    failed = []
    for device, title in zip(devices, titles, strict=True):
        failed += _report(title, check_device(device, reference))
    return failed


def _report(title: str, findings: Iterator[Finding]) -> list[str]:
    """Print the findings as they come. Returns the topics of those that failed."""
    print(f"\n{title}", flush=True)
    failed = []
    try:
        for finding in findings:
            print(finding, flush=True)
            if finding.is_right is False:
                failed.append(f"{finding.topic} on {title}")
    except (RuntimeError, FloatingPointError) as error:  # a device's own; the next device may still work
        print(Finding("Error", str(error).partition("\n")[0], False))
        failed.append(f"running on {title}")
    return failed


def _versions() -> Iterator[str]:
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            yield f"{package} {metadata.version(package)}"


@contextmanager
def _only_warnings() -> Iterator[None]:
    if find_spec("ultralytics"):
        import ultralytics  # noqa: F401 - it sets the level when it is imported
    logger = logging.getLogger("ultralytics")
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)
