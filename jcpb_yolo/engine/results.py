"""The engine's results object, with our writers."""

from pathlib import Path
from typing import Any

import torch
from ultralytics.engine import results

from jcpb_yolo.inference.prediction import Prediction
from jcpb_yolo.inference.results import ResultWriters


class Results(ResultWriters, results.Results):
    @classmethod
    def of(cls, prediction: Prediction, save_dir: Path | None, device: torch.device) -> "Results":
        result = cls(prediction.image, prediction.source.name, prediction.names, speed=prediction.speed)
        result.orig_shape, result.save_dir = prediction.scene.size[::-1], save_dir and str(save_dir)
        result.frame = prediction.frame.number if prediction.frame else None
        result.scale = prediction.scale
        result.update(obb=torch.from_numpy(prediction.detections.float32_table()).to(device))
        return result

    def new(self) -> "Results":
        result = Results(self.orig_img, self.path, self.names, speed=self.speed)
        result.orig_shape, result.save_dir, result.frame = self.orig_shape, self.save_dir, self.frame
        result.scale = self.scale
        return result

    def plot(self, *args: Any, **kwargs: Any) -> Any:
        shown = self.new()
        shown.update(obb=torch.as_tensor(self.obb.data).clone())
        if kwargs.get("img") is None:
            shown.obb.data[:, :4] *= self._preview_gain
        return results.Results.plot(shown, *args, **kwargs)
