"""Scenes that share their probing: the frames of a clip, and like files of a folder."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.opening import image_size, open_scene
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.zoom.probe import Evidence, Prober, spread
from jcpb_yolo.zoom.rule import Zoom, ZoomRule

_BLOCK = 256  # files; a survey's height may change along the way
_FEWEST_SHARING = 3
_FILES_PER_SAMPLE, _MOST_SAMPLED = 64, 8
_ENOUGH_MASS = 5.0  # about ten sure objects; with fewer, one false alarm can choose the zoom
_SHARE_OF_TIME = 0.03  # that a clip spends on probing again
_REMEMBERED_PROBES = 3
_THUMBNAIL = 16  # px
_LEAST_LIKENESS = 0.9  # the correlation of two frames' thumbnails


class Series(Protocol):
    def zoom(self, scene: Scene, prober: Prober) -> Zoom: ...


class Clip:
    """Frames in a row. They are probed again now and then, since a drone climbs and sinks."""

    def __init__(self) -> None:
        self._probes: deque[Evidence] = deque(maxlen=_REMEMBERED_PROBES)
        self._probed_as: tuple[Size, ZoomRule] | None = None
        self._zoom: Zoom | None = None
        self._frames_left = 0

    def zoom(self, scene: Scene, prober: Prober) -> Zoom:
        self._frames_left -= 1
        if self._zoom and self._frames_left > 0 and self._probed_as == (scene.size, prober.rule):
            return self._zoom
        if self._probed_as != (scene.size, prober.rule):
            self._probes.clear()
        self._probes.append(prober.measure(scene))
        evidence = Evidence.pooled(self._probes)
        self._zoom = zoom = evidence.best() or prober.rule.as_in_training(scene.size)
        self._probed_as = scene.size, prober.rule
        frame_pixels = math.prod(scene.size) * zoom.zoom**2
        self._frames_left = math.ceil(evidence.pixels / frame_pixels / _SHARE_OF_TIME)
        return zoom


class Arrays:
    """Arrays in a row, which may be a video's frames or unrelated pictures. Those that look alike are one clip."""

    def __init__(self) -> None:
        self._clip = Clip()
        self._thumbnail = np.zeros(_THUMBNAIL**2)
        self._lock = threading.Lock()

    def zoom(self, scene: Scene, prober: Prober) -> Zoom:
        step = max(min(scene.size) // (4 * _THUMBNAIL), 1)
        small = cv2.resize(scene.read()[::step, ::step, :3], (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)
        grey = small.mean(-1).ravel()
        thumbnail = (grey - grey.mean()) / (grey.std() + 1e-6)
        with self._lock:
            if (thumbnail * self._thumbnail).mean() < _LEAST_LIKENESS:
                self._clip = Clip()
            self._thumbnail = thumbnail
            return self._clip.zoom(scene, prober)


class FileBlock:
    """Neighbouring files. A sample of those of one folder and about one size suggests a zoom, which each file checks.

    The sample depends on the files alone, so a resumed or shared job chooses as an unbroken one does.
    """

    def __init__(self, files: Sequence[Path], scaling: PixelMapping) -> None:
        self._files = files
        self._scaling = scaling
        self._sizes: dict[Path, Size] = {}
        self._suggested: dict[int, int | None] = {}  # steps of the ladder, by its length

    @classmethod
    def for_each(cls, files: Sequence[Path], scaling: PixelMapping) -> dict[Path, "FileBlock"]:
        by_folder: dict[Path, list[Path]] = {}
        for file in files:
            by_folder.setdefault(file.parent, []).append(file)
        parts = (own[start : start + _BLOCK] for own in by_folder.values() for start in range(0, len(own), _BLOCK))
        return {file: block for part in parts for block in [cls(part, scaling)] for file in part}

    def zoom(self, scene: Scene, prober: Prober) -> Zoom:
        kind = _kind(scene.size, prober.rule)
        if kind not in self._suggested:
            self._suggested[kind] = self._suggestion(kind, prober) if kind else None
        step = self._suggested[kind]
        if step is not None and prober.confirms(scene, step):
            return prober.rule.ladder(scene.size)[step]
        return prober.zoom(scene)

    def _suggestion(self, kind: int, prober: Prober) -> int | None:
        for file in self._files if not self._sizes else ():
            with suppress(InputError):  # it is reported in its turn
                self._sizes[file] = image_size(file)
        alike = [file for file, size in self._sizes.items() if _kind(size, prober.rule) == kind]
        if len(alike) < _FEWEST_SHARING:
            return None
        fewest = 1 + len(alike) // _FILES_PER_SAMPLE
        probes: list[Evidence] = []
        for file in spread(alike, _MOST_SAMPLED):
            with suppress(InputError), open_scene(file, self._scaling) as scene:
                probes.append(prober.measure(scene))
            if len(probes) >= fewest and sum(own.mass.max() for own in probes) >= _ENOUGH_MASS:
                break
        if not probes:
            return None
        evidence = Evidence.pooled(probes)
        best = evidence.best()
        return evidence.ladder.index(best) if best else None


def _kind(size: Size, rule: ZoomRule) -> int:
    """The ladder's length; 0 for a scene so large that a probe of its own costs little."""
    ladder = rule.ladder(size)
    return len(ladder) if ladder[0].is_whole and rule.settled(size, None) is None else 0
