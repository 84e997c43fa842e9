"""From stored weights to detections."""
