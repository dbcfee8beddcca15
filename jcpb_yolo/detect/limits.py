"""Telling the user of limits that cost boxes."""

from collections.abc import Iterable

import numpy as np

from jcpb_yolo.runtime import LOGGER

_WARNINGS = {
    "max_det": "more than max_det={max_det} boxes, or an export's limit; the weakest were cut",
    "nms_candidates": "more boxes than the export's NMS holds; the weakest were cut. Raise nms_candidates= in export",
    "nms_depth": "boxes overlap too much for the export's NMS, so a few may be doubled or lost; raise nms_depth= in "
    "export, or leave out nms=True",
}


def limits_reached(output: np.ndarray, found: int) -> set[str]:
    """From one image's final boxes. Our NMS graph puts its notices into the last row, if that is padding."""
    if output[-1, 4] > 0:
        return {"max_det"} if found == len(output) else set()
    return {key for key, flag in zip(("nms_candidates", "nms_depth"), output[-1], strict=False) if flag == 1}


def warn_of_limits(reached: Iterable[tuple[str, str]], max_det: int) -> None:
    """`reached` pairs each limit's key with the name of a source."""
    by_key: dict[str, list[str]] = {}
    for key, name in dict.fromkeys(reached):
        by_key.setdefault(key, []).append(name)
    for key, names in by_key.items():
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        LOGGER.warning(f"{names[0]}{more}: {_WARNINGS[key].format(max_det=max_det)}.")
