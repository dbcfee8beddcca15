"""What a JCPB head takes over from the head whose weights it starts from, so that it gives the same boxes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jcpb_yolo.geometry.boxes import turned
from jcpb_yolo.nn.coders import AngleCoder

_THINNEST = 0.01  # cells; YOLO26's edge distances can sum to less than nothing


@dataclass
class CarriedHead:
    """A model YAML's `options.carried`. Loading weights writes it, and the checkpoint keeps it."""

    box_width: int
    class_width: int
    angle_width: int
    plain_class_tower: bool = False  # YOLOv8's, without depthwise convolutions
    edge_bins: int = 0  # of the stock head's last box layer (`reg_max`); 0 if there is no such layer
    sigmoid_angle: bool = False  # before YOLO26

    def geometry(self, edges: Tensor, angle: Tensor, coder: AngleCoder) -> Tensor:
        """The stock head's outputs (..., 4 × bins) and (...) as JCPB's centre offset, log sizes and angle code."""
        if self.edge_bins > 1:
            bins = torch.arange(self.edge_bins, dtype=edges.dtype, device=edges.device)
            edges = torch.stack([(edge.softmax(-1) * bins).sum(-1) for edge in edges.split(self.edge_bins, -1)], -1)
        if self.sigmoid_angle:
            angle = (angle.sigmoid() - 0.25) * math.pi
        left, top, right, bottom = edges.unbind(-1)
        centre = turned(torch.stack([right - left, bottom - top], -1) / 2, angle)
        w = (left + right).clamp(min=_THINNEST)
        h = (top + bottom).clamp(min=_THINNEST)
        log_sizes = torch.stack([torch.maximum(w, h), torch.minimum(w, h)], -1).log()
        return torch.cat([centre, log_sizes, coder.encode_box(w, h, angle)], -1)
