"""Finding a scene's zoom by trying a few small windows at each, and seeing where the network is surest.

Each zoom's windows lie inside those of the zoom before, so any two zooms can be compared on the same ground. Their
measure is the sum of score⁴, which rises with zoom while objects are too small, and then levels off or falls.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import polygon_overlaps
from jcpb_yolo.imagery.channels import grey_of
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.tiling import tile_windows
from jcpb_yolo.imagery.windows import Window, window_size
from jcpb_yolo.zoom.rule import STEP, Zoom, ZoomRule
from jcpb_yolo.zoom.views import View, ViewPlanner

LEAST_SCORE = 0.02  # objects that are too small still raise a faint answer, which shows where to look
_LARGEST_WINDOW = 512  # input px
_FEWEST_WINDOWS = 3
_MOST_WINDOWS = 12
_SHARE_OF_WINDOWS = 0.005  # at each zoom; of those that would cover the scene
_GAIN_POWER = 0.3  # a finer zoom takes longer, so it must find more: by this power of the ratio
_CLUTTER = 0.3  # for each further step: far finer zooms see much more clutter, of which some scores well
_LEAST_MASS, _LEAST_SAMPLED_MASS = 0.05, 0.5  # without that much, the training zoom is the safe one
_CORNER_WEIGHT = 1e-3  # where nothing is detected, texture draws the windows
_CHECKED_SHARE = 0.15  # of a scene's input pixels, at each zoom that checks a shared one
_SMALLEST_WINDOW = 192  # input px
_CHECK_MARGIN = 0.3  # less than one sure object
_WHOLE_SCORE = 0.25
_FRAGMENT = 0.3  # of the whole's area

Item = TypeVar("Item")


class Evidence(NamedTuple):
    ladder: list[Zoom]
    mass: np.ndarray  # [i, j] for i ≤ j: what zoom i finds on the ground of zoom j's windows
    pixels: int  # that the network was given

    @classmethod
    def pooled(cls, parts: Sequence["Evidence"]) -> "Evidence":
        """Of several images, with one crowded image counting no more than another."""
        mass = np.sum([part.mass / max(part.mass.max(), 1.0) for part in parts], axis=0)
        return parts[-1]._replace(mass=mass)

    def best(self) -> Zoom | None:
        """None if next to nothing was found."""
        best = 0
        for step in range(1, len(self.ladder)):
            if self.mass[step, step] > self._needed(best, step):
                best = step
        return self.ladder[best] if self._has_objects(best) else None

    def confirms(self, zoom: Zoom) -> bool:
        """Whether it finds objects, and no other zoom would be chosen."""
        step = self.ladder.index(zoom)
        for other in range(len(self.ladder)):
            coarse, fine = sorted((step, other))
            needed = self._needed(coarse, fine)
            own, rival = (needed, self.mass[fine, fine]) if step == coarse else (self.mass[fine, fine], needed)
            if rival > own + _CHECK_MARGIN:
                return False
        return self._has_objects(step)

    def _needed(self, coarse: int, fine: int) -> float:
        """What the finer zoom must find, to win."""
        ratio = self.ladder[fine].zoom / self.ladder[coarse].zoom
        clutter = _CLUTTER * max(math.log(ratio, STEP) - 1, 0) * min(self.mass[coarse, coarse], 1.0)
        return float(self.mass[coarse, fine] * ratio**_GAIN_POWER + clutter)

    def _has_objects(self, step: int) -> bool:
        return bool(self.mass[step, step] >= (_LEAST_MASS if self.ladder[0].is_whole else _LEAST_SAMPLED_MASS))


@dataclass
class Prober:
    rule: ZoomRule
    planner: ViewPlanner
    detect: Callable[[Scene, list[View], list[np.ndarray]], list[Detections]]  # in scene pixels

    def zoom(self, scene: Scene) -> Zoom:
        return self.measure(scene).best() or self.rule.as_in_training(scene.size)

    def measure(self, scene: Scene) -> Evidence:
        side = min(*self.rule.input_size, _LARGEST_WINDOW)
        windows_in_scene = math.prod(scene.size) * (self.rule.training_zoom / side) ** 2
        count = min(max(round(_SHARE_OF_WINDOWS * windows_in_scene), _FEWEST_WINDOWS), _MOST_WINDOWS)
        return self._climb(scene, self.rule.ladder(scene.size), side, count)

    def confirms(self, scene: Scene, step: int) -> bool:
        """Whether a quick look, with one window at every other zoom, agrees with that step of the scene's ladder."""
        ladder = self.rule.ladder(scene.size)
        steps = sorted({0, max(step - 1, 0), *range(step % 2, len(ladder), 2), len(ladder) - 1})
        affordable = math.sqrt(_CHECKED_SHARE * math.prod(scene.size)) * ladder[step].zoom
        stride = self.planner.stride
        side = min(max(int(affordable) // stride * stride, _SMALLEST_WINDOW), *self.rule.input_size, _LARGEST_WINDOW)
        return self._climb(scene, [ladder[index] for index in steps], side, 1).confirms(ladder[step])

    def _climb(self, scene: Scene, ladder: list[Zoom], side: int, count: int) -> Evidence:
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
                windows = spread(scene.ground_windows(span) or windows, count + 1)
            views = [self.planner.view(window, scale.zoom) for window in windows]
            images = [view.render(scene) for view in views]
            seen = _once_each(self.detect(scene, views, images), windows)
            found.append(_without_fragments(seen, Detections.concatenate(found)) if found else seen)
            corners = np.concatenate([_corners(image, view) for image, view in zip(images, views, strict=True)])
            pixels += sum(math.prod(view.content) for view in views)
            for earlier, own in enumerate(found):
                mass[earlier, step] = (own.scores[_inside(own.boxes, windows).any(0)] ** 4).sum()
        return Evidence(ladder, mass, pixels)


def spread(items: list[Item], count: int) -> list[Item]:
    """By the golden ratio, since even steps through a grid's rows can all fall in one column."""
    if len(items) <= count:
        return items
    places = (0.5 + np.arange(count) * (math.sqrt(5) - 1) / 2) % 1
    return [items[index] for index in dict.fromkeys((places * len(items)).astype(int).tolist())]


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


def _without_fragments(found: Detections, coarser: Detections) -> Detections:
    """Zoomed in too far, a network takes the parts of an object for small objects of its class."""
    wholes = coarser[coarser.scores >= _WHOLE_SCORE]
    part, whole, shared = polygon_overlaps(found.corners, wholes.corners)
    areas = found.boxes[part, 2] * found.boxes[part, 3]
    is_small = areas < _FRAGMENT * wholes.boxes[whole, 2] * wholes.boxes[whole, 3]
    is_fragment = is_small & (shared > areas / 2) & (found.classes[part] == wholes.classes[whole])
    return found[np.setdiff1d(np.arange(len(found)), part[is_fragment])]


def _corners(image: np.ndarray, view: View) -> np.ndarray:
    """Leads at an input's sharpest corners."""
    gain = 128 / max(image.shape)
    grey = grey_of(cv2.resize(image, None, fx=gain, fy=gain))
    corners = cv2.goodFeaturesToTrack(grey, maxCorners=32, qualityLevel=0.05, minDistance=3)
    points = np.empty((0, 2)) if corners is None else corners.reshape(-1, 2) / gain
    back = np.linalg.inv(view.matrix)
    return np.column_stack([points @ back[:2, :2].T + back[:2, 2], np.full(len(points), _CORNER_WEIGHT)])
