"""Scoring detections by exact polygon IoU."""
