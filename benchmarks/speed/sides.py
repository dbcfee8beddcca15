"""One side's time for one job: python sides.py SIDE JOB WEIGHTS YOLO_DATASET VIDEO"""

import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import cv2
import torch

IMGSZ = 640
PREDICT = {"imgsz": IMGSZ, "verbose": False}
ON_GPU = torch.cuda.is_available()
# On a CPU, stock would leave a core idle.
EVERY_CORE = "import os, ultralytics.utils.torch_utils as t; t.NUM_THREADS = int(os.environ['OMP_NUM_THREADS'])"


class Done(Exception):
    pass


def best_seconds(function, rounds=2):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


class Side:
    """Each job gives seconds: for all of its work, or for one image. Imports are timed only in the commands."""

    def __init__(self, weights, data, video):
        self.weights, self.data, self.video_file = weights, Path(data), video
        self.images = sorted((self.data / "images/val").iterdir())

    def predicting(self, source, **keys):
        """Loading the model is timed too."""
        return best_seconds(lambda: deque(self.open(self.weights)(source, stream=True, **PREDICT, **keys), maxlen=0))

    def folder_of(self, count):
        folder = Path(tempfile.mkdtemp(dir="."))
        for image in self.images[:count]:
            os.link(image, folder / image.name)
        return folder

    def job_60_images(self):
        return self.predicting(self.folder_of(60))

    def job_195_images(self):
        return self.predicting(self.folder_of(195))

    def job_tuned_folder(self):
        return self.predicting(self.data / "images/train", **self.tuning)

    def job_video(self):
        return self.predicting(self.video_file, vid_stride=1 if ON_GPU else 4)

    def job_array(self):
        model, image = self.open(self.weights), cv2.imread(str(self.images[0]))
        best_seconds(lambda: model(image, **PREDICT), 5)
        return best_seconds(lambda: [model(image, **PREDICT) for _ in range(20)], 3) / 20

    def job_host(self):
        """For an image of a folder, with a network that returns its stored outputs at once, as a fast GPU would."""
        model, source = self.open(self.weights), self.data / "images/val"
        self.stub_network(model)
        seconds = best_seconds(lambda: deque(model(source, stream=True, device="cpu", **PREDICT), maxlen=0), 4)
        return seconds / len(self.images)

    def job_command(self, rounds=2):
        """One image, from the process's start to its exit, with its drawn picture."""
        keys = [f"model={self.weights}", f"source={self.images[0]}", f"imgsz={IMGSZ}", f"project={Path.cwd()}"]
        return best_seconds(lambda: subprocess.run([*self.command, "predict", *keys], check=True), rounds)

    def job_first_command(self):
        """The same, with a model that it has never seen."""
        os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=".")
        return self.job_command(rounds=1)

    def job_loader(self):
        """One core, with mosaic, in the second pass over the images."""
        seconds = []

        def measure(trainer):
            cv2.setNumThreads(1)
            seconds.append(best_seconds(lambda: deque(trainer.train_loader, maxlen=0)))
            raise Done

        self.train("on_train_start", measure, workers=0, device="cpu")
        return seconds[0]

    def job_epoch(self):
        """The second, with its validation. On a CPU, of 128 images and 32."""
        starts = []

        def note(trainer):
            starts.append(time.perf_counter())
            if len(starts) == 3:
                raise Done

        self.train("on_train_epoch_start", note, fraction=1.0 if ON_GPU else [128, 32])
        return starts[2] - starts[1]

    def train(self, event, callback, **keys):
        model, own = self.for_training()
        model.add_callback(event, callback)
        with suppress(Done):
            model.train(data=self.data / "data.yaml", imgsz=IMGSZ, plots=False, project=Path.cwd(), **own, **keys)


class Ours(Side):
    command = (sys.executable, "-m", "jcpb_yolo")

    def __init__(self, *inputs):
        super().__init__(*inputs)
        from jcpb_yolo import YOLO

        self.open, self.tuning = YOLO, {}

    def for_training(self):
        return self.open(), {"pretrained": self.weights}

    def stub_network(self, model):
        from stubs import StoredOutputs

        network = model.network(device="cpu")
        model.predictor.model = StoredOutputs(network)


class Stock(Side):
    command = (sys.executable, "-c", f"{EVERY_CORE}; import ultralytics.cfg; ultralytics.cfg.entrypoint()")

    def __init__(self, *inputs):
        super().__init__(*inputs)
        from ultralytics import YOLO

        exec(EVERY_CORE)
        self.open, self.tuning = YOLO, {"batch": 32, "half": True}

    def for_training(self):
        return self.open(self.weights), {}

    def stub_network(self, model):
        """What it does to the pixels on a GPU is left out too, and it reads ahead as it does there."""
        model(self.images[0], device="cpu", **PREDICT)
        predictor, stored = model.predictor, {}
        preprocess, inference = predictor.preprocess, predictor.inference

        def letterbox(images):
            if predictor.batch[0][0] not in stored:
                return preprocess(images)
            return torch.from_numpy(predictor.pre_transform(images)[0])[None].permute(0, 3, 1, 2)

        def look_up(images):
            if (name := predictor.batch[0][0]) not in stored:
                stored[name] = inference(images)[0]
            return stored[name]

        predictor.preprocess, predictor.inference, predictor.model.prefetch = letterbox, look_up, True


class Bare(Ours):
    """Only the network, on the inputs that ours gives it, on the runtime and threads that are fastest for them."""

    def predicting(self, source, **keys):
        from stubs import fastest_seconds, recorded_inputs

        model = self.open(self.weights)
        inputs = recorded_inputs(model, lambda: deque(model(source, stream=True, **PREDICT, **keys), maxlen=0))
        return fastest_seconds(model.network().content, inputs)

    def job_array(self):
        from stubs import fastest_seconds, recorded_inputs

        model = self.open(self.weights)
        inputs = recorded_inputs(model, lambda: model(cv2.imread(str(self.images[0])), **PREDICT))
        return fastest_seconds(model.network().content, inputs * 20, side_by_side=False) / 20


if __name__ == "__main__":
    side, job, *inputs = sys.argv[1:]
    print("\n", getattr({"ours": Ours, "stock": Stock, "bare": Bare}[side](*inputs), f"job_{job}")())
