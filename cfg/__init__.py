"""Default settings and model definitions, shipped as `jcpb_yolo.cfg`."""
