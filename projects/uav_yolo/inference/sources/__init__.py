"""Images, GeoTIFFs and videos as the detector's input."""
