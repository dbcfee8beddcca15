"""A scene on its way through the detector."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tqdm import tqdm

from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.tiling import Bounds
from jcpb_yolo.imagery.video import Frame
from jcpb_yolo.imagery.windows import Window
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.zoom.rule import Zoom
from jcpb_yolo.zoom.series import Series
from jcpb_yolo.zoom.views import View

if TYPE_CHECKING:
    from shapely import Geometry

STAGES = ("read", "preprocess", "inference", "postprocess")
_VIEWS_WORTH_A_BAR = 16
_PATIENCE = 2.0  # seconds; a scene that takes less shows no bar
_MOST_REMEMBERED_VIEWS = 4096


@dataclass
class Outcome:
    """Of one view, once it has run."""

    found: Detections = field(default_factory=Detections.empty)  # in scene pixels
    limits: set[str] = field(default_factory=set)  # those that it reached, by their keys
    failure: InputError | None = None


class SharedWork:
    """What requests for parts of the same ground need to do only once."""

    def __init__(self) -> None:
        self.zooms: dict[Scene, Zoom] = {}
        self._outcomes: OrderedDict[Hashable, Outcome] = OrderedDict()
        self._lock = threading.Lock()

    def recall(self, key: Hashable) -> Outcome | None:
        return self._outcomes.get(key)

    def remember(self, key: Hashable, outcome: Outcome) -> None:
        with self._lock:
            if len(self._outcomes) > _MOST_REMEMBERED_VIEWS:
                self._outcomes.popitem(last=False)
            self._outcomes[key] = outcome


class Share(NamedTuple):
    """The part of a scene that a request answers for."""

    bounds: Bounds
    work: SharedWork
    probed: list[Scene]  # it gets the finest of their zooms
    lattice: Hashable  # scenes that have the same also have the same pixels, except in contested windows
    is_contested: Callable[[Window], bool]

    def near(self, parts: list[Detections]) -> list[Detections]:
        """Without the boxes that lie too far off to be joined with one of its own, or to suppress it."""
        every = Detections.concatenate(parts)
        reach = np.zeros(every.classes.max(initial=0) + 1)
        np.maximum.at(reach, every.classes, 2 * every.boxes[:, 2])
        start, stop = np.reshape(self.bounds, (2, 2))
        gaps = (np.maximum(start - part.boxes[:, :2], part.boxes[:, :2] - stop).max(1) for part in parts)
        return [part[gap < reach[part.classes]] for part, gap in zip(parts, gaps, strict=True)]


@dataclass
class SceneRequest:
    scene: Scene
    name: str
    index: int = 0  # of its source or sample
    frame: Frame | None = None
    shard: int = 0  # requests of different shards never share a batch
    series: Series | None = None
    share: Share | None = None
    scale: Zoom | None = None  # the detector chooses it, unless it is given
    wanted: "Geometry | None" = None  # if so, only the views that touch it are run
    passes: list[list[View]] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)  # per view
    limits: set[str] = field(default_factory=set)
    failure: InputError | None = None
    progress: tqdm | None = None
    detections: Detections = field(default_factory=Detections.empty)
    outlines: np.ndarray | None = None  # on the map, if the scene's pixels aren't square and so would skew them
    speed: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0))
    probed: dict[View, np.ndarray] = field(default_factory=dict)  # the network's outputs that the probe already has

    def __post_init__(self) -> None:
        self.shown = self.scene  # as the network sees it

    @property
    def view_count(self) -> int:
        return sum(map(len, self.passes))

    def is_wanted(self, window: Window) -> bool:
        if self.wanted is None or self.shown is not self.scene:
            return self.shown.has_ground(window)
        import shapely

        return bool(self.wanted.intersects(shapely.box(*window)))

    def advance(self) -> None:
        """Count a finished view on a progress bar, if the scene is large enough to want one."""
        if self.progress is None and self.view_count >= _VIEWS_WORTH_A_BAR and LOGGER.isEnabledFor(logging.INFO):
            name = Path(self.name).name
            self.progress = tqdm(desc=name, total=self.view_count, unit="tile", mininterval=0.5, delay=_PATIENCE)
        if self.progress is not None:
            self.progress.update()
