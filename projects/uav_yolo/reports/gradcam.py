"""Grad-CAM (Selvaraju et al., 2017) on the feature maps that a detector's head reads."""

import uav_yolo.openmmlab  # noqa: F401

# isort: split
import cv2
import numpy as np
import torch
from mmdet.models.detectors import BaseDetector

from uav_yolo.core.letterbox import resize_long_side
from uav_yolo.datasets.dataset import pack_image
from uav_yolo.models.adapters import create_adapter

TARGET_SCORE_COUNT = 300


def compute_grad_cam(model: BaseDetector, image: np.ndarray, imgsz: int) -> np.ndarray | None:
    """The heat map of the `TARGET_SCORE_COUNT` highest class scores in a BGR `image`, summed over the levels.

    It has the size of the resized image, and values from 0 to 1. None if the adapter gives no class scores.
    """
    resized_image = resize_long_side(image, imgsz)
    item = pack_image(resized_image, image.shape[:2])
    with torch.no_grad():
        batch = model.data_preprocessor({key: [value] for key, value in item.items()})
        features = [level.clone().requires_grad_() for level in model.extract_feat(batch["inputs"])]
    with torch.enable_grad():
        scores = create_adapter(model).compute_class_scores(features, batch["data_samples"])
        if scores is None:
            return None
        target = scores.flatten().topk(min(TARGET_SCORE_COUNT, scores.numel())).values.sum()
        gradients = torch.autograd.grad(target, features, allow_unused=True, materialize_grads=True)

    padded_height, padded_width = batch["inputs"].shape[2:]
    heat_map = np.zeros((padded_height, padded_width), np.float32)
    for level, gradient in zip(features, gradients, strict=True):
        # The paper takes the mean, which would weight a level down for having more cells.
        channel_weights = gradient.detach().float().sum(dim=(2, 3), keepdim=True)
        level_map = (channel_weights * level.detach()).sum(dim=1)[0].relu()
        heat_map += cv2.resize(level_map.cpu().numpy(), (padded_width, padded_height))
    height, width = resized_image.shape[:2]
    heat_map = heat_map[:height, :width]
    return heat_map / heat_map.max() if heat_map.any() else heat_map
