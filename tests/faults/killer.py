"""A plugin that sends its own process SIGKILL at the moment that KILL_AT names."""

import itertools
import os
import signal
import sys
import threading

kind, value = os.environ["KILL_AT"].split(":")
counter = itertools.count(1)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def before_rename(event, args):
    if event == "os.rename" and ".part" in str(args[0]) and next(counter) == int(value):
        kill()


def before_report(event, args):
    if event == "os.rename" and str(args[1]).endswith("metrics.json"):
        kill()


def half_written(descriptor, fsync=os.fsync):
    if next(counter) == int(value):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        kill()
    fsync(descriptor)


if kind == "write":
    os.fsync = half_written
elif kind == "milliseconds":  # after the first step
    from torch.optim.optimizer import register_optimizer_step_post_hook

    timer = threading.Timer(int(value) / 1000, kill)
    register_optimizer_step_post_hook(lambda *_: (next(counter) == 1 and timer.start()) or None)
else:
    sys.addaudithook({"rename": before_rename, "report": before_report}[kind])
