"""From a batch of BGR bytes to the input of the YOLO networks."""

import torch
from mmengine.model import BaseDataPreprocessor, stack_batch
from mmyolo.registry import MODELS
from torch import Tensor

from uav_yolo.core.letterbox import PAD_VALUE, STRIDE


def to_network_input(images: Tensor) -> Tensor:
    """(batch, 3, height, width) BGR in 0..255 becomes RGB in 0..1, channels-last."""
    return images.flip(1).contiguous(memory_format=torch.channels_last) / 255


@MODELS.register_module()
class RGBPreprocessor(BaseDataPreprocessor):
    """Takes `inputs` as one batch tensor, or as the list of images that a stock pipeline gives."""

    def forward(self, data: dict, training: bool = False) -> dict:
        data = self.cast_data(data)
        images = data["inputs"]
        if not isinstance(images, Tensor):
            images = stack_batch(list(images), STRIDE, PAD_VALUE)
        return {"inputs": to_network_input(images), "data_samples": data.get("data_samples")}
