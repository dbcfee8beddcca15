"""Flips and quarter turns, of pixels and of positions."""

from typing import NamedTuple

import cv2
import numpy as np

from jcpb_yolo.imagery.channels import in_parts
from jcpb_yolo.imagery.windows import Size, Window

EXIF_ORIENTATION = 0x0112


class Turn(NamedTuple):
    """First mirror the axes, then swap them."""

    mirror_x: bool = False
    mirror_y: bool = False
    transpose: bool = False

    @classmethod
    def from_exif(cls, orientation: int | None) -> "Turn":
        """What a viewer does to the stored pixels."""
        return cls(orientation in {2, 3, 7, 8}, orientation in {3, 4, 6, 7}, orientation in {5, 6, 7, 8})

    def size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transpose else size

    def matrix(self, size: Size) -> np.ndarray:
        """(3, 3) from positions in an image of `size` to those in the turned image."""
        matrix = np.eye(3)
        for axis, is_mirrored in enumerate(self[:2]):
            if is_mirrored:
                matrix[axis, axis] = -1
                matrix[axis, 2] = size[axis]
        return matrix[[1, 0, 2]] if self.transpose else matrix

    def stored_window(self, window: Window, size: Size) -> Window:
        """Where a `window` of the turned image lies in the image of `size`."""
        back = np.linalg.inv(self.matrix(size))
        corners = np.reshape(window, (2, 2)) @ back[:2, :2].T + back[:2, 2]
        x0, y0, x1, y1 = np.sort(corners, axis=0).round().astype(int).ravel().tolist()
        return x0, y0, x1, y1

    def pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Of shape (H, W) or (H, W, channels)."""
        return in_parts(self._turned, pixels) if any(self) else pixels

    def _turned(self, pixels: np.ndarray) -> np.ndarray:
        if self.mirror_x or self.mirror_y:
            pixels = cv2.flip(pixels, -1 if self.mirror_x and self.mirror_y else int(self.mirror_x))
        return cv2.transpose(pixels) if self.transpose else pixels
