"""The scale at which a network sees a scene: objects should come out at the size that it knows.

A zoom is input pixels per source pixel. More pixels can mean more ground or more detail, so a scene's size alone
settles its zoom only if the model was trained on such images.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jcpb_yolo.config import InputProfile
from jcpb_yolo.imagery.tiling import STANDARD_TILE
from jcpb_yolo.imagery.windows import Size

STEP = math.sqrt(2)  # between the zooms that are tried
SLACK = math.sqrt(STEP)  # zooms this close are the same to a network
_MOST_STEPS_BELOW, _MOST_STEPS_ABOVE = 6, 2  # the training zoom
_MOST_ENLARGED = 4  # a coarser scene has no objects left to find
_MOST_SHRUNK_BY_IMGSZ = 2


class Zoom(NamedTuple):
    """How a scene was shown to the network."""

    zoom: float
    reason: str  # size, tile, imgsz, gsd or probe
    is_whole: bool = False  # fitted to the network's input
    tiles: int = 1

    def __str__(self) -> str:
        by = {"size": "as in training", "probe": "by probing"}.get(self.reason, f"by {self.reason}")
        return f"{'whole' if self.tiles == 1 else f'{self.tiles} tiles'} at zoom {self.zoom:.2g}, {by}"


@dataclass(frozen=True)
class ZoomRule:
    """What a model and a run's keys say about scale, before any pixel is seen."""

    profile: InputProfile
    input_size: Size
    tile: int | None = None
    gsd: float | None = None
    is_imgsz_given: bool = False

    @property
    def training_zoom(self) -> float:
        """The published weights learned DOTA at its own resolution."""
        if not self.profile.source_size:
            return 1.0
        return (self.profile.input_size or max(self.input_size)) / self.profile.source_size

    def settled(self, size: Size, scene_gsd: float | None) -> Zoom | None:
        """The scale, or None if only a look at the scene can tell."""
        profile = self.profile
        imgsz = max(self.input_size)
        gsd = self.gsd or scene_gsd
        if self.tile is not None:
            return Zoom(imgsz / self.tile, "tile") if self.tile else self.whole(size, "tile")
        span = imgsz / self.training_zoom if profile.source_size else max(imgsz, STANDARD_TILE)
        if self.is_imgsz_given and not (profile.tiled or self.gsd) and max(size) <= _MOST_SHRUNK_BY_IMGSZ * span:
            return self.whole(size, "imgsz")
        is_ordinary = max(size) <= SLACK * max(span, profile.largest_size, profile.source_size)
        usual = self.whole(size, "size") if is_ordinary and not profile.tiled else Zoom(self.training_zoom, "size")
        if gsd and profile.gsd_range:
            finest, coarsest = profile.gsd_range
            zoom = min(max(usual.zoom, gsd / coarsest), gsd / finest, _MOST_ENLARGED * max(usual.zoom, 1))
            return usual._replace(reason="gsd") if 1 / SLACK < zoom / usual.zoom < SLACK else Zoom(zoom, "gsd")
        return usual if is_ordinary or len(self._up_to_training(size)) == 1 else None

    def whole(self, size: Size, reason: str) -> Zoom:
        return Zoom(min(self.input_size[0] / size[0], self.input_size[1] / size[1]), reason, is_whole=True)

    def as_in_training(self, size: Size) -> Zoom:
        return self._up_to_training(size)[-1]

    def ladder(self, size: Size) -> list[Zoom]:
        """The scales worth trying. They go past the training zoom while that shows more of the source's detail."""
        finer = (self.training_zoom * STEP**step for step in range(1, _MOST_STEPS_ABOVE + 1))
        return [*self._up_to_training(size), *(Zoom(zoom, "probe") for zoom in finer if zoom <= SLACK)]

    def _up_to_training(self, size: Size) -> list[Zoom]:
        """From the whole scene, unless that is far too coarse."""
        whole = self.whole(size, "probe")
        top = self.training_zoom
        steps = max(round(math.log(top / whole.zoom, STEP)), 0)
        if steps > _MOST_STEPS_BELOW:
            return [Zoom(top / STEP**step, "probe") for step in range(_MOST_STEPS_BELOW, -1, -1)]
        return [whole, *(Zoom(zoom, "probe") for zoom in np.geomspace(whole.zoom, top, steps + 1)[1:].tolist())]


def describe_scale(profile: InputProfile, names: dict[int, str]) -> str:
    """What a model remembers, for `jcpb info` and the training log."""
    if not profile.source_size:
        return f"Scale: unknown. Images over {round(SLACK * STANDARD_TILE)} px are probed."
    shown = f"{profile.source_size} px {'tiles' if profile.tiled else 'images, whole,'}"
    probed = round(SLACK * max(profile.largest_size, profile.source_size))
    lines = [f"Scale: {shown} at imgsz={profile.input_size}. Images over {probed} px are probed."]
    if profile.gsd_range:
        lines.append("Ground per input pixel: {:.3g} to {:.3g} m.".format(*profile.gsd_range))
    if sizes := [
        f"{name} {size:.0f}" for name, size in zip(names.values(), profile.object_sizes, strict=False) if size
    ]:
        lines.append(f"Typical objects, in input pixels: {', '.join(sizes)}.")
    return "\n".join(lines)
