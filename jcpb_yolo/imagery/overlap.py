"""Whether two pictures show the same ground, as neighbouring frames of a video do."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.channels import grey_of
from jcpb_yolo.imagery.opening import image_bands, image_size, is_raster, open_scene
from jcpb_yolo.imagery.scenes import Scene

_SIDE = 128
_LARGEST_FRAME = 7680 * 4320
_LEAST_SHARED = 0.1  # of a picture's area
_LEAST_EVIDENCE = 15.0  # correlation × √pixels; unrelated pictures of one dataset give 4 to 8


class Overlaps:
    """Remembers the last few pictures, since frames are compared with their neighbours."""

    def __init__(self) -> None:
        self._detail = lru_cache(maxsize=4096)(_detail)

    def between(self, first: Path, second: Path) -> bool:
        """Under any shift, and the slight turn or zoom of a camera from one frame to the next."""
        a, b = self._detail(first), self._detail(second)
        if a is None or b is None:
            return False
        padded = cv2.copyMakeBorder(b.astype(np.float32), *[_SIDE - 1] * 4, cv2.BORDER_CONSTANT)
        products = cv2.matchTemplate(padded, a.astype(np.float32), cv2.TM_CCORR)
        shared = _SIDE - np.abs(np.arange(1 - _SIDE, _SIDE))
        pixels = np.outer(shared, shared)
        return bool((products / np.sqrt(pixels))[pixels > _LEAST_SHARED * _SIDE**2].max() > _LEAST_EVIDENCE)


def open_in_grey(path: Path) -> Scene:
    """With whatever bands it has first, since only its brightness is wanted."""
    return open_scene(path, PixelMapping(image_bands(path).every[:3] if is_raster(path) else None, antialias=True))


def _detail(path: Path) -> np.ndarray | None:
    """The sign of a thumbnail's fine detail, which no brightness, contrast or single bright object sways."""
    try:
        if np.prod(image_size(path)) > _LARGEST_FRAME:
            return None
        with open_in_grey(path) as scene:
            grey = grey_of(scene.read(size=(_SIDE, _SIDE))).astype(np.float32)
    except InputError:  # whatever uses the picture reports it
        return None
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 1.5)
    return (np.sign(detail) * (np.abs(detail) > 0.25)).astype(np.int8)
