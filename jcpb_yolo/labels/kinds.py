"""Which labels are upright: they only bound their objects, and don't say how those lie.

Some formats say so. In the others an unturned box may be either, so its whole source decides: the file, or the folder
of files.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from jcpb_yolo.labels.annotations import Annotation, Report, Sample

_SLOPE = 1e-4
_FEWEST_UNTURNED = 20  # boxes; fewer may well all lie straight, in a dataset whose other boxes are turned
_FEWEST_IMAGES = 10
_DOUBTFUL, _REMARKABLE = 0.8, 0.4  # shares of a source's images that have no turned box


def with_kinds(
    splits: dict[str, list[Sample]], annotations: dict[Path, Annotation], stated: str, report: Report
) -> dict[str, list[Sample]]:
    """`stated` is upright or oriented, if the user has said. A split without upright labels gets `upright=None`."""
    samples = {sample.image: sample for own in splits.values() for sample in own if len(sample.classes)}
    sources = defaultdict(list)
    for sample in samples.values():
        if not sample.is_mostly_upright:
            sources[annotations[sample.image].source].append(sample)
    unturned = {image for image, sample in samples.items() if _is_unturned(sample)}
    has_turned = len(unturned) < len(samples)
    upright = set()
    for source, own in sources.items():
        straight = [sample for sample in own if sample.image in unturned]
        if stated == "upright" or (not stated and _is_upright_source(source, own, straight, has_turned, report)):
            upright |= {sample.image for sample in straight}

    def settled(sample: Sample) -> np.ndarray:
        assert sample.upright is not None
        return (sample.upright | (sample.image in upright)) & (stated != "oriented")

    result = {}
    for split, own in splits.items():
        flags = list(map(settled, own))
        has_upright = any(flag.any() for flag in flags)
        result[split] = [replace(s, upright=flag if has_upright else None) for s, flag in zip(own, flags, strict=True)]
    return result


def describe_kinds(samples: list[Sample]) -> str:
    upright = sum(int(sample.upright.sum()) for sample in samples if sample.upright is not None)
    oriented = sum(len(sample.classes) for sample in samples) - upright
    return " and ".join(f"{count} {kind}" for count, kind in ((upright, "upright"), (oriented, "oriented")) if count)


def _is_upright_source(
    source: Path, samples: list[Sample], straight: list[Sample], has_turned: bool, report: Report
) -> bool:
    if len(straight) == len(samples):
        is_upright = not has_turned or sum(len(sample.classes) for sample in samples) >= _FEWEST_UNTURNED
        if is_upright:
            report.warnings.append(
                f"{source}: every box is upright, so angles are learned and not read. If the objects really lie so, "
                "set labels=oriented; if they were drawn turned, the export has lost their rotation"
            )
        return is_upright
    if len(samples) >= _FEWEST_IMAGES and len(straight) > _REMARKABLE * len(samples):
        problems = report.errors if len(straight) > _DOUBTFUL * len(samples) else report.warnings
        problems.append(
            f"{source}: {len(straight)} of {len(samples)} images have no turned box. Set labels=upright if those boxes "
            "only bound their objects, or labels=oriented if the objects really lie so"
        )
    return False


def _is_unturned(sample: Sample) -> bool:
    edges = np.abs(sample.corners - np.roll(sample.corners, 1, axis=1))
    return bool((edges.min(-1) <= _SLOPE * edges.max(-1)).all())
