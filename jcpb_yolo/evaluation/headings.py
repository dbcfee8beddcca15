"""How far found objects point from their labels' fronts."""

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.evaluation.matching import ImageMatches

_RIGHT_DEGREES = 20
_LEAST_SCORE = 0.25  # predict's default: a faint box that happens to fit is not a found object


def heading_figures(images: list[ImageMatches], found: list[Detections]) -> dict[str, float]:
    """The mean error in degrees, and the share within 20°, over the right detections that have a heading."""
    parts = [np.empty(0)]
    for image, own in zip(images, found, strict=True):
        own = own[np.argsort(-own.scores, kind="stable")]
        truth = image.matches[:, 0]
        is_found = (truth >= 0) & (own.scores > _LEAST_SCORE)
        x, y = image.sample.fronts[truth[is_found]].T
        parts.append(np.abs((own[is_found].heading_angles - np.arctan2(y, x) + np.pi) % (2 * np.pi) - np.pi))
    errors = np.degrees(np.concatenate(parts))
    errors = errors[~np.isnan(errors)]
    if not len(errors):
        return {}
    right = float((errors <= _RIGHT_DEGREES).mean())
    return {"heading_error": float(errors.mean()), "heading_within_20": right, "heading_objects": len(errors)}
