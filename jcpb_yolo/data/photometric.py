"""Augmentations that change pixel values and leave boxes alone."""

import warnings
from typing import Any

import cv2
import numpy as np

from jcpb_yolo.errors import InputError, did_you_mean


def jitter_hsv(image: np.ndarray, gains: tuple[float, float, float], rng: np.random.Generator) -> np.ndarray:
    """Shift hue, and scale saturation and value, each by up to its gain."""
    if not any(gains):
        return image
    hue, saturation, value = rng.uniform(-1, 1, 3) * gains
    levels = np.arange(256)
    table = np.stack([(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value)], -1)
    hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


def build_transforms(entries: list[dict[str, dict[str, Any]]]) -> Any:
    """An albumentations pipeline of exactly these transforms, or None if there are none."""
    if not entries:
        return None
    import albumentations

    allowed = {
        name: kind
        for name, kind in vars(albumentations).items()
        if isinstance(kind, type) and issubclass(kind, albumentations.ImageOnlyTransform)
    }
    transforms = []
    for name, arguments in (item for entry in entries for item in entry.items()):
        if name not in allowed:
            raise InputError(
                f"augmentations: '{name}' is not a pixel-level albumentations transform.{did_you_mean(name, allowed)}"
                " For geometry, use degrees=, scale=, translate=, shear= and the flips, which keep boxes right."
            )
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "Argument.* not valid")  # a misspelt argument would only warn
                transforms.append(allowed[name](**arguments))
        except (TypeError, ValueError, UserWarning) as error:
            raise InputError(f"augmentations: {name}: {error}") from error
    return albumentations.Compose(transforms)
