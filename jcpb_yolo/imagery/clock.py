"""When each frame of a video was taken."""

import time
from fractions import Fraction
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import av

_UNTIMED = {"mjpeg", "mpjpeg", "jpeg_pipe", "image2pipe"}  # FFmpeg takes these for 25 frames a second
_LONGEST_PAUSE = 10.0  # seconds; in a format made of parts, FFmpeg's own tools take more for the start of another
_MOST_LATE = 0.2  # seconds, that a network may hold a frame up


class Clock:
    """Time runs on where the stamps start again. A live source's never falls behind the wall's."""

    def __init__(self, container: "av.container.InputContainer", stream: "av.VideoStream", is_live: bool) -> None:
        from av.format import Flags

        flags = Flags(container.format.flags)
        self.fps: Fraction | None = stream.average_rate or stream.guessed_rate
        if Flags.no_timestamps in flags:  # a bare stream has a rate only if its encoder wrote one in
            self.fps = stream.codec_context.framerate
        if container.format.name in _UNTIMED:
            self.fps = None
        self._has_stamps = container.format.name not in _UNTIMED and Flags.no_timestamps not in flags
        self._has_parts = Flags.ts_discont in flags
        self._is_live = is_live
        self._first_arrival: float | None = None
        self._stamp: float | None = None
        self._time = 0.0

    def time_of(self, frame: "av.VideoFrame") -> float | None:
        """Seconds since the first frame. Give it every frame, as it arrives."""
        stamp = frame.time if self._has_stamps else None
        step = self._step(stamp)
        self._stamp = stamp
        if self._first_arrival is None:
            self._first_arrival = time.monotonic()
        elif self._is_live:
            arrival = time.monotonic() - self._first_arrival
            is_on_time = step is not None and self._has_stamps and arrival < self._time + step + _MOST_LATE
            self._time = self._time + step if step and is_on_time else max(arrival, self._time)
        else:
            self._time += step or 0.0
        return self._time if self._is_live or self._has_stamps or self.fps else None

    def _step(self, stamp: float | None) -> float | None:
        if stamp is not None and self._stamp is not None:
            step = stamp - self._stamp
            if step > 0 and not (self._has_parts and step > _LONGEST_PAUSE):
                return step
        return float(1 / self.fps) if self.fps else None
