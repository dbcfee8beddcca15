"""The time in a video that could not be counted. It is never reported as time without traffic."""

from collections import Counter
from typing import NamedTuple

import numpy as np

CAMERA_LOST = "the ground could not be followed"
TOO_FAR_APART = "the frames are too far apart to follow the objects"
AMBIGUOUS = "the frames are too far apart to tell like objects from each other"


class Gap(NamedTuple):
    start: float
    stop: float
    cause: str


class Coverage:
    def __init__(self) -> None:
        self.duration = 0.0
        self._gaps: list[Gap] = []

    def advance(self, time: float, cause: str) -> None:
        """To the next frame. With a `cause`, the time since the last is not counted."""
        if cause:
            self.leave_out(self.duration, time, cause)
        self.duration = time

    def leave_out(self, start: float, stop: float, cause: str) -> None:
        last = self._gaps[-1] if self._gaps else None
        if last and last.cause == cause and last.start <= start <= last.stop:
            self._gaps[-1] = last._replace(stop=max(stop, last.stop))
        elif stop > start:
            self._gaps.append(Gap(float(start), float(stop), cause))

    def gaps(self) -> list[Gap]:
        """In the order of time, with none overlapping another."""
        gaps: list[Gap] = []
        for gap in sorted(self._gaps):
            if gaps and gap.start <= gaps[-1].stop and gap.cause == gaps[-1].cause:
                gaps[-1] = gaps[-1]._replace(stop=max(gap.stop, gaps[-1].stop))
            elif not gaps or gap.stop > gaps[-1].stop:
                gaps.append(gap._replace(start=max(gap.start, gaps[-1].stop if gaps else 0.0)))
        return gaps

    def are_counted(self, times: np.ndarray) -> np.ndarray:
        edges = np.array([gap[:2] for gap in self.gaps()]).ravel()
        return np.searchsorted(edges, times) % 2 == 0

    def counted_seconds(self, start: float, stop: float) -> float:
        return stop - start - sum(max(min(stop, gap.stop) - max(start, gap.start), 0) for gap in self.gaps())

    def main_cause(self) -> str:
        seconds = Counter[str]()
        for gap in self.gaps():
            seconds.update({gap.cause: gap.stop - gap.start})
        return max(seconds, key=seconds.__getitem__, default="")
