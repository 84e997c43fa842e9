"""Optimisers, the learning rate schedule and the EMA. Importing this package registers the optimiser constructor."""

from uav_yolo.training.optim import constructor

__all__ = ["constructor"]
