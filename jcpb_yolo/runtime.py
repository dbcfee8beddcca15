"""Process-wide choices that must be made before the engine is imported."""

import logging
import os

# A child of the engine's logger, so both share one handler and one YOLO_VERBOSE switch.
LOGGER = logging.getLogger("ultralytics.jcpb")


def _cpu_threads() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdigit():
        return max(int(requested), 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)


# Read now: importing the engine sets OMP_NUM_THREADS=1, which would pass for the user's choice.
CPU_THREADS = _cpu_threads()


def keep_dependencies_offline() -> None:
    """Turn off the look-ups, analytics and self-installs that dependencies run unasked."""
    os.environ.setdefault("YOLO_OFFLINE", "1")
    os.environ.setdefault("YOLO_AUTOINSTALL", "0")
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
