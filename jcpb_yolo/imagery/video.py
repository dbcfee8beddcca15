"""Decoding and encoding video, through PyAV."""

import errno
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import replacing
from jcpb_yolo.imagery.clock import Clock
from jcpb_yolo.imagery.windows import Size

if TYPE_CHECKING:
    import av

_USUAL_FPS = 30.0
_TIMEOUT = 15.0  # seconds that a stream may stay silent
_EXACT_DURATIONS = {"mov", "avi"}  # other containers only estimate theirs
_PACKET_SIZES = (188, 192, 204)
_PROMPT_START = {"analyzeduration": "100000", "fpsprobesize": "0"}  # frames that wait for a probe arrive late
_FRAMES_BEHIND = 8
# Browsers would otherwise take large frames for BT.709.
_H264 = {"preset": "superfast", "crf": "23", "threads": "2", "colorspace": "smpte170m"}


class Frame(NamedTuple):
    pixels: np.ndarray
    number: int  # in the source, counted from 1
    fps: float  # the source's, or a usual one to save it at
    total: int  # 0 if unknown
    time: float | None = None  # seconds since the first frame; None if the source doesn't say
    is_live: bool = False


def usable_fps(stated: Fraction | float | None) -> float:
    return float(stated) if stated and 0 < stated < 1000 else _USUAL_FPS


def decode_video(location: Path | str, name: str, stride: int) -> Generator[Frame, None, None]:
    """Frames 1, 1 + `stride`... of a file or an address, as a player shows them. An early end is an error."""
    import av

    is_file = isinstance(location, Path)
    count = 0
    options = {"protocol_whitelist": "file"} if is_file else _PROMPT_START  # a playlist in disguise reaches no host
    try:
        with av.open(str(location), options=options, timeout=None if is_file else _TIMEOUT) as container:
            if (stream := container.streams.best("video")) is None:
                raise InputError(f"{name} holds no video")
            is_live = not (is_file or container.duration)
            stream.thread_type = "SLICE" if is_live else "AUTO"  # threads that take a frame each hold frames back
            clock = Clock(container, stream, is_live)
            fps = usable_fps(clock.fps)
            reached = 0.0
            is_torn = False  # the last frame
            for packet in container.demux():  # sound too, since the stated duration is the longest stream's
                reached = max(reached, _end_time(packet))
                for frame in packet.decode() if packet.stream is stream else ():
                    time = clock.time_of(frame)
                    is_torn = frame.is_corrupt
                    if count % stride == 0:
                        yield Frame(_as_shown(frame, stream), count + 1, fps, stream.frames, time, is_live)
                    count += 1
            if is_live:
                raise InputError(f"{name}: the stream was lost after {count} frames")
            if not count or is_torn or _ends_early(container, stream, reached, fps):
                raise InputError(f"{name} is damaged or cut short: it ends after {count} frames")
    except av.FFmpegError as error:  # its own text holds the address, with any password
        if not count:
            problem = "is damaged or cut short" if is_file else "can't be opened"
            raise InputError(f"{name} {problem}: {error.strerror}") from None
        problem = "is damaged or cut short" if is_file else "was lost"
        raise InputError(f"{name} {problem} after {count} frames: {error.strerror}") from None


def _end_time(packet: "av.Packet") -> float:
    stamp = packet.dts if packet.pts is None else packet.pts
    return 0.0 if stamp is None else float((stamp + (packet.duration or 0)) * packet.time_base)


def _ends_early(container: "av.container.InputContainer", stream: "av.VideoStream", reached: float, fps: float) -> bool:
    kind = container.format.name.partition(",")[0]
    if kind == "mpegts":  # it states no length, but its packets have one
        return container.size > 0 and all(container.size % size for size in _PACKET_SIZES)
    stated = (container.duration or 0) / 1e6
    if kind == "avi":  # FFmpeg shortens a cut AVI's duration to fit, but not its count of frames
        stated = float(stream.frames * stream.time_base)
    return bool(reached < stated - (2 / fps if kind in _EXACT_DURATIONS else 1 + stated / 20))


def _as_shown(frame: "av.VideoFrame", stream: "av.VideoStream") -> np.ndarray:
    """With square pixels, and turned or mirrored as a phone notes beside the frames."""
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    pixels = frame.to_ndarray(format="bgr24", width=width, height=frame.height)
    if (display := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    a, b, _, c, d, *_ = np.frombuffer(bytes(display), np.int32).tolist()  # x' = a·x + c·y, and y' = b·x + d·y
    if abs(b) > abs(a):
        pixels = pixels.swapaxes(0, 1)
        a, d = c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


@contextmanager
def video_file(path: Path, fps: float, size: Size) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that takes over an image, for an H.264 file. Encoding has its own thread."""
    import av

    waiting = deque[Future[None]]()

    def encode(image: np.ndarray) -> None:
        image = image if image.shape[1::-1] == size else cv2.resize(image, size)
        even = cv2.copyMakeBorder(image, 0, size[1] % 2, 0, size[0] % 2, cv2.BORDER_REPLICATE)
        planes = cv2.cvtColor(even, cv2.COLOR_BGR2YUV_I420)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))

    def add_frame(image: np.ndarray) -> None:
        waiting.append(encoder.submit(encode, image))
        if len(waiting) > _FRAMES_BEHIND:
            waiting.popleft().result()

    with replacing(path) as temporary:
        try:
            with av.open(str(temporary.absolute()), "w", options={"movflags": "+faststart"}) as container:
                stream: av.VideoStream = container.add_stream(
                    "libx264", Fraction(fps).limit_denominator(1001), options=_H264
                )
                stream.width, stream.height = (side + side % 2 for side in size)
                with ThreadPoolExecutor(1) as encoder:
                    yield add_frame
                for future in waiting:
                    future.result()
                container.mux(stream.encode())
        except av.FFmpegError as error:
            raise OSError(error.errno or errno.EIO, error.strerror) from error
