"""Whether two rasters show the same thing inside a box. If they do, a box that only one of them got is no change."""

import cv2
import numpy as np

from jcpb_yolo.imagery.channels import grey_of
from jcpb_yolo.imagery.warping import warped
from jcpb_yolo.imagery.windows import corners_of
from jcpb_yolo.survey.pairing import MOST_SHIFT
from jcpb_yolo.survey.rasters import MappedRaster, OpenRasters

_CONTEXT = 32  # px around the box, by which the rasters are laid on each other
_LONGEST = 64  # px; a longer box is compared shrunk
_SAME = 0.85  # correlation


def look_the_same(outline: np.ndarray, raster: MappedRaster, other: MappedRaster, scenes: OpenRasters) -> bool:
    """`outline` (4, 2) is in longitude and latitude."""
    corners = raster.georeference.of_degrees(outline)
    step = max(np.ptp(corners, axis=0).max() / _LONGEST, other.gsd / raster.gsd, 1.0)  # source pixels for each of ours
    margin = _CONTEXT + MOST_SHIFT
    start = np.floor(corners.min(0) - margin * step)
    width, height = (np.ptp(corners, axis=0) / step + 2 * margin).astype(int).tolist()
    places = start + corners_of((0, 0, width, height)) * step
    own = _blurred_grey(warped(scenes[raster], places, (width, height)))
    theirs = _blurred_grey(warped(scenes[other], raster.georeference.onto(other.georeference, places), (width, height)))
    own = own[MOST_SHIFT:-MOST_SHIFT, MOST_SHIFT:-MOST_SHIFT]
    x, y = cv2.minMaxLoc(cv2.matchTemplate(theirs, own, cv2.TM_CCOEFF_NORMED))[3]
    theirs = theirs[y : y + own.shape[0], x : x + own.shape[1]]
    mask = np.zeros(own.shape, np.uint8)
    cv2.fillConvexPoly(mask, ((corners - start) / step - MOST_SHIFT).round().astype(np.int32), 1)
    is_inside = cv2.dilate(mask, np.ones((3, 3))) > 0
    one, two = (values - values.mean() for values in (own[is_inside], theirs[is_inside]))
    return bool(one @ two > _SAME * np.linalg.norm(one) * np.linalg.norm(two))


def _blurred_grey(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey_of(image).astype(np.float32), (0, 0), 0.8)
