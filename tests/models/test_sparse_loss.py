"""The sparse head against mmyolo's dense one."""

import uav_yolo.models  # noqa: F401

# isort: split
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from mmengine import Config
from mmyolo.registry import MODELS

from uav_yolo.models.heads import assigner
from uav_yolo.models.heads.grid import Level, find_cells_inside, make_anchor_points
from uav_yolo.models.heads.targets import Capacity, Targets

STRIDES = [4, 8, 16, 32]
CLASSES = 3
HEIGHT, WIDTH = 96, 128
LEVELS = [Level(stride, HEIGHT // stride, WIDTH // stride) for stride in STRIDES]
ANCHORS = sum(level.height * level.width for level in LEVELS)

SPARSE = MODELS.build(dict(type="SparseYOLOv8Head", in_channels=[8] * 4, strides=STRIDES, num_classes=CLASSES))
DENSE = MODELS.build(
    Config(
        dict(
            _scope_="mmyolo",
            type="YOLOv8Head",
            head_module=dict(
                type="YOLOv8HeadModule", num_classes=CLASSES, in_channels=[8] * 4, featmap_strides=STRIDES
            ),
            prior_generator=dict(type="mmdet.MlvlPointGenerator", offset=0.5, strides=STRIDES),
            train_cfg=dict(
                assigner=dict(
                    type="BatchTaskAlignedAssigner",
                    num_classes=CLASSES,
                    use_ciou=True,
                    topk=10,
                    alpha=0.5,
                    beta=6.0,
                    eps=1e-9,
                )
            ),
        )
    )._cfg_dict
)


def make_random_batch(counts, seed, largest):
    torch.manual_seed(seed)
    total = sum(counts)
    size = 1 + torch.rand(total, 2) * largest
    start = torch.rand(total, 2) * (torch.tensor([WIDTH, HEIGHT]) - size)
    image = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    rows = torch.column_stack([image, torch.randint(CLASSES, (total,)), start, start + size])
    logits = torch.randn(len(counts), ANCHORS, CLASSES) - 2
    # Short distances are likelier, so that predictions overlap the boxes as a trained model's do.
    distances = torch.randn(len(counts), ANCHORS, 64) - torch.arange(16).repeat(4) * 0.7
    return logits.requires_grad_(), distances.requires_grad_(), rows


def compute_dense_losses(logits, distances, rows):
    def to_feature_maps(flat):
        parts = flat.split([level.height * level.width for level in LEVELS], dim=1)
        return [p.unflatten(1, level[1:]).permute(0, 3, 1, 2) for p, level in zip(parts, LEVELS, strict=True)]

    sides = distances.unflatten(-1, (4, 16)).softmax(-1) @ torch.arange(16.0)
    return DENSE.loss_by_feat(to_feature_maps(logits), to_feature_maps(sides), [distances], rows, [{}] * len(logits))


def assert_same(losses, expected, inputs):
    for name, value in expected.items():
        torch.testing.assert_close(losses[name], value, rtol=1e-4, atol=1e-5)
    gradients, expected_gradients = (torch.autograd.grad(sum(each.values()), inputs) for each in (losses, expected))
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-3, atol=1e-5)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=3), st.integers(0, 10_000), st.sampled_from([6, 30, 90]))
@example([0, 0], 0, 30)
@example([0, 7, 0], 1, 30)
@example([1000, 0, 3], 2, 20)
@example([1000], 3, 90)
def test_loss_and_gradients_equal_the_dense_ones(counts, seed, largest):
    logits, distances, rows = make_random_batch(counts, seed, largest)
    losses = SPARSE.compute_losses(logits, distances, LEVELS, Targets(rows))
    assert_same(losses, compute_dense_losses(logits, distances, rows), (logits, distances))


def test_repeated_boxes_are_resolved_as_the_dense_assigner_does():
    logits, distances, rows = make_random_batch([12], seed=4, largest=40)
    rows = torch.cat([rows, rows])
    losses = SPARSE.compute_losses(logits, distances, LEVELS, Targets(rows))
    assert_same(losses, compute_dense_losses(logits, distances, rows), (logits, distances))


@given(st.lists(st.integers(0, 40), min_size=1, max_size=3), st.integers(0, 10_000), st.integers(1, 50))
def test_padding_and_unused_capacity_change_nothing(counts, seed, padding):
    logits, distances, rows = make_random_batch(counts, seed, largest=40)
    required = SPARSE.assigner.compute_capacity(rows, LEVELS)
    padded = torch.cat([rows, torch.tensor([[len(counts), 0, 0, 0, 0, 0.0]]).expand(padding, -1)])
    targets = Targets(padded, Capacity(required.pairs + padding, required.boxes_per_image + padding))
    expected = SPARSE.compute_losses(logits, distances, LEVELS, Targets(rows))
    assert_same(SPARSE.compute_losses(logits, distances, LEVELS, targets), expected, (logits, distances))


def test_with_a_capacity_the_loss_never_reads_a_value_back():
    # Meta tensors have shapes but no values, so any wait for the device would raise.
    head = MODELS.build(dict(type="SparseYOLOv8Head", in_channels=[8] * 4, strides=STRIDES, num_classes=CLASSES))
    logits, distances, rows = (t.detach().to("meta") for t in make_random_batch([5, 9], seed=0, largest=30))
    targets = Targets(rows, Capacity(4096, 16))
    losses = head.to("meta").compute_losses(logits.requires_grad_(), distances.requires_grad_(), LEVELS, targets)
    sum(losses.values()).backward()
    assert distances.grad.shape == distances.shape


def test_the_chunk_size_changes_nothing(monkeypatch):
    logits, distances, rows = make_random_batch([300, 40], seed=5, largest=40)
    expected = SPARSE.compute_losses(logits, distances, LEVELS, Targets(rows))
    monkeypatch.setattr(assigner, "COMPARISONS_PER_CHUNK", 5000)
    assert_same(SPARSE.compute_losses(logits, distances, LEVELS, Targets(rows)), expected, (logits, distances))


@given(st.lists(st.integers(-8, 140), min_size=4, max_size=4))
def test_an_anchor_on_a_box_edge_is_outside(corners):
    box = torch.tensor([corners], dtype=torch.float32)
    points = make_anchor_points(LEVELS, box.device)[:, :2]
    assert find_cells_inside(box, LEVELS).cells.sum() == ((points > box[:, :2]) & (points < box[:, 2:])).all(1).sum()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("counts", [[0, 0], [30, 30]])
def test_half_precision_outputs_keep_float32_coordinates(dtype, counts):
    logits, distances, rows = make_random_batch(counts, seed=6, largest=4)
    logits, distances = logits.to(dtype), distances.to(dtype)
    with torch.autocast("cpu", dtype):
        losses = SPARSE.compute_losses(logits, distances, LEVELS, Targets(rows))
    torch.testing.assert_close(losses, SPARSE.compute_losses(logits.float(), distances.float(), LEVELS, Targets(rows)))
