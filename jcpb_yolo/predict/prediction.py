"""One image's or frame's result, as every output takes it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from types import SimpleNamespace
from typing import cast

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.video import Frame
from jcpb_yolo.imagery.windows import Size, scaled_size
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.zoom.rule import Zoom

_MOST_SHOWN_PIXELS = 1 << 26
_PREVIEW_SIDE, _LONGEST_JPEG = 4096, 65_500


def count_classes(classes: list[int], names: dict[int, str]) -> str:
    counts = sorted(Counter(classes).items())
    phrases = [f"{count} {names[index]}{'s' if count > 1 else ''}" for index, count in counts]
    return ", ".join(phrases) or "no detections"


@dataclass
class Prediction:
    source: Source
    frame: Frame | None
    scene: Scene  # open until the next prediction is asked for
    detections: Detections
    names: dict[int, str]
    speed: dict[str, float]
    scale: Zoom | None = None
    outlines: np.ndarray | None = None  # if the run has placed them, the corners' longitude and latitude
    record: bytes = b""  # what a kind of run keeps of it, for its conclusion

    @property
    def remarks(self) -> list[str]:
        """What a kind of run writes beside each box."""
        return []

    def draw_over(self, picture: np.ndarray) -> None:
        """Add what a kind of run shows besides boxes."""

    @classmethod
    def without_pixels(
        cls, source: Source, detections: Detections, names: dict[int, str], frame: int = 0, size: Size | None = None
    ) -> "Prediction":
        """Enough for the outputs that are text."""
        scene = cast(Scene, SimpleNamespace(size=size))
        return cls(source, Frame(np.empty(0), frame, 0, 0) if frame else None, scene, detections, names, {})

    @property
    def output(self) -> PurePath:
        """The name of its own files, without a suffix."""
        output = self.source.output
        return output.with_name(f"{output.name}_{self.frame.number}") if self.frame else output

    @property
    def on_the_map(self) -> np.ndarray | None:
        """The corners' longitude and latitude, if the scene is on a map."""
        if self.outlines is None and (georeference := self.scene.georeference):
            return georeference.outlines(self.detections.corners)
        return self.outlines

    @cached_property
    def image(self) -> np.ndarray:
        """The scene in 8-bit BGR; one too large to hold is shrunk."""
        width, height = self.scene.size
        side = _PREVIEW_SIDE if width * height > _MOST_SHOWN_PIXELS else _LONGEST_JPEG
        gain = min(side / max(width, height), 1)
        return self.scene.picture(size=scaled_size(self.scene.size, gain))
