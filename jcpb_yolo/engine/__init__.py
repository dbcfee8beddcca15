"""Our trainer, validator and predictor, on the Ultralytics engine."""

from jcpb_yolo.engine import isolation

isolation.install()
