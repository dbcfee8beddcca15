"""`device=0,1`: the same run again, with one process a device.

They meet through a file, not through torchrun, whose TCP store needs a library that torch lacks on Windows.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from ultralytics.utils.torch_utils import parse_device, select_device

from jcpb_yolo import processes
from jcpb_yolo.checkpoint import Checkpoint, save_checkpoint
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.runtime import CPU_THREADS
from jcpb_yolo.settings import TrainSettings

_SECONDS_BETWEEN_LOOKS = 0.1


def needs_launch(settings: TrainSettings) -> bool:
    return processes.COUNT == 1 and len(processes.device_list(settings.device)) > 1


def launch(
    settings: TrainSettings, model: OrientedModel, has_weights: bool, resumed: Checkpoint | None, plugins: list[str]
) -> Path:
    """Train `model` in the run's folder, and return that."""
    devices = processes.device_list(parse_device(settings.device))
    for device in devices:
        try:
            select_device(device, verbose=False)
        except ValueError:
            raise InputError(f"device={settings.device}: this machine has no device {device}") from None
    folder = settings.claim_save_dir()
    start = resumed.path if resumed else folder / ("start.pt" if has_weights else "start.yaml")
    if not resumed and has_weights:
        save_checkpoint(start, model, {})
    elif not resumed:
        write_file(start, yaml.safe_dump(model.yaml, sort_keys=False))
    given = settings.given | {"imgsz": settings.imgsz, "device": ",".join(devices)}
    write_file(folder / "launch.yaml", yaml.safe_dump(given))
    command = [sys.executable, "-m", "jcpb_yolo", "train", f"model={start}", f"cfg={folder / 'launch.yaml'}"]
    command += [f"plugins={plugins!r}", "resume" if resumed else f"save_dir={folder}"]
    if not _all_succeed(command, len(devices)):
        raise ChildProcessError(f"training in {folder} failed; the cause is printed above")
    return folder


def _all_succeed(command: list[str], count: int) -> bool:
    """Run `count` processes. If one fails, the others are ended, or they would wait for it."""
    with ExitStack() as stack:
        meeting = Path(stack.enter_context(TemporaryDirectory()), "meeting")
        children = []
        for rank in range(count):
            child = stack.enter_context(subprocess.Popen(command, env=_environment(rank, count, meeting)))
            stack.callback(child.kill)  # one that waits for the others acts on no gentler signal
            children.append(child)
        while True:
            statuses = [child.poll() for child in children]
            if any(statuses) or None not in statuses:
                return not any(statuses)
            time.sleep(_SECONDS_BETWEEN_LOOKS)


def _environment(rank: int, count: int, meeting: Path) -> dict[str, str]:
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    own = {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": count,
        "LOCAL_WORLD_SIZE": count,
        "OMP_NUM_THREADS": max(CPU_THREADS // count, 1),
        processes.MEETING_FILE: meeting,
    }
    return loopback | dict(os.environ) | {key: str(value) for key, value in own.items()}
