"""Our exact scores in the engine's metrics object, with its plots."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from ultralytics.utils.metrics import ConfusionMatrix, OBBMetrics, plot_mc_curve, plot_pr_curve, smooth

from jcpb_yolo.evaluation.matching import ImageMatches
from jcpb_yolo.evaluation.scores import CURVE_POINTS, ClassScore, confusion_matrix, figures, score_classes

_CONFUSION_CONF = 0.25  # predict's default, so the matrix shows what users will see


class Metrics(OBBMetrics):
    """`box.map50`, `box.map75`, `box.map` and the rest as in Ultralytics, plus `angle_error` in degrees."""

    def __init__(self) -> None:
        super().__init__()
        self.classes: list[ClassScore] = []
        self.images, self.protocol = 0, "coco"

    def fill(self, images: list[ImageMatches], names: dict[int, str], protocol: str, conf: float) -> None:
        self.names, self.images, self.protocol = names, len(images), protocol
        self.classes = classes = score_classes(images, protocol)
        precision, recall, by_recall = (
            np.reshape([getattr(score, curve) for score in classes], (-1, len(CURVE_POINTS)))
            for curve in ("precision_by_conf", "recall_by_conf", "precision_by_recall")
        )
        f1 = 2 * precision * recall / (precision + recall + 1e-16)
        best = smooth(f1.mean(0), 0.1).argmax() if classes else 0
        indices, ap = np.array([score.index for score in classes], int), np.array([score.ap for score in classes])
        self.box.nc = len(names)
        at_best = precision[:, best], recall[:, best], f1[:, best]
        self.box.update((*at_best, ap, indices, precision, recall, f1, CURVE_POINTS, by_recall))
        self.nt_per_class, self.nt_per_image = np.zeros((2, len(names)), int)
        self.nt_per_class[indices] = [score.objects for score in classes]
        self.nt_per_image[indices] = [score.images for score in classes]
        self.confusion_matrix = ConfusionMatrix(names, task="obb")
        self.confusion_matrix.matrix = confusion_matrix(images, len(names), max(conf, _CONFUSION_CONF))

    @property
    def angle_error(self) -> float:
        """Mean degrees, over the detections that are right at IoU 0.5; NaN if there are none."""
        return _angle_error(self.classes)

    @property
    def keys(self) -> list[str]:
        return [*super().keys, "metrics/mAP75(B)", "metrics/angle_error"]

    def mean_results(self) -> list[float]:
        return [*super().mean_results(), self.box.map75, self.angle_error]

    def class_result(self, i: int) -> tuple[float, ...]:
        return *super().class_result(i), figures([self.classes[i]])["AP75"], _angle_error([self.classes[i]])

    def as_dict(self) -> dict[str, Any]:
        """The content of metrics.json."""
        per_class = {
            self.names[score.index]: figures([score])
            | {"precision": float(self.box.p[i]), "recall": float(self.box.r[i]), "best_conf": score.best_conf}
            for i, score in enumerate(self.classes)
        }
        overall = {"precision": float(self.box.mp), "recall": float(self.box.mr), "images": self.images}
        return figures(self.classes) | overall | {"protocol": self.protocol, "classes": per_class}

    def plot(self, folder: Path, on_plot: Any) -> None:
        box, names = self.box, {i: self.names[score.index] for i, score in enumerate(self.classes)}
        if not names:
            return
        plot_pr_curve(box.px, box.prec_values, box.all_ap, folder / "BoxPR_curve.png", names, on_plot=on_plot)
        for tag, label, curve in (("F1", "F1", box.f1_curve), ("P", "Precision", box.p_curve), ("R", "Recall", box.r_curve)):
            plot_mc_curve(box.px, curve, folder / f"Box{tag}_curve.png", names, ylabel=label, on_plot=on_plot)
        for normalize in (True, False):
            self.confusion_matrix.plot(normalize, folder, on_plot)


def _angle_error(classes: list[ClassScore]) -> float:
    error = figures(classes)["angle_error"]
    return math.nan if error is None else error
