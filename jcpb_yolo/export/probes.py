"""Images for calibrating and checking an export.

They come from all over the train split of `data=`, so that val stays unseen; without `data=` they are generated.
"""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from jcpb_yolo.config import InputProfile
from jcpb_yolo.data.synthetic import generate_scene
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.scenes import ArrayScene, Scene
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.subsets import dataset_of, select
from jcpb_yolo.settings import ExportSettings
from jcpb_yolo.zoom.rule import ZoomRule
from jcpb_yolo.zoom.views import ViewPlanner

_LARGEST_CHECKED = 2048  # px of a scene


class Probes:
    def __init__(self, settings: ExportSettings, size: list[int], profile: InputProfile) -> None:
        """`size` is the export's height and width."""
        self._size = size
        self._profile = profile
        self._batch = int(settings.batch)
        self._samples: list[Sample] = []
        if settings.data:
            dataset = dataset_of(settings)
            split = settings.split if "split" in settings.given or "train" not in dataset.splits else "train"
            self._samples = select(dataset.splits.get(split) or dataset.split(split), split, settings)

    def batches(self, count: int) -> Iterator[np.ndarray]:
        """About `count` 8-bit BGR inputs, as predict would make them."""
        (height, width) = self._size
        rng = np.random.default_rng(0)
        if self._samples:
            images = self._rendered(count, rng)
        else:
            images = [self._generated(max(height, width, 96), rng)[:height, :width] for _ in range(count)]
        for start in range(0, len(images), self._batch):
            yield np.stack(list(islice(cycle(images), start, start + self._batch)))

    def scenes(self, count: int) -> Iterator[Scene]:
        """Images in their own shapes; of a big scene, its corner."""
        rng = np.random.default_rng(0)
        antialias = self._profile.scaling.antialias
        for index in rng.permutation(len(self._samples))[:count]:
            with open_scene(self._samples[index].image, self._profile.scaling) as scene:
                width, height = (min(side, _LARGEST_CHECKED) for side in scene.size)
                yield ArrayScene.of_image(scene.read((0, 0, width, height)), antialias)
        side = max(*self._size, 96)
        for _ in range(0 if self._samples else count):
            yield ArrayScene.of_image(self._generated(side, rng)[: side * 3 // 4], antialias)

    def _generated(self, side: int, rng: np.random.Generator) -> np.ndarray:
        return generate_scene(side, rng)[0].take(range(self._profile.scaling.channels), axis=2, mode="wrap")

    def _rendered(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        size = self._size[1], self._size[0]
        planner = ViewPlanner(size, any_size=False, keep_ratio=self._profile.keep_ratio)
        rule = ZoomRule(self._profile, size)
        views = []
        images = []
        for sample in self._samples:
            scale = rule.settled(sample.size, None) or rule.ladder(sample.size)[-1]
            views += [(sample, view) for view in planner.plan(sample.size, scale)[0]]
        for index in sorted(rng.permutation(len(views))[:count]):
            sample, view = views[index]
            with open_scene(sample.image, self._profile.scaling) as scene:
                images.append(view.render(scene))
        return images
