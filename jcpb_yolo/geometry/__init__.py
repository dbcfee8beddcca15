"""Exact geometry of oriented boxes. `boxes.py` states the convention. NumPy in, NumPy out; tensor in, tensor out."""

from jcpb_yolo.geometry.boxes import angle_error, box_corners, canonical, enclosing_boxes, fit_boxes, transform_boxes
from jcpb_yolo.geometry.iou import rotated_iou
from jcpb_yolo.geometry.nms import rotated_nms
from jcpb_yolo.geometry.polygons import crop_boxes, intersection_polygon, polygon_area, polygon_overlaps

__all__ = [
    "angle_error",
    "box_corners",
    "canonical",
    "crop_boxes",
    "enclosing_boxes",
    "fit_boxes",
    "intersection_polygon",
    "polygon_area",
    "polygon_overlaps",
    "rotated_iou",
    "rotated_nms",
    "transform_boxes",
]
