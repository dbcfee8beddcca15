"""`result.obb`, with the attributes of Ultralytics' `OBB`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import box_corners, enclosing_boxes
from jcpb_yolo.geometry.arrays import as_float64, is_tensor
from jcpb_yolo.results.arrays import Array, Values


class OrientedBoxes:
    """An image's oriented boxes, best first."""

    data: Array
    """(N, 7): `xywhr`, `conf` and `cls`. When tracking, `id` comes before `conf`."""

    def __init__(self, data: Array, orig_shape: tuple[int, int], vectors: Array | None = None) -> None:
        """`vectors` (N, 2) point to the fronts, if the model knows fronts."""
        self.data = _as_rows(data)
        self.orig_shape = orig_shape
        self.vectors = None if vectors is None else _as_rows(vectors)

    @property
    def xywhr(self) -> Array:
        """(N, 5): centre, length and width in pixels, and θ in [−π/2, π/2)."""
        return self.data[:, :5]

    @property
    def conf(self) -> Array:
        return self.data[:, -2]

    @property
    def cls(self) -> Array:
        return self.data[:, -1]

    @property
    def is_track(self) -> bool:
        return self.data.shape[1] == 8

    @property
    def id(self) -> Array | None:
        """Each box's track, when tracking."""
        return self.data[:, 5] if self.is_track else None

    @property
    def xyxyxyxy(self) -> Array:
        """(N, 4, 2): the corners."""
        return self._like_data(self._corners)

    @property
    def xyxyxyxyn(self) -> Array:
        """The corners, as shares of the image's sides."""
        return self._like_data(self._corners / self.orig_shape[::-1])

    @property
    def xyxy(self) -> Array:
        """(N, 4): the upright boxes around them."""
        return self._like_data(enclosing_boxes(self.detections.boxes))

    @property
    def heading(self) -> Array | None:
        """Radians toward the front in [−π, π), measured like θ, if the model knows fronts; NaN for a class without."""
        return None if self.vectors is None else self._like_data(self.detections.heading_angles)

    @property
    def heading_conf(self) -> Array | None:
        return None if self.vectors is None else self._like_data(self.detections.heading_confidences)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def detections(self) -> Detections:
        headings = None if self.vectors is None else as_float64(self.vectors)
        return replace(Detections.from_table(as_float64(self.data)), headings=headings)

    def cpu(self) -> "OrientedBoxes":
        return self._mapped(lambda values: values.cpu() if is_tensor(values) else values)

    def numpy(self) -> "OrientedBoxes":
        return self.cpu()._mapped(np.asarray)

    def cuda(self) -> "OrientedBoxes":
        return self.to("cuda")

    def to(self, *args: object, **kwargs: object) -> "OrientedBoxes":
        """As tensors, moved or converted as by torch's `to`."""
        if isinstance(self.data, Values) and [*args, *kwargs.values()] == ["cpu"]:  # there may be no torch
            return self
        import torch

        return self._mapped(lambda values: torch.as_tensor(values).to(*args, **kwargs))  # type: ignore[call-overload]

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator["OrientedBoxes"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: object) -> "OrientedBoxes":
        return self._mapped(lambda values: values[index])

    def __repr__(self) -> str:
        return f"OrientedBoxes, as x, y, w, h, θ, {'id, ' if self.is_track else ''}conf and cls:\n{self.data}"

    @property
    def _corners(self) -> np.ndarray:
        return box_corners(self.detections.boxes)[:, [2, 1, 0, 3]]  # in Ultralytics' order

    def _mapped(self, function: Callable[[Any], Any]) -> "OrientedBoxes":
        vectors = None if self.vectors is None else function(self.vectors)
        return OrientedBoxes(function(self.data), self.orig_shape, vectors)

    def _like_data(self, values: np.ndarray) -> Array:
        data: Any = self.data
        if is_tensor(data):
            return cast(Array, data.new_tensor(values))
        return values.astype(data.dtype).view(type(data))


def _as_rows(values: Array) -> Array:
    return values[None] if len(values.shape) == 1 else values
