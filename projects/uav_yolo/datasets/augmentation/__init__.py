"""Augmentation of whole batches.

`layout` samples the random numbers and moves the boxes, which are few, on the host. `render` then computes every
output pixel on the device from the images that `pool` holds there. `batches` runs the three as a data loader.
"""
