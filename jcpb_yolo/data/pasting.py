"""`copy_paste=`: objects from another view, laid on free ground."""

import cv2
import numpy as np

from jcpb_yolo.data.objects import Objects, joined
from jcpb_yolo.geometry import box_corners, enclosing_boxes, rotated_iou, transform_boxes
from jcpb_yolo.geometry.headings import transform_headings
from jcpb_yolo.imagery.windows import clipped_window

# An object brings some ground along, and that fades out: a seam at its box's edge would give the box away.
_LEAST_MARGIN, _MOST_MARGIN = 3.0, 9.0  # px


def mirrored(image: np.ndarray, objects: Objects) -> tuple[np.ndarray, Objects]:
    matrix = np.array([[-1.0, 0, image.shape[1]], [0, 1, 0]])
    boxes = transform_boxes(objects.boxes, matrix)
    ignored = transform_boxes(objects.ignored, matrix)
    headings = None if objects.headings is None else transform_headings(objects.headings, matrix)
    return image[:, ::-1].copy(), objects._replace(boxes=boxes, ignored=ignored, headings=headings)


def paste(
    image: np.ndarray, objects: Objects, donor: np.ndarray, offered: Objects, share: float, rng: np.random.Generator
) -> Objects:
    """Copy about `share` of the donor's free objects to the same places in `image`. Returns all of its objects."""
    margins = rng.uniform(_LEAST_MARGIN, _MOST_MARGIN, len(offered.boxes))
    patches = offered.boxes.copy()
    patches[:, 2:4] += 2 * margins[:, None]
    covers_another = _overlaps(patches, objects).any(1)
    brings_another = _overlaps(patches, offered).sum(1) > 1
    is_chosen = ~covers_another & ~brings_another & (rng.random(len(patches)) < share)
    for patch, margin in zip(patches[is_chosen], margins[is_chosen], strict=True):
        _blend(image, donor, patch, margin)
    return joined([objects, offered.only(is_chosen)])


def _overlaps(patches: np.ndarray, objects: Objects) -> np.ndarray:
    return rotated_iou(patches, np.concatenate([objects.boxes, objects.ignored])) > 0


def _blend(image: np.ndarray, donor: np.ndarray, patch: np.ndarray, margin: float) -> None:
    bounds = enclosing_boxes(patch[None])[0]
    x0, y0, x1, y1 = clipped_window(bounds[:2] - 2, bounds[2:] + 2, image.shape[1::-1])
    mask = np.zeros((y1 - y0, x1 - x0), np.uint8)
    corners = box_corners(patch[None])[0] - (x0 + 0.5, y0 + 0.5)
    cv2.fillConvexPoly(mask, corners.round().astype(np.int32), 1)
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3)
    opacity = np.minimum(depth / (margin - 1), 1)[..., None]
    part = image[y0:y1, x0:x1]
    part[:] = (opacity * donor[y0:y1, x0:x1] + (1 - opacity) * part).round()
