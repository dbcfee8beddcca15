"""The places that know Ultralytics' classes: its keys and metrics, and our patches to it."""

from jcpb_yolo.compat import isolation, solutions

isolation.install()
solutions.install()
