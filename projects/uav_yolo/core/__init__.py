"""Pieces that every layer uses. Nothing here imports torch or OpenMMLab."""
