"""Reading frames from video files and cameras."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import cv2

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.video import Frame, decode_video, usable_fps
from jcpb_yolo.sources.finding import Source


def read_frames(source: Source, stride: int, keep_all: bool) -> Generator[Frame, None, None]:
    """Frames 1, 1 + `stride`... A live source drops those that we are too slow for, unless `keep_all`."""
    location = source.location
    is_live = source.kind == "live"
    if isinstance(location, Path) and location.is_file() and not location.stat().st_size:
        raise InputError(f"{source.name} is empty")
    if isinstance(location, int):
        frames = _camera_frames(source, stride)
    else:
        frames = decode_video(location, source.name, stride, is_live)
    with closing(frames):
        yield from _newest(frames, keep_all) if is_live else frames


def _camera_frames(source: Source, stride: int) -> Generator[Frame, None, None]:
    """Through OpenCV, which finds a camera by its number on every system."""
    capture = cv2.VideoCapture(source.location)
    try:
        if not capture.isOpened():
            raise InputError(f"{source.name} can't be opened")
        fps = usable_fps(capture.get(cv2.CAP_PROP_FPS))
        start = None
        for count in itertools.count():
            is_read, pixels = capture.read()
            if not is_read:
                raise InputError(f"{source.name} was lost after {count} frames")
            start = start or time.monotonic()
            if count % stride == 0:
                yield Frame(pixels, count + 1, fps, 0, time.monotonic() - start)
    finally:
        capture.release()


def _newest(frames: Iterator[Frame], keep_all: bool) -> Iterator[Frame]:
    """Read on another thread, so that a camera's own buffer never makes results lag."""
    waiting: deque[Frame] = deque(maxlen=None if keep_all else 1)
    changed = threading.Condition()
    stop = threading.Event()
    ended = threading.Event()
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
