"""Reading frames from video files and cameras."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.inference.sources import Source

_INDEXED_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi"}  # these count their frames; other types only estimate
_USUAL_FPS = 30.0

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # we report failures ourselves, with the file's name


class Frame(NamedTuple):
    pixels: np.ndarray
    number: int  # in the source, counted from 1
    fps: float  # the source's
    total: int  # 0 if unknown


def read_frames(source: Source, stride: int, keep_all: bool) -> Generator[Frame, None, None]:
    """Frames 1, 1 + `stride`... A live source drops those that we are too slow for, unless `keep_all`."""
    is_file = isinstance(source.location, Path)
    if is_file and source.location.is_file() and not source.location.stat().st_size:
        raise InputError(f"{source.name} is empty")
    capture = cv2.VideoCapture(str(source.location), cv2.CAP_FFMPEG) if is_file else cv2.VideoCapture(source.location)
    try:
        if not capture.isOpened():
            raise InputError(f"{source.name} " + ("is damaged or cut short" if is_file else "can't be opened"))
        frames = _decoded(capture, source, stride)
        yield from _newest(frames, keep_all) if source.kind == "live" else frames
    finally:
        capture.release()


def _decoded(capture: Any, source: Source, stride: int) -> Iterator[Frame]:
    fps = capture.get(cv2.CAP_PROP_FPS)
    fps = fps if 0 < fps < 1000 else _USUAL_FPS
    total = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0) if source.kind == "video" else 0
    seconds = 0.0
    for count in itertools.count():
        if not capture.grab():
            break
        seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        if count % stride == 0:
            decoded, pixels = capture.retrieve()
            if not decoded:
                raise InputError(f"{source.name} is damaged at frame {count + 1}")
            yield Frame(pixels, count + 1, fps, total)
    slack = 2 if Path(source.name).suffix.lower() in _INDEXED_SUFFIXES else fps + total / 20
    # The time stamp clears videos of variable rate, whose stated count is too high.
    if not count or max(count, seconds * fps + 1) < total - slack:
        raise InputError(f"{source.name} is damaged or cut short: it ends after {count} of {total} frames")


def _newest(frames: Iterator[Frame], keep_all: bool) -> Iterator[Frame]:
    """Read on another thread, so that a camera's own buffer never makes results lag."""
    waiting: deque[Frame] = deque(maxlen=None if keep_all else 1)
    changed, stop, ended = threading.Condition(), threading.Event(), threading.Event()
    failures: list[InputError] = []

    def read() -> None:
        try:
            for frame in itertools.takewhile(lambda _: not stop.is_set(), frames):
                with changed:
                    waiting.append(frame)
                    changed.notify()
        except InputError as error:
            failures.append(error)
        finally:
            with changed:
                ended.set()
                changed.notify()

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or ended.is_set())
                if not waiting:
                    break
                frame = waiting.popleft()
            yield frame
    finally:
        stop.set()
        thread.join()
    if failures:
        raise failures[0]
