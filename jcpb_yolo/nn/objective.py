"""JCPB's loss on the boxes of positive cells, for any dense head."""

from torch import Tensor

from jcpb_yolo.config import LossSettings, choose
from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.losses.angle import apbs_weight, aspect_ratio, shape_aware_angle_loss
from jcpb_yolo.losses.box import BOX_LOSSES
from jcpb_yolo.nn.coders import ANGLE_CODERS
from jcpb_yolo.nn.heads.base import Gains


class BoxObjective:
    """A model YAML's `angle_coder` and `loss`."""

    def __init__(self, angle_coder: str, settings: LossSettings | None) -> None:
        self.settings = settings or LossSettings()
        self.coder = choose("angle_coder", angle_coder, ANGLE_CODERS)
        self.box_loss = choose("loss.box", self.settings.box, BOX_LOSSES)
        if not (self.coder.is_differentiable or self.settings.code):
            raise InputError(f"angle_coder: {angle_coder} learns from the code loss alone; set loss.code above 0")

    def __call__(
        self,
        predicted: Tensor,
        code: Tensor,
        true: Tensor,
        weights: Tensor,
        gains: Gains,
        angle: Tensor | None = None,
        has_angle: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Weighted mean losses of paired boxes (N, 5). `code` stands for `angle`, by default the true box's."""
        settings = self.settings
        ratio = aspect_ratio(true)
        box_loss = self.box_loss(predicted, true)
        if settings.apbs and settings.apbs_beta:  # as in the paper's table 3, β = 0 is none
            iou = rotated_iou(predicted.detach(), true, aligned=True)
            box_loss = box_loss * apbs_weight(iou, ratio, settings.apbs_alpha, settings.apbs_beta)
        angle_loss = (
            settings.code * self.coder.loss(code, true[:, 4] if angle is None else angle, ratio)
            + settings.shape_angle
            * shape_aware_angle_loss(predicted[:, 4], true[:, 4], ratio, settings.square_ratio, settings.shape_factor)
            + settings.unit_circle * self.coder.constraint_loss(code)
        )
        if has_angle is not None:
            angle_loss = angle_loss.where(has_angle, 0.0)
        weights = gains.box * weights / weights.sum().clamp(min=1)
        return {"box_loss": (box_loss * weights).sum(), "angle_loss": gains.angle * (angle_loss * weights).sum()}
