"""BatchNorm statistics for the weights of a run that has taken few steps.

Running statistics start at a variance of 1, which is hundreds of times that of some layers, and then lag behind
weights that change quickly.
"""

import math
from collections.abc import Iterable

import torch
from mmdet.models.detectors import BaseDetector
from torch import nn

from uav_yolo.models.adapters import create_adapter

# After this many batches, the running statistics are as accurate as recomputed ones.
MAX_LAGGING_BATCH_COUNT = 500
MAX_IMAGE_COUNT = 64
# Recomputing takes one forward pass for at least this many training steps.
MIN_STEPS_PER_PASS = 8


def count_recalibration_batches(trained_batch_count: int, batch_size: int) -> int:
    """The number of batches from which to recompute the statistics; 0 if the running ones are accurate."""
    if trained_batch_count > MAX_LAGGING_BATCH_COUNT:
        return 0
    return math.ceil(min(MAX_IMAGE_COUNT / batch_size, trained_batch_count / MIN_STEPS_PER_PASS))


@torch.no_grad()
def recalibrate_batch_norm(model: BaseDetector, batches: Iterable[dict]) -> None:
    """Replace the statistics of each BatchNorm layer that trains by their mean over `batches`."""
    adapter, was_training = create_adapter(model), model.training
    layers = (module for module in model.train().modules() if isinstance(module, nn.modules.batchnorm._BatchNorm))
    momentums = {layer: layer.momentum for layer in layers if layer.training}
    for batch_number, batch in enumerate(batches if momentums else (), start=1):
        for layer in momentums:
            layer.momentum = 1 / batch_number
        data = model.data_preprocessor(adapter.format_training_batch(batch), training=True)
        model(**data, mode=adapter.training_forward_mode)
    for layer, momentum in momentums.items():
        layer.momentum = momentum
    model.train(was_training)
