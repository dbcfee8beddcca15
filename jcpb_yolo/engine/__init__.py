"""Our trainer, validator, predictor and exporter, on the Ultralytics engine."""

from jcpb_yolo.engine import isolation

isolation.install()
