"""Data set readers, the table of boxes they produce, the image store and batch augmentation."""
