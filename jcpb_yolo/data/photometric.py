"""Augmentations that change pixel values and leave boxes alone."""

import math
import warnings
from typing import TYPE_CHECKING

import cv2
import numpy as np

from jcpb_yolo.errors import InputError, did_you_mean

if TYPE_CHECKING:
    import albumentations

_LUMA = np.array([0.114, 0.587, 0.299])  # of blue, green and red
_AROUND_GREY = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]]) / math.sqrt(3)  # a quarter turn of hue


def jitter_colour(image: np.ndarray, gains: tuple[float, float, float], rng: np.random.Generator) -> np.ndarray:
    """Turn hue, and scale saturation and value, each by up to its gain. One matrix takes a tenth of the time of HSV."""
    if not any(gains):
        return image
    hue, saturation, value = rng.uniform(-1, 1, 3) * gains
    grey = np.tile(_LUMA, (3, 1))
    angle = 2 * math.pi * hue
    colour = math.cos(angle) * (np.eye(3) - grey) + math.sin(angle) * _AROUND_GREY
    return cv2.transform(image, (1 + value) * (grey + (1 + saturation) * colour))


def build_transforms(entries: list[dict[str, dict[str, object]]]) -> "albumentations.Compose | None":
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
