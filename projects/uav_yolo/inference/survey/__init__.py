"""From detections in overlapping photos and mosaics to one georeferenced feature for each object."""
