"""YOLOv5's head against MMYOLO's."""

import uav_yolo.models  # noqa: F401

# isort: split
import pytest
import torch
from mmengine import ConfigDict
from mmyolo.registry import MODELS

from uav_yolo.core.errors import UserError
from uav_yolo.models.heads import AnchorYOLOv5Head
from uav_yolo.models.heads.targets import Targets

STRIDES = [8, 16, 32]
HEIGHT, WIDTH = 64, 96


def make_head_and_features(num_classes):
    torch.manual_seed(0)
    features = [torch.randn(2, 8, HEIGHT // stride, WIDTH // stride) for stride in STRIDES]
    return AnchorYOLOv5Head([8] * 3, STRIDES, num_classes), features


def make_stock_head(head):
    module = dict(type="YOLOv5HeadModule", num_classes=head.num_classes, in_channels=[8] * 3)
    stock_head = MODELS.build(dict(_scope_="mmyolo", type="YOLOv5Head", head_module=module))
    stock_head.load_state_dict(head.state_dict())
    return stock_head


@torch.no_grad()
def test_decoding_equals_the_stock_one():
    head, features = make_head_and_features(3)
    stock_head = make_stock_head(head)
    boxes, scores = head.decode(features)
    settings = ConfigDict(multi_label=False, score_thr=-1, nms_pre=10**6)
    metas = [dict(ori_shape=(10**4, 10**4), scale_factor=(1, 1))] * 2
    stock = stock_head.predict_by_feat(*stock_head(features), metas, settings, rescale=False, with_nms=False)[0]
    best, order = scores[0].amax(1).sort(descending=True)
    torch.testing.assert_close(best, stock.scores)
    torch.testing.assert_close(boxes[0, order].clamp(min=0), stock.bboxes, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("num_classes", "box_count"), [(3, 40), (1, 40), (3, 0)])
def test_losses_and_gradients_equal_the_stock_ones(num_classes, box_count):
    head, features = make_head_and_features(num_classes)
    stock_head = make_stock_head(head)
    corners = (torch.rand(box_count, 2, 2) * torch.tensor([WIDTH, HEIGHT])).sort(dim=1).values.flatten(1)
    images, labels = torch.randint(2, (box_count, 1)).sort(dim=0).values, torch.randint(num_classes, (box_count, 1))
    rows = torch.cat([images, labels, corners], dim=1)

    actual = head.loss(features, Targets(rows))
    expected = stock_head.loss_by_feat(*stock_head(features), rows.clone(), [{"batch_input_shape": (HEIGHT, WIDTH)}])
    expected["loss_cls"] = expected["loss_cls"] * num_classes / 80
    expected["loss_obj"] = expected["loss_obj"] * HEIGHT * WIDTH / 640**2
    torch.testing.assert_close(actual, {name: loss[0] for name, loss in expected.items()})
    torch.testing.assert_close(
        torch.autograd.grad(sum(actual.values()), list(head.parameters())),
        torch.autograd.grad(sum(expected.values()), list(stock_head.parameters())),
    )


def test_one_class_is_scored_by_objectness_alone():
    head, features = make_head_and_features(1)
    objectness = torch.cat(head(features), dim=1)[..., 4:5]
    torch.testing.assert_close(head.decode(features)[1], objectness.sigmoid())


def test_the_loss_leaves_the_batch_as_it_was():
    head, features = make_head_and_features(3)
    rows = torch.tensor([[0, 1, 10, 10, 30, 40.0]])
    assert head.loss(features, Targets(rows))["loss_bbox"] > 0
    assert rows.tolist() == [[0, 1, 10, 10, 30, 40]]


def test_anchors_must_cover_every_level():
    with pytest.raises(UserError, match="has 4 levels"):
        AnchorYOLOv5Head([8] * 4, [4, *STRIDES], 3)
