"""A run's settings: one typed schema, with its defaults in cfg/default.yaml and cfg/modes.yaml."""

from jcpb_yolo.settings.resolving import check_keys, model_in_cfg, plain, resolve
from jcpb_yolo.settings.schema import Settings

__all__ = ["Settings", "check_keys", "model_in_cfg", "plain", "resolve"]
