"""`device=0,1`: the same run again, under torchrun, with one process a device."""

import os
import subprocess
import sys
from pathlib import Path

import yaml
from ultralytics.utils.torch_utils import parse_device, select_device

from jcpb_yolo import processes
from jcpb_yolo.engine.checkpoint import Checkpoint, save_checkpoint
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.settings import Settings


def needs_launch(settings: Settings) -> bool:
    return processes.COUNT == 1 and len(processes.device_list(settings.device)) > 1


def launch(
    settings: Settings, model: OrientedModel, has_weights: bool, resumed: Checkpoint | None, plugins: list[str]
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
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [f"--nproc-per-node={len(devices)}", "-m", "jcpb_yolo", "train", f"model={start}"]
    command += [f"cfg={folder / 'launch.yaml'}", f"plugins={plugins!r}", "resume" if resumed else f"save_dir={folder}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    with subprocess.Popen([sys.executable, *torchrun, *command], env=loopback | dict(os.environ)) as child:
        try:
            status = child.wait()
        finally:
            child.terminate()  # torchrun passes it on to its processes
    if status:
        raise ChildProcessError(f"training in {folder} failed; the cause is printed above")
    return folder
