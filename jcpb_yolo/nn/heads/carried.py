"""What a JCPB head takes over from the head whose weights it starts from, so that it gives the same boxes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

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
        along, across = (right - left) / 2, (bottom - top) / 2
        cos, sin = angle.cos(), angle.sin()
        w, h = (left + right).clamp(min=_THINNEST), (top + bottom).clamp(min=_THINNEST)
        centre = [along * cos - across * sin, along * sin + across * cos]
        log_sizes = [torch.maximum(w, h).log(), torch.minimum(w, h).log()]
        return torch.cat([torch.stack(centre + log_sizes, -1), coder.encode_box(w, h, angle)], -1)
