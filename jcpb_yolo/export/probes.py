"""Network inputs for calibrating and checking an export."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from jcpb_yolo.arguments import Arguments
from jcpb_yolo.config import InputProfile
from jcpb_yolo.data.synthetic import generate_scene
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.scale import ScaleRule
from jcpb_yolo.inference.views import ViewPlanner
from jcpb_yolo.labels.subsets import dataset_of, select


def probe_batches(arguments: Arguments, size: list[int], profile: InputProfile, count: int) -> Iterator[np.ndarray]:
    """Batches of about `count` 8-bit BGR inputs of `size` (height, width), as predict would make them.

    They come from all over the train split of `data=`, so that val stays unseen; without `data=` they are generated.
    """
    args, (height, width), rng = arguments.engine, size, np.random.default_rng(0)
    if args["data"]:
        dataset = dataset_of(args)
        split = args["split"] if "split" in arguments.given or "train" not in dataset.splits else "train"
        samples = select(dataset.splits.get(split) or dataset.split(split), split, args)
        planner = ViewPlanner((width, height), any_size=False, keep_ratio=profile.keep_ratio)
        rule, views = ScaleRule(profile, (width, height)), []
        for sample in samples:
            scale = rule.settled(sample.size, None) or rule.ladder(sample.size)[-1]
            views += [(sample, view) for view in planner.plan(sample.size, scale)[0]]
        images = []
        for index in sorted(rng.permutation(len(views))[:count]):
            sample, view = views[index]
            with open_scene(sample.image, profile.scaling) as scene:
                images.append(view.render(scene))
    else:
        images = [generate_scene(max(*size, 96), rng)[0][:height, :width] for _ in range(count)]
    for start in range(0, len(images), args["batch"]):
        yield np.stack(list(islice(cycle(images), start, start + args["batch"])))
