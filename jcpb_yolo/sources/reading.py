"""Opening sources as the detector's jobs. Several files are decoded at once."""

import tempfile
import time
import urllib.request
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from jcpb_yolo import processes
from jcpb_yolo.config import PixelMapping
from jcpb_yolo.detect.request import SceneRequest
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.opening import open_encoded, open_scene
from jcpb_yolo.imagery.scenes import ArrayScene, Scene
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.sources.video import read_frames
from jcpb_yolo.threads import ordered_map
from jcpb_yolo.zoom.series import Clip, FileBlock, Series

_BYTES_PER_IMAGE = 1 << 20  # a larger file counts as several in a shard
_MOST_BYTES_READ_AHEAD = 16 << 20  # a larger picture may fill the memory by itself


@dataclass
class SourceReader:
    sources: list[Source]
    scaling: PixelMapping
    on_failure: Callable[[int, InputError], None]
    readers: int  # threads
    array_series: Series | None = None
    frame_stride: int = 1
    keeps_frames: bool = False  # of a live source, also if we are too slow for them
    fps: float | None = None  # in place of the sources' own

    def shards(self, images: int) -> list[int]:
        """Each source's shard: about so many `images`, or one video."""
        return processes.shards(
            float(s.kind == "video") or max(1, _size(s) / _BYTES_PER_IMAGE) / images for s in self.sources
        )

    def requests(self, shards: dict[int, int]) -> Generator[SceneRequest, None, None]:
        """For the sources that `shards` lists by index."""
        blocks = FileBlock.for_each([s.location for s in self.sources if s.kind == "image"], self.scaling)
        own = [self.sources[index] for index in shards]
        are_small_files = all(s.kind == "image" and _size(s) < _MOST_BYTES_READ_AHEAD for s in own)
        with closing(ordered_map(self._open, own, self.readers if are_small_files else 0)) as opened:
            for (index, shard), source, (scene, milliseconds) in zip(shards.items(), own, opened, strict=True):
                if isinstance(scene, InputError):
                    self.on_failure(index, scene)
                elif scene is None:
                    yield from self._frames(index, shard)
                else:
                    series = self.array_series if source.kind == "array" else blocks.get(source.location)
                    request = SceneRequest(scene, source.name, index, None, shard, series)
                    request.speed["read"] = milliseconds
                    yield request

    def _frames(self, index: int, shard: int) -> Iterator[SceneRequest]:
        source = self.sources[index]
        clip = Clip()
        start = time.perf_counter()
        try:
            with closing(read_frames(source, self.frame_stride, self.keeps_frames, self.fps)) as frames:
                for frame in frames:
                    request = SceneRequest(
                        ArrayScene(frame.pixels, self.scaling, source.name), source.name, index, frame, shard, clip
                    )
                    request.speed["read"] = (time.perf_counter() - start) * 1000
                    yield request
                    start = time.perf_counter()
        except InputError as error:
            self.on_failure(index, error)

    def _open(self, source: Source) -> tuple[Scene | InputError | None, float]:
        """A still image's scene, or why it has none; and the milliseconds that this took."""
        start = time.perf_counter()
        try:
            scene = None if source.kind in {"video", "live"} else self._scene(source)
        except InputError as error:
            return error, 0.0
        return scene, (time.perf_counter() - start) * 1000

    def _scene(self, source: Source) -> Scene:
        if source.kind == "array":
            return ArrayScene(source.location, self.scaling, source.name)
        if source.kind == "image":
            return open_scene(source.location, self.scaling)
        if source.kind == "encoded":
            return open_encoded(source.location, source.name, self.scaling)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            file = Path(folder, Path(source.name).name)
            try:
                urllib.request.urlretrieve(source.location, file)
            except (OSError, ValueError) as error:
                raise InputError(f"{source.name} can't be fetched: {error}") from error
            return open_scene(file, self.scaling)


def _size(source: Source) -> int:
    return source.location.stat().st_size if source.kind == "image" and source.location.is_file() else 0


def stop_at_failure(index: int, error: InputError) -> None:
    """For a reader whose caller can't do without any source."""
    raise error
