"""Labels in memory: as a file states them, and bound to an image."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jcpb_yolo.geometry import fit_boxes
from jcpb_yolo.geometry.headings import fronts_of
from jcpb_yolo.imagery.windows import Size

if TYPE_CHECKING:
    from shapely import Geometry

SLIVER = 2  # `difficult` as DOTA's tile splitters write it for a small part of an object
_LEAST_SLACK, _SLACK_AT_BORDER = 0.005, 0.1


class Shape(NamedTuple):
    points: np.ndarray  # (K, 2) with K ≥ 3
    category: str | int  # a name, or an index into the dataset's names
    difficult: int
    where: str  # file and line, for messages
    is_upright: bool = False  # its format says that it only bounds its object


@dataclass
class Annotation:
    """What a label file says about one image."""

    shapes: list[Shape]
    image_name: str | None = None  # None: the image that is named like the file
    size: Size | None = None  # the image's, if the file states it
    units: str = "pixels"  # or "shares" of the image's sides, or a coordinate system such as "EPSG:4326"
    names: list[str] = field(default_factory=list)  # the file's own class list, in its order
    format: str = ""  # its name, where the rest of the dataset needs to know it
    gsd: float | None = None  # metres per pixel, if the file states it
    source: Path = Path()  # its file, if that labels several images, and otherwise the file's folder
    split: str = ""  # if the file states it

    @property
    def is_map_layer(self) -> bool:
        return self.units not in {"pixels", "shares"}


@dataclass
class Sample:
    image: Path
    size: Size
    corners: np.ndarray  # (N, 4, 2) pixels; a quadrilateral as labelled, any other polygon as its smallest box
    classes: np.ndarray  # (N,)
    difficult: np.ndarray  # (N,) 0, 1 or SLIVER
    gsd: float | None = None  # as its label file states it
    upright: np.ndarray | None = None  # (N,) true where a label only bounds its object; None if its split has none
    ground: "Geometry | None" = None  # in pixels, the part that is labelled; None if all of it is

    @cached_property
    def boxes(self) -> np.ndarray:
        return fit_boxes(self.corners)

    @cached_property
    def fronts(self) -> np.ndarray:
        return fronts_of(self.corners)

    @property
    def has_upright(self) -> bool:
        return self.upright is not None and bool(self.upright.any())

    @property
    def is_mostly_upright(self) -> bool:
        return self.upright is not None and 2 * self.upright.sum() > len(self.upright)

    @cached_property
    def slack(self) -> np.ndarray:
        """(N,): by what share of its sides an upright label may miss its object's bounds; 0 for an oriented box."""
        is_cut = (self.corners.min(1) < 1).any(1) | (self.corners.max(1) > np.subtract(self.size, 1)).any(1)
        slack = np.where(is_cut, _SLACK_AT_BORDER, _LEAST_SLACK)
        return np.where(False if self.upright is None else self.upright, slack, 0.0)

    def moved(self, matrix: np.ndarray, size: Size) -> "Sample":
        """On another grid of pixels."""
        import shapely

        ground = shapely.transform(self.ground, lambda points: points @ matrix[:2, :2].T + matrix[:2, 2])
        return replace(self, size=size, corners=self.corners @ matrix[:2, :2].T + matrix[:2, 2], ground=ground)

    def is_labelled_at(self, points: np.ndarray) -> np.ndarray:
        import shapely

        return np.ones(len(points), bool) if self.ground is None else shapely.intersects_xy(self.ground, *points.T)

    def keep(self, chosen: np.ndarray, classes: np.ndarray | None = None) -> "Sample":
        """Only the `chosen` objects, renumbered to `classes` if given."""
        classes = self.classes if classes is None else classes
        upright = None if self.upright is None else self.upright[chosen]
        return replace(
            self,
            corners=self.corners[chosen],
            classes=classes[chosen],
            difficult=self.difficult[chosen],
            upright=upright,
        )


@dataclass
class Report:
    """Everything found wrong in a dataset, so that it can all be shown at once."""

    errors: list[str] = field(default_factory=list)  # these stop a run
    warnings: list[str] = field(default_factory=list)
