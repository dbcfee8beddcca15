"""Whether the labels' first edges say where their objects' fronts are."""

import numpy as np

from jcpb_yolo.config import name_key
from jcpb_yolo.errors import InputError, bullet_list, did_you_mean
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.runtime import LOGGER

_MOST_COMPARED, _FEWEST_PAIRS = 1000, 10
_SAME_AXIS = np.cos(2 * np.radians(10))
_MOST_AGREEING = 0.85  # objects that lie alike point opposite ways about half the time
_FEWEST_FOR_A_SIDE, _MOST_TO_ONE_SIDE = 30, 0.97
_SLENDER = 2.0
_FEWEST_SLENDER = 10
_LEAST_ON_THE_END = 0.8


def frontless_classes(samples: list[Sample], names: dict[int, str], wanted: bool | list[str]) -> tuple[int, ...]:
    """The classes to leave out: those that `wanted` doesn't list, or else those whose labels show no front."""
    if isinstance(wanted, list):
        indices = {name_key(name): index for index, name in names.items()}
        if unknown := [name for name in wanted if name_key(name) not in indices]:
            raise InputError(f"heading: there is no class '{unknown[0]}'.{did_you_mean(unknown[0], names.values())}")
        return tuple(sorted(names.keys() - {indices[name_key(name)] for name in wanted}))
    boxes, fronts, classes = (
        np.concatenate([getattr(s, key) for s in samples]) for key in ("boxes", "fronts", "classes")
    )
    causes = {index: _cause(boxes[classes == index], fronts[classes == index]) for index in names}
    lines = bullet_list([f"{names[index]}: {cause}" for index, cause in causes.items() if cause])
    if all(causes.values()):
        advice = "If they are right all the same, name the classes: heading=[ship]"
        raise InputError(
            f"heading=True takes each label's first edge as the front, but these show none:{lines}\n{advice}"
        )
    if lines:
        LOGGER.info(f"These classes get no heading:{lines}")
    return tuple(index for index, cause in causes.items() if cause)


def _cause(boxes: np.ndarray, fronts: np.ndarray) -> str:
    if not len(boxes):
        return "it has no objects"
    chosen = np.random.default_rng(0).permutation(len(boxes))[:_MOST_COMPARED]
    boxes, fronts = boxes[chosen], fronts[chosen]
    is_slender = boxes[:, 2] > _SLENDER * boxes[:, 3]
    is_on_the_end = np.abs(np.cos(np.arctan2(fronts[:, 1], fronts[:, 0]) - boxes[:, 4])) > np.sqrt(0.5)
    if (
        is_slender.sum() >= max(_FEWEST_SLENDER, len(boxes) / 4)
        and is_on_the_end[is_slender].mean() < _LEAST_ON_THE_END
    ):
        return f"the first edge is a long side in {1 - is_on_the_end[is_slender].mean():.0%} of the slender boxes"
    lie_alike = np.triu(np.cos(2 * (boxes[:, 4:] - boxes[:, 4])) > _SAME_AXIS, 1)
    agree = (fronts @ fronts.T)[lie_alike] > np.sqrt(0.5)
    if len(agree) >= _FEWEST_PAIRS and agree.mean() > _MOST_AGREEING:
        return "boxes that lie alike nearly all start at the same corner, as when a tool has sorted the corners"
    ahead = fronts @ fronts.mean(0) > -0.1 * np.linalg.norm(fronts.mean(0))
    if len(fronts) >= _FEWEST_FOR_A_SIDE and ahead.mean() > _MOST_TO_ONE_SIDE:
        return "the first edges all face one half of the image, as when a tool has sorted the corners"
    return ""
