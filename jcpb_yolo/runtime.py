"""Process-wide choices that must be made before the engine is imported."""

import logging
import os
import sys


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = ("WARNING " if record.levelno >= logging.WARNING else "") + record.getMessage()
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding), flush=True)


def _logger() -> logging.Logger:
    """A child of the engine's logger, so what silences that silences ours; it prints without the engine too."""
    parent = logging.getLogger("ultralytics")
    if not parent.level:
        is_quiet = os.environ.get("YOLO_VERBOSE", "").lower() in {"0", "false", "no", "off"}
        is_quiet |= "LOCAL_RANK" in os.environ and os.environ.get("RANK", "0") != "0"  # one of torchrun's speaks
        parent.setLevel(logging.ERROR if is_quiet else logging.INFO)
    logger = parent.getChild("jcpb")
    logger.addHandler(_Console())
    logger.propagate = False
    return logger


LOGGER = _logger()


def _cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


def _cpu_threads() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(requested), 1) if requested.isdigit() else min(_cores(), 8)


# For arithmetic. Read now: importing the engine sets OMP_NUM_THREADS=1, which would pass for the user's choice.
CPU_THREADS = _cpu_threads()
# For feeding a GPU: this process's share of the machine. torchrun's OMP_NUM_THREADS=1 doesn't mean these.
HOST_CORES = max(_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1)


def keep_dependencies_offline() -> None:
    """Turn off the look-ups, analytics and self-installs that dependencies run unasked."""
    os.environ.setdefault("YOLO_OFFLINE", "1")
    os.environ.setdefault("YOLO_AUTOINSTALL", "0")
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # OpenVINO then uses its silent stub
