"""Checking an export against the PyTorch model that it came from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from jcpb_yolo.geometry import box_corners, rotated_iou
from jcpb_yolo.inference.detector import Network
from jcpb_yolo.inference.selection import Selection

_COMPARED_CELLS = 20  # per image, the highest-scoring
_SAME_BOX_IOU = 0.99


@dataclass
class Difference:
    pixels: float = 0.0  # the farthest that a corner moved
    score: float = 0.0
    boxes: int = 0  # final boxes, on whichever side has more
    same_boxes: int = 0

    def __str__(self) -> str:
        text = f"corners differ by at most {self.pixels:.3g} px and scores by {self.score:.2g}"
        return text + f"; {self.same_boxes} of {self.boxes} boxes match at IoU {_SAME_BOX_IOU}" * bool(self.boxes)


def compare(
    reference: Network, exported: Network, batches: Iterable[np.ndarray], selection: Selection, in_order: bool = True
) -> Difference:
    """`in_order` says that both give the same cell at the same index; proposals with tied scores may swap."""
    difference = Difference()
    for batch in batches:
        for expected, output in zip(reference(batch), exported(batch), strict=True):
            ours, theirs = (
                selection.select(raw, network.gives_final_boxes)[: selection.max_det]
                for network, raw in ((reference, expected), (exported, output))
            )
            iou = rotated_iou(ours[:, :5], theirs[:, :5]) * (ours[:, None, 6] == theirs[:, 6])
            difference.boxes += max(len(ours), len(theirs))
            difference.same_boxes += int((iou.max(1, initial=0) >= _SAME_BOX_IOU).sum())
            if not exported.gives_final_boxes:  # cell by cell, which also tests a model that finds nothing here
                cells = expected[4:-1].max(0).argsort()[-_COMPARED_CELLS:]
                twins = cells if in_order else np.abs(expected[:, cells, None] - output[:, None]).sum(0).argmin(1)
                ours, theirs = (
                    np.column_stack([raw[[0, 1, 2, 3, -1]][:, chosen].T, raw[4:-1, chosen].max(0)])
                    for raw, chosen in ((expected, cells), (output, twins))
                )
            elif iou.size:
                ours, theirs = ours[iou.max(1) > 0.5], theirs[iou.argmax(1)[iou.max(1) > 0.5]]
            else:
                continue
            moves = np.linalg.norm(box_corners(ours[:, :5])[:, :, None] - box_corners(theirs[:, :5])[:, None], axis=-1)
            difference.pixels = float(np.max(moves.min(-1), initial=difference.pixels))
            difference.score = float(np.max(np.abs(ours[:, 5] - theirs[:, 5]), initial=difference.score))
    return difference
