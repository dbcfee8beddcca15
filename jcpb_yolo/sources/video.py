"""Reading frames from video files and cameras."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from pathlib import Path, PurePath

import cv2

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import name_order
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.video import Frame, decode_video, usable_fps
from jcpb_yolo.sources.finding import Source


def read_frames(source: Source, stride: int, keep_all: bool, fps: float | None) -> Generator[Frame, None, None]:
    """Frames 1, 1 + `stride`... A live source drops those that we are too slow for, unless `keep_all`.

    `fps` replaces the source's own clock.
    """
    location = source.location
    if isinstance(location, Path) and location.is_file() and not location.stat().st_size:
        raise InputError(f"{source.name} is empty")
    if isinstance(location, int):
        frames = _camera_frames(source, stride)
    elif isinstance(location, tuple):
        frames = _picture_frames(location, stride)
    else:
        frames = decode_video(location, source.name, stride)
    with closing(frames):
        first = next(frames)
        every = itertools.chain([first], frames)
        with closing(_newest(every, keep_all)) if first.is_live else nullcontext(every) as wanted:
            for frame in wanted:
                yield frame._replace(fps=fps, time=(frame.number - 1) / fps) if fps else frame


def as_videos(sources: list[Source]) -> list[Source]:
    """With each folder's pictures as the frames of one video, in the order of the numbers in their names."""
    folders: dict[Path, list[Source]] = {}
    for source in sources:
        if source.kind == "image":
            folders.setdefault(source.location.parent, []).append(source)
    videos = [source for source in sources if source.kind != "image"]
    is_alone = len(folders) == 1 and not videos
    for folder, own in folders.items():
        files = tuple(sorted((source.location for source in own), key=name_order))
        output = own[0].output.parent if own[0].output.parent.name else PurePath(folder.name or "frames")
        videos.append(Source("video", files, str(folder), output, is_alone))
    return videos


def _picture_frames(files: tuple[Path, ...], stride: int) -> Generator[Frame, None, None]:
    for index in range(0, len(files), stride):
        with open_scene(files[index], PixelMapping()) as scene:
            yield Frame(scene.read(), index + 1, usable_fps(None), len(files))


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
                yield Frame(pixels, count + 1, fps, 0, time.monotonic() - start, is_live=True)
    finally:
        capture.release()


def _newest(frames: Iterator[Frame], keep_all: bool) -> Generator[Frame, None, None]:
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
