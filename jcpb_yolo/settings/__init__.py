"""A run's settings: a frozen class for each mode, in which each key has its type, default and meaning."""

from jcpb_yolo.settings.common import DatasetSettings, DetectorSettings, Settings
from jcpb_yolo.settings.exporting import ExportSettings
from jcpb_yolo.settings.predicting import PredictSettings, SourceSettings, TrackSettings
from jcpb_yolo.settings.resolving import check_keys, model_in_cfg, plain, resolve
from jcpb_yolo.settings.training import TrainSettings, ValSettings

__all__ = [
    "DatasetSettings",
    "DetectorSettings",
    "ExportSettings",
    "PredictSettings",
    "Settings",
    "SourceSettings",
    "TrackSettings",
    "TrainSettings",
    "ValSettings",
    "check_keys",
    "model_in_cfg",
    "plain",
    "resolve",
]
