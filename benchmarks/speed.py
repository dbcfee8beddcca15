"""Speed against stock Ultralytics at 640 px: the same weights, and otherwise each side's defaults.

python benchmarks/speed.py WEIGHTS YOLO_DATASET VIDEO [JOB ...]

The jobs are folder, array, video, loader, epoch and, on a GPU, tuned-folder. Each side runs in a process of its own, on
the GPU if there is one. On a CPU, stock leaves a core idle, so it is also run with all of them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

IMGSZ = 640
PREDICT = {"imgsz": IMGSZ, "verbose": False}
ROUNDS = 2


class Done(Exception):
    pass


def best_seconds(function, rounds=ROUNDS):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


class Side:
    """Each job gives seconds: for all of its work, or for one image."""

    def __init__(self, name, weights, data, video):
        import torch

        self.is_ours, self.on_gpu = name == "ours", torch.cuda.is_available()
        self.weights, self.data, self.video_file = weights, Path(data), video
        if self.is_ours:
            from jcpb_yolo import YOLO
        else:
            from ultralytics import YOLO
            from ultralytics.utils import torch_utils

            if name == "stock, all cores":
                torch_utils.NUM_THREADS = os.cpu_count()
                torch.set_num_threads(os.cpu_count())
        self.open = YOLO
        self.images = sorted((self.data / "images/val").iterdir())

    def folder(self, **tuning):
        """Loading the model is timed too."""
        source = self.data / ("images/train" if self.on_gpu else "images/val")
        return best_seconds(lambda: deque(self.open(self.weights)(source, stream=True, **PREDICT, **tuning), maxlen=0))

    def tuned_folder(self):
        return self.folder() if self.is_ours else self.folder(batch=32, half=True)

    def array(self):
        import cv2

        model, image = self.open(self.weights), cv2.imread(str(self.images[0]))
        best_seconds(lambda: model(image, **PREDICT), 5)
        return best_seconds(lambda: [model(image, **PREDICT) for _ in range(20)], 3) / 20

    def video(self):
        model, stride = self.open(self.weights), 1 if self.on_gpu else 4
        return best_seconds(lambda: deque(model(self.video_file, stream=True, vid_stride=stride, **PREDICT), maxlen=0))

    def loader(self):
        """One core, with mosaic, in the second pass over the images."""
        import cv2

        seconds = []

        def measure(trainer):
            cv2.setNumThreads(1)
            seconds.append(best_seconds(lambda: deque(trainer.train_loader, maxlen=0)))
            raise Done

        self._train({"on_train_start": measure}, workers=0, device="cpu")
        return seconds[0]

    def epoch(self):
        """The second, with its validation. On a CPU, of 128 images."""
        starts = []

        def note(trainer):
            starts.append(time.perf_counter())
            if len(starts) == 3:
                raise Done

        self._train({"on_train_epoch_start": note}, fraction=1.0 if self.on_gpu else [128, 32])
        return starts[2] - starts[1]

    def _train(self, callbacks, **keys):
        model = self.open() if self.is_ours else self.open(self.weights)
        for event, callback in callbacks.items():
            model.add_callback(event, callback)
        keys |= {"pretrained": self.weights} if self.is_ours else {}
        with suppress(Done):
            model.train(data=self.data / "data.yaml", imgsz=IMGSZ, plots=False, project=Path.cwd(), **keys)


def main(weights, data, video, *jobs):
    import torch

    on_gpu = torch.cuda.is_available()
    jobs = jobs or ("folder", "array", "video", "epoch", "loader", *["tuned-folder"] * on_gpu)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(data, Path(scratch, "data"))  # stock writes caches beside the labels
        lines = (copy / "data.yaml").read_text().splitlines()
        (copy / "data.yaml").write_text("\n".join(line for line in lines if not line.startswith("path:")))
        times = {}
        for side in ("ours", "stock", *["stock, all cores"] * (not on_gpu)):
            command = [sys.executable, os.path.abspath(__file__), "--side", side, os.path.abspath(weights), str(copy)]
            quiet = os.environ | {"YOLO_VERBOSE": "false", "YOLO_OFFLINE": "1"}
            output = subprocess.check_output([*command, os.path.abspath(video), *jobs], cwd=scratch, env=quiet)
            times[side] = json.loads(output.splitlines()[-1])
    ours = times.pop("ours")
    for job in jobs:
        others = [f"{side} {own[job]:.3g} s, {own[job] / ours[job]:.2f}x" for side, own in times.items()]
        print(f"{job}: ours {ours[job]:.3g} s; {'; '.join(others)}")


if __name__ == "__main__":
    if sys.argv[1] == "--side":
        side = Side(*sys.argv[2:6])
        print("\n" + json.dumps({job: getattr(side, job.replace("-", "_"))() for job in sys.argv[6:]}))
    else:
        main(*sys.argv[1:])
