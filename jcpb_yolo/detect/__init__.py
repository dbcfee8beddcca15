"""From scenes to detections: batching views, selecting boxes and joining seams."""
