"""Minimising a head's loss over its raw outputs must make it decode the true boxes, whatever their angle."""

import math

import pytest
import torch

from uav_yolo.core.geometry import enclose_oriented_boxes
from uav_yolo.core.oriented import compute_oriented_iou
from uav_yolo.core.suppression import Suppression
from uav_yolo.models.heads import CFCNetHead, CSLYOLOv5Head, RotatedRetinaHead, TS4NetHead
from uav_yolo.models.heads.targets import Targets

STRIDES = [8, 16, 32]
FEATURES = [torch.zeros(2, 8, 128 // stride, 192 // stride) for stride in STRIDES]
STEP_COUNT = 120


def create_targets():
    """Six boxes in each of two images, at multiples of 15 degrees. Some are in a form that is not canonical."""
    rows = []
    for index in range(12):
        image, cell = divmod(index, 6)
        centre, angle = (29 + 65 * (cell % 3), 35 + 59 * (cell // 3)), math.radians(15 * index)
        form = (16, 40, angle + math.pi / 2) if index % 4 == 1 else (40, 16, angle)
        rows.append([image, index % 2, *centre, *form])
    rows = torch.tensor(rows)
    enclosing_boxes = torch.from_numpy(enclose_oriented_boxes(rows[:, 2:].numpy())).float()
    return Targets(torch.cat([rows[:, :2], enclosing_boxes, rows[:, 2:]], dim=1))


@pytest.mark.parametrize(
    ("head_type", "lr"), [(RotatedRetinaHead, 0.2), (TS4NetHead, 0.2), (CFCNetHead, 0.5), (CSLYOLOv5Head, 0.3)]
)
def test_the_minimum_of_the_loss_decodes_to_the_true_boxes(head_type, lr, monkeypatch):
    torch.manual_seed(0)
    head, targets = head_type(in_channels=[8, 8, 8], strides=STRIDES, num_classes=2), create_targets()
    head.init_weights()
    outputs = [output.detach().clone().requires_grad_() for output in head(FEATURES)]
    monkeypatch.setattr(head, "forward", lambda _: outputs)
    optimizer = torch.optim.Adam(outputs, betas=(0.5, 0.9))
    for step in range(STEP_COUNT):
        progress = step / STEP_COUNT
        optimizer.param_groups[0]["lr"] = lr * (1 - progress) ** 2
        if head_type is CFCNetHead:
            head.set_training_progress(progress)
        optimizer.zero_grad()
        sum(head.loss(FEATURES, targets).values()).backward()
        optimizer.step()

    with torch.no_grad():
        batch_boxes, batch_scores = head.decode(FEATURES)
    for image, (boxes, scores) in enumerate(zip(batch_boxes, batch_scores, strict=True)):
        detections = Suppression(score_thr=0.5, iou_threshold=0.1)(boxes.numpy(), scores.numpy())
        is_in_image = targets.images == image
        predicted_boxes = torch.as_tensor(detections.oriented_boxes).float()
        ious = compute_oriented_iou(targets.oriented_boxes[is_in_image, None], predicted_boxes[None], torch)
        best_ious, matches = ious.max(dim=1)
        assert len(detections) == 6 and best_ious.min() > 0.9
        assert detections.labels[matches].tolist() == targets.labels[is_in_image].tolist()
