"""Finding a scene's zoom by trying a few small windows at each, and seeing where the network is surest.

Each zoom's windows lie inside those of the zoom before, so any two zooms can be compared on the same ground. Their
measure is the sum of score⁴, which rises with zoom while objects are too small, and then levels off or falls.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.imagery.channels import grey_of
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.tiling import tile_windows
from jcpb_yolo.imagery.windows import Window, window_size
from jcpb_yolo.zoom.rule import SLACK, STEP, Zoom, ZoomRule
from jcpb_yolo.zoom.views import View, ViewPlanner

LEAST_SCORE = 0.02  # objects that are too small still raise a faint answer, which shows where to look
_LARGEST_WINDOW = 512  # input px
_FEWEST_WINDOWS = 3
_MOST_WINDOWS = 12
_SHARE_OF_WINDOWS = 0.005  # at each zoom; of those that would cover the scene
_GAIN_PER_STEP = STEP**0.3  # a finer zoom takes longer, so it must find more
_MARGIN_PER_STEP = 0.3  # far finer zooms see much more clutter, of which some scores well
_LEAST_MASS, _LEAST_SAMPLED_MASS = 0.05, 0.5  # without that much, the training zoom is the safe one
_STEEP, _LEVEL = 1.4, 0.85  # one zoom's mass over that of the zoom before
_CORNER_WEIGHT = 1e-3  # where nothing is detected, texture draws the windows
_SMALL = 1.5
_MOST_EXTRA_ZOOM = 2
_LEAST_SIZED_MASS = 2.0


class Evidence(NamedTuple):
    mass: np.ndarray  # [i, j] for i ≤ j: what zoom i finds on the ground of zoom j's windows
    smallness: np.ndarray  # at each zoom, the sum of score⁴ × log(known size / found size)
    pixels: int  # that the network was given

    @classmethod
    def pooled(cls, parts: Sequence["Evidence"]) -> "Evidence":
        """Of several images, with one crowded image counting no more than another."""
        weights = [1 / max(part.mass.max(), 1.0) for part in parts]
        mass = np.sum([weight * part.mass for weight, part in zip(weights, parts, strict=True)], axis=0)
        smallness = np.sum([weight * part.smallness for weight, part in zip(weights, parts, strict=True)], axis=0)
        return cls(mass, smallness, parts[-1].pixels)

    @property
    def best_step(self) -> int:
        best = 0
        for step in range(1, len(self.mass)):
            margin = _MARGIN_PER_STEP * (step - best - 1) * min(self.mass[best, best], 1.0)
            if self.mass[step, step] > self.mass[best, step] * _GAIN_PER_STEP ** (step - best) + margin:
                best = step
        return best

    def objects_to(self, step: int) -> bool:
        """Whether that zoom would lose half of what this image's own best one finds."""
        coarse, fine = sorted((step, self.best_step))
        at_coarse = self.mass[coarse, fine]
        at_fine = self.mass[fine, fine]
        own, other = (at_fine, at_coarse) if step == coarse else (at_coarse, at_fine)
        return bool(own > max(2 * other, _LEAST_SAMPLED_MASS))

    def _wants_finer(self, step: int, shortfall: float) -> bool:
        """Large objects score best, hiding the small ones' need. In doubt, take the next zoom if it loses nothing."""
        rose_steeply = step > 0 and self.mass[step, step] > _STEEP * self.mass[step - 1, step]
        next_is_level = self.mass[step + 1, step + 1] > _LEVEL * self.mass[step, step + 1]
        return bool(shortfall > SLACK or (next_is_level and (rose_steeply or shortfall > 1)))

    def choose(self, ladder: list[Zoom]) -> Zoom:
        step = self.best_step
        top = ladder[-1]
        mass = self.mass[step, step]
        if mass < (_LEAST_MASS if ladder[0].is_whole else _LEAST_SAMPLED_MASS):
            return top
        shortfall = math.exp(self.smallness[step] / mass) if mass >= _LEAST_SIZED_MASS else 1.0
        if step < len(ladder) - 1:
            return ladder[step + self._wants_finer(step, shortfall)]
        if shortfall < _SMALL or top.zoom >= 1:
            return top
        return top._replace(zoom=min(top.zoom * min(shortfall, _MOST_EXTRA_ZOOM), 1.0))


@dataclass
class Prober:
    rule: ZoomRule
    planner: ViewPlanner
    detect: Callable[[Scene, list[View], list[np.ndarray]], list[Detections]]  # in scene pixels

    def measure(self, scene: Scene) -> Evidence:
        ladder = self.rule.ladder(scene.size)
        side = min(*self.rule.input_size, _LARGEST_WINDOW)
        windows_in_scene = math.prod(scene.size) * (ladder[-1].zoom / side) ** 2
        count = min(max(round(_SHARE_OF_WINDOWS * windows_in_scene), _FEWEST_WINDOWS), _MOST_WINDOWS)
        mass = np.zeros((len(ladder), len(ladder)))
        pixels = 0
        found: list[Detections] = []
        windows = [(0, 0, *scene.size)]
        corners = np.empty((0, 3))
        for step, scale in enumerate(ladder):
            span = round(side / scale.zoom)
            if step:
                leads = np.concatenate([corners, *(np.column_stack([own.boxes[:, :2], own.scores]) for own in found)])
                windows = _busiest(windows, span, leads, count)
            elif not scale.is_whole:
                windows = _spread(
                    list(filter(scene.has_ground, tile_windows(scene.size, span, 0))) or windows, count + 1
                )
            views = [self.planner.view(window, scale.zoom) for window in windows]
            images = [view.render(scene) for view in views]
            found.append(_once_each(self.detect(scene, views, images), windows))
            corners = np.concatenate([_corners(image, view) for image, view in zip(images, views, strict=True)])
            pixels += sum(math.prod(view.content) for view in views)
            for earlier, own in enumerate(found):
                mass[earlier, step] = (own.scores[_inside(own.boxes, windows).any(0)] ** 4).sum()
        smallness = [self._smallness(own, scale.zoom) for own, scale in zip(found, ladder, strict=True)]
        return Evidence(mass, np.array(smallness), pixels)

    def _smallness(self, found: Detections, zoom: float) -> float:
        if not self.rule.profile.object_sizes:
            return 0.0
        known = np.take(self.rule.profile.object_sizes, found.classes, mode="clip")
        found, known = found[known > 0], known[known > 0]
        return float(found.scores**4 @ np.log(known / (zoom * np.sqrt(found.areas))))


def _spread(windows: list[Window], count: int) -> list[Window]:
    """By the golden ratio, since even steps through a grid's rows can all fall in one column."""
    if len(windows) <= count:
        return windows
    places = (0.5 + np.arange(count) * (math.sqrt(5) - 1) / 2) % 1
    return [windows[index] for index in np.unique((places * len(windows)).astype(int))]


def _busiest(parents: list[Window], span: int, leads: np.ndarray, count: int) -> list[Window]:
    """Up to `count` windows inside `parents` that hold the most weight of `leads` (x, y, weight)."""
    candidates = []
    for x0, y0, x1, y1 in parents:
        candidates += [
            (x0 + left, y0 + top, x0 + right, y0 + bottom)
            for left, top, right, bottom in tile_windows(window_size((x0, y0, x1, y1)), span, 0.75)
        ]
    holds = _inside(leads, candidates)
    weights = leads[:, 2].copy()
    chosen: list[Window] = []
    while len(chosen) < count and (not chosen or weights[holds.any(0)].any()):
        best = int((holds @ weights).argmax())
        chosen.append(candidates[best])
        weights[holds[best]] = 0
    return chosen


def _inside(points: np.ndarray, windows: list[Window]) -> np.ndarray:
    """(windows, points), for points in the first two columns."""
    x0, y0, x1, y1 = np.array(windows).T[..., None]
    return (points[:, 0] >= x0) & (points[:, 0] < x1) & (points[:, 1] >= y0) & (points[:, 1] < y1)


def _once_each(found: list[Detections], windows: list[Window]) -> Detections:
    """Where windows overlap, the one whose middle is nearest speaks."""
    middles = np.reshape(windows, (-1, 2, 2)).mean(1)
    kept = []
    for index, own in enumerate(found):
        distances = np.linalg.norm(own.boxes[:, :2] - middles[:, None], axis=-1)
        kept.append(own[np.where(_inside(own.boxes, windows), distances, np.inf).argmin(0) == index])
    return Detections.concatenate(kept)


def _corners(image: np.ndarray, view: View) -> np.ndarray:
    """Leads at an input's sharpest corners."""
    gain = 128 / max(image.shape)
    grey = grey_of(cv2.resize(image, None, fx=gain, fy=gain))
    corners = cv2.goodFeaturesToTrack(grey, maxCorners=32, qualityLevel=0.05, minDistance=3)
    points = np.empty((0, 2)) if corners is None else corners.reshape(-1, 2) / gain
    back = np.linalg.inv(view.matrix)
    return np.column_stack([points @ back[:2, :2].T + back[:2, 2], np.full(len(points), _CORNER_WEIGHT)])
