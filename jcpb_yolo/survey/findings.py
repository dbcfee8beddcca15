"""What was found on one raster, kept on disk until all of them can be compared on the map."""

import io
import tempfile
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from jcpb_yolo.files import named_write_errors
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import PredictSettings

_MOST_IN_HAND = 32  # rasters


class Findings(NamedTuple):
    outlines: np.ndarray  # (N, 4, 2) in the globe's longitude and latitude; where there is a front, it comes first
    scores: np.ndarray
    classes: np.ndarray
    heading_conf: np.ndarray  # 0 without a front
    is_listed: np.ndarray  # it passes the run's filters; the rest only show that something is there
    is_own: np.ndarray  # its centre lies on this raster's ground, and not just beside it
    ground: shapely.Geometry

    @property
    def centres(self) -> np.ndarray:
        return self.outlines.mean(1)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        for array in (*self[:-1], np.frombuffer(self.ground.wkb, np.uint8)):
            np.save(file, array)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Findings":
        file = io.BytesIO(content)
        *arrays, outline = (np.load(file) for _ in cls._fields)
        ground = shapely.from_wkb(outline.tobytes())
        shapely.prepare(ground)
        return cls._make([*arrays, ground])


class Spool(Output[PredictSettings]):
    """Each raster's findings, by its name."""

    spans_the_run = has_fixed_names = True

    def start(self) -> None:
        self._file = self._open.enter_context(tempfile.TemporaryFile(dir=self.folder))  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self.get = lru_cache(_MOST_IN_HAND)(self._read)

    def write(self, prediction: Prediction) -> None:
        start = self._file.seek(0, io.SEEK_END)
        with named_write_errors(self.folder):
            self._places[prediction.source.name] = start, self._file.write(prediction.record)
            self._file.flush()

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def _read(self, name: str) -> Findings:
        start, length = self._places[name]
        self._file.seek(start)
        return Findings.from_bytes(self._file.read(length))
