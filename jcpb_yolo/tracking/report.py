"""A video's traffic on one page: the paths over the ground, the turning counts and the speeds."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from jcpb_yolo.imagery.windows import Size, scaled_size
from jcpb_yolo.pages import as_jpeg_text, write_page
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.overlay import Pen
from jcpb_yolo.tracking.tables import Row, Units
from jcpb_yolo.tracking.trajectory import Trajectory

_SIDE = 1280  # px
_DIMMED = 0.6


class Report:
    def __init__(self, name: str, counter: TrafficCounter) -> None:
        self._name = name
        self._counter = counter
        self._paths: Pen | None = None

    def set_ground(self, image: np.ndarray, size: Size, pose: np.ndarray) -> None:
        """A frame, with the matrix from it to the frame that was drawn on."""
        gain = _SIDE / max(size)
        scale = np.diag([gain, gain, 1])
        shrunk = cv2.resize(image, scaled_size(size, gain), interpolation=cv2.INTER_AREA)
        self._ground = cv2.warpPerspective(shrunk, scale @ pose @ np.linalg.inv(scale), shrunk.shape[1::-1])
        self._scale = scale
        self._paths = self._paths or Pen(np.zeros_like(self._ground), scale)

    def add(self, trajectory: Trajectory) -> None:
        """Its hue shows the way that it went."""
        if self._paths and trajectory.path > 0:
            hue = np.array([[[trajectory.direction / 2, 200, 255]]], np.uint8)
            blue, green, red = cv2.cvtColor(hue, cv2.COLOR_HSV2BGR)[0, 0].tolist()
            self._paths.stroke(trajectory.pixels, (blue, green, red))

    def write(self, path: Path, tables: dict[str, list[Row]]) -> None:
        assert self._paths
        counter = self._counter
        paths = self._paths.image
        picture = (paths + _DIMMED * self._ground * (1 - paths.max(2, keepdims=True) / 255)).clip(0, 255)
        pen = Pen(picture.astype(np.uint8), self._scale)
        for mark in counter.marks:
            pen.mark(mark, mark.name)
        rows = {name.removesuffix(".csv"): own[1:] for name, own in tables.items()}
        turns = Counter[tuple[object, ...]]()
        for kind, origin, destination, _, count, *_ in rows.get("routes", []):
            turns.update({(kind, origin, destination): count})
        duration = counter.coverage.duration
        write_page(
            path,
            "traffic.html",
            title=f"Traffic in {Path(self._name).name}",
            picture=as_jpeg_text(pen.image),
            duration=duration,
            counted=counter.coverage.counted_seconds(0, duration),
            calibration=counter.ground.calibration,
            unit=Units.of(counter.ground.is_metric).speed_text,
            marks=counter.marks,
            turns=turns,
            **rows,
        )
