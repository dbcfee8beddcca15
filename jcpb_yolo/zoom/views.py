"""Views: the network inputs that a scene is cut, scaled and turned into."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.tiling import Bounds, tile_windows
from jcpb_yolo.imagery.turns import Turn
from jcpb_yolo.imagery.windows import Size, Window, scaled_size, window_size
from jcpb_yolo.zoom.rule import Zoom

PADDING = 114  # Ultralytics' grey
_LARGEST_UNCUT = 2  # inputs along a side; one such view is less work than the nine tiles that would cover it
_STRIP = 0.6  # of an input's width: the height that a 16:9 frame needs
_TEST_TIME_TURNS = (Turn(), Turn(True, False, False), Turn(False, True, True), Turn(True, True, True))
_TEST_TIME_FLIPS = (Turn(), Turn(True, False), Turn(False, True), Turn(True, True))


class View(NamedTuple):
    window: Window
    content: Size  # the window's size once scaled
    canvas: Size  # the network input's; the content lies in its middle
    turn: Turn

    @property
    def offset(self) -> tuple[int, int]:
        width, height = self.content[::-1] if self.turn.transpose else self.content
        return (self.canvas[0] - width) // 2, (self.canvas[1] - height) // 2

    @property
    def matrix(self) -> np.ndarray:
        """(3, 3) from scene pixels to input pixels."""
        matrix = np.eye(3)
        for axis, mirrored in enumerate(self.turn[:2]):
            start = self.window[axis]
            stop = self.window[axis + 2]
            gain = self.content[axis] / (stop - start)
            matrix[axis, axis], matrix[axis, 2] = (-gain, gain * stop) if mirrored else (gain, -gain * start)
        matrix = matrix[[1, 0, 2]] if self.turn.transpose else matrix
        matrix[:2, 2] += self.offset
        return matrix

    def render(self, scene: Scene) -> np.ndarray:
        pixels = self.turn.pixels(scene.read(self.window, self.content))
        (left, top), (width, height) = self.offset, self.canvas
        right = width - left - pixels.shape[1]
        bottom = height - top - pixels.shape[0]
        return cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(PADDING,) * 4)


@dataclass
class ViewPlanner:
    input_size: Size
    stride: int = 32
    any_size: bool = True  # whether the network takes other sizes than `input_size`
    rect: bool = True  # pad only up to a multiple of the stride
    few_canvases: bool = False  # pad further, to one of a few shapes: a GPU sets itself up for each
    keep_ratio: bool = True
    overlap: float = 0.2
    scales: tuple[float, ...] = (1.0,)
    augment: bool = False

    def plan(self, size: Size, scale: Zoom, near: Bounds | None = None) -> list[list[View]]:
        """The passes over a scene, one for each test-time zoom and turn. Each covers it, or the part `near`."""
        can_transpose = self.any_size or self.input_size[0] == self.input_size[1]
        test_time = _TEST_TIME_TURNS if can_transpose else _TEST_TIME_FLIPS
        turns = test_time if self.augment else (Turn(),)
        return [self._one_pass(size, scale, factor, turn, near) for factor in self.scales for turn in turns]

    def view(self, window: Window, zoom: float) -> View:
        return self._view(window, scaled_size(window_size(window), zoom), Turn())

    def _one_pass(self, size: Size, scale: Zoom, factor: float, turn: Turn, near: Bounds | None) -> list[View]:
        width, height = self.input_size
        gain = factor * scale.zoom
        if scale.is_whole and not self.keep_ratio and (factor <= 1 or self.any_size):
            return [self._view((0, 0, *size), scaled_size(self.input_size, factor), turn)]
        fits = round(size[0] * gain) <= width and round(size[1] * gain) <= height
        is_modest = scale.reason != "tile" and round(max(size) * gain) <= _LARGEST_UNCUT * max(width, height)
        if fits or (self.any_size and (scale.is_whole or is_modest)):
            windows = [(0, 0, *size)]
        else:
            tile = round(min(width, height) / gain)
            windows = tile_windows(size, tile, self.overlap, near)
            gain = min(gain, min(width, height) / min(tile, max(size)))  # rounding must not overfill the input
        return [self._view(window, scaled_size(window_size(window), gain), turn) for window in windows]

    def _view(self, window: Window, content: Size, turn: Turn) -> View:
        if not self.any_size:
            limit = turn.size(self.input_size)
            content = min(content[0], limit[0]), min(content[1], limit[1])
        width, height = map(self._padded, content)
        if turn.transpose:
            width, height = height, width
        if not (self.any_size and self.rect):
            width = max(width, self.input_size[0])
            height = max(height, self.input_size[1])
        if self.few_canvases:
            width, height = self._usual_canvas(width, height)
        return View(window, content, (width, height) if self.any_size else self.input_size, turn)

    def _usual_canvas(self, width: int, height: int) -> Size:
        """The input, or a strip of it; for a larger view, the same at the next half multiple."""
        gain = max(math.ceil(2 * width / self.input_size[0]), math.ceil(2 * height / self.input_size[1]), 2) / 2
        full_width, full_height = (self._padded(side * gain) for side in self.input_size)
        strip_height = min(self._padded(_STRIP * full_width), full_height)
        return full_width, strip_height if height <= strip_height else full_height

    def _padded(self, side: float) -> int:
        return math.ceil(side / self.stride) * self.stride
