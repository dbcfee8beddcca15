"""Our exact scores in the engine's metrics object, with its plots."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from ultralytics.utils.metrics import ConfusionMatrix, OBBMetrics, plot_mc_curve, plot_pr_curve

from jcpb_yolo.evaluation.matching import IGNORED
from jcpb_yolo.evaluation.scorecard import Scorecard, or_nan
from jcpb_yolo.evaluation.scores import CURVE_POINTS, confusion_matrix, figures

_CONFUSION_CONF = 0.25  # predict's default, so the matrix shows what users will see


class Metrics(OBBMetrics):
    """`box.map50`, `box.map75`, `box.map` and the rest as in Ultralytics, plus `angle_error` in degrees."""

    card: Scorecard

    def fill(self, card: Scorecard, conf: float) -> None:
        self.card = card
        self.names = card.names
        classes = card.classes
        indices = np.array([score.index for score in classes], int)
        ap = np.array([score.ap for score in classes])
        curves = (card.precision, card.recall, card.f1)
        by_recall = np.array([s.precision_by_recall for s in classes])
        self.box.nc = len(self.names)
        self.box.update((*(c[:, card.best_point] for c in curves), ap, indices, *curves, CURVE_POINTS, by_recall))
        self.nt_per_class, self.nt_per_image = np.zeros((2, len(self.names)), int)
        self.nt_per_class[indices] = [score.objects for score in classes]
        self.nt_per_image[indices] = [score.images for score in classes]
        self.confusion_matrix = ConfusionMatrix(self.names, task="obb")
        self.confusion_matrix.matrix = confusion_matrix(card.images, len(self.names), max(conf, _CONFUSION_CONF))
        self.box.image_metrics = {}
        for image in card.images:
            counted = image.matches[:, 0] != IGNORED
            path = image.sample.image
            objects = image.sample.classes[image.sample.difficult == 0]
            name = str(path) if path.name in self.box.image_metrics else path.name
            self.box.update_image_metrics(image.matches[counted] >= 0, objects, image.detections.classes[counted], name)

    @property
    def angle_error(self) -> float:
        """Mean degrees, over the detections that are right at IoU 0.5; NaN if there are none."""
        return or_nan(figures(self.card.classes)["angle_error"])

    @property
    def heading_error(self) -> float:
        """Mean degrees, over the right detections that score over 0.25; NaN if none has a heading."""
        return or_nan(self.card.headings.get("heading_error"))

    @property
    def keys(self) -> list[str]:
        return [*super().keys, "metrics/mAP75(B)", "metrics/angle_error"]

    def mean_results(self) -> list[float]:
        return [*super().mean_results(), self.box.map75, self.angle_error]

    def class_result(self, i: int) -> tuple[float, ...]:
        own = figures([self.card.classes[i]])
        return *super().class_result(i), own["AP75"], or_nan(own["angle_error"])

    def plot(self, folder: Path, on_plot: Callable[..., None]) -> None:
        # Escaped, because matplotlib reads text between dollar signs as a formula.
        labels = {index: name.replace("$", r"\$") for index, name in self.names.items()}
        box = self.box
        scored = {i: labels[score.index] for i, score in enumerate(self.card.classes)}
        if not scored:
            return
        plot_pr_curve(box.px, box.prec_values, box.all_ap, folder / "BoxPR_curve.png", scored, on_plot=on_plot)
        curves = (("F1", "F1", box.f1_curve), ("P", "Precision", box.p_curve), ("R", "Recall", box.r_curve))
        for tag, title, curve in curves:
            plot_mc_curve(box.px, curve, folder / f"Box{tag}_curve.png", scored, ylabel=title, on_plot=on_plot)
        matrix = ConfusionMatrix(labels, task="obb")
        matrix.matrix = self.confusion_matrix.matrix
        for normalize in (True, False):
            matrix.plot(normalize, folder, on_plot)
