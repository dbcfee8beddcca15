"""What each variant costs to run."""

import numpy as np

from jcpb_yolo.commands.ablation.runs import Run
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.model import YOLO
from jcpb_yolo.settings import PredictSettings, ValSettings, resolve

_TIMED_IMAGES, _WARM_UP = 60, 3
_NOT_FOR_PREDICT = {*ValSettings.key_names()} - {*PredictSettings.key_names()} | {"batch", "conf"}


def measure_costs(runs: list[Run]) -> list[dict[str, float]]:
    """Millions of parameters as deployed, and median milliseconds an image in the network and NMS.

    The runs take turns on each image, so that a busy machine slows all alike.
    """
    models = [YOLO(run.weights) for run in runs]
    samples, *_ = scored_samples(resolve(ValSettings, {}, runs[0].variant.val))
    times = []
    for sample in samples[:1] * _WARM_UP + samples[:_TIMED_IMAGES]:
        for model, run in zip(models, runs, strict=True):
            options = {key: value for key, value in run.variant.val.items() if key not in _NOT_FOR_PREDICT}
            options |= {"verbose": False, "rect": False}
            speed = model.predict(sample.image, False, **options)[0].speed
            times.append(speed["inference"] + speed["postprocess"])
    medians = np.median(np.reshape(times, (-1, len(runs)))[_WARM_UP:], axis=0).tolist()
    sizes = [sum(p.numel() for p in model.model.fuse(verbose=False).parameters()) / 1e6 for model in models]
    return [{"parameters": size, "latency": median} for size, median in zip(sizes, medians, strict=True)]
