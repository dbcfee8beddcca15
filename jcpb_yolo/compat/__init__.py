"""The places that know Ultralytics' classes: its checkpoints, keys, results and metrics."""

from jcpb_yolo.compat import isolation

isolation.install()
