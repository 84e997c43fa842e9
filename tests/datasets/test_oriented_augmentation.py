"""Oriented labels must stay on their objects' pixels under every transform."""

import cv2
import numpy as np
import pytest
import torch

from uav_yolo.core.geometry import compute_oriented_corners, enclose_oriented_boxes
from uav_yolo.core.oriented import compute_oriented_iou
from uav_yolo.datasets.augmentation import batches
from uav_yolo.datasets.augmentation.layout import Augmentation
from uav_yolo.datasets.dataset import DroneDataset

SIDE = 128
BOXES = np.array([[32, 30, 40, 12, 0.5], [92, 34, 12, 36, 1.1], [64, 74, 44, 10, -0.2]])
CONSTANT_COLOURS = {"hsv": (0, 0, 0), "filter_chance": 0, "mosaic_off_epochs": 0}


def fill_boxes(boxes, height, width):
    mask = np.zeros((height, width), np.uint8)
    for polygon in compute_oriented_corners(boxes):
        cv2.fillConvexPoly(mask, ((polygon - 0.5) * 16).round().astype(np.int32), 255, shift=4)
    return mask


def create_dataset(root, boxes):
    rows = np.column_stack([np.zeros(len(boxes)), (compute_oriented_corners(boxes) / (SIDE, 96)).reshape(-1, 8)])
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        cv2.imwrite(root / "images" / split / "0.png", fill_boxes(boxes, 96, SIDE))
        np.savetxt(root / "labels" / split / "0.txt", rows, "%g")
    (root / "data.yaml").write_text("{names: [bar], train: images/train, val: images/val}")
    return DroneDataset(root, "train", SIDE)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return create_dataset(tmp_path_factory.mktemp("rectangles"), BOXES)


def create_batch(dataset, oriented=True, **settings):
    augmentation = Augmentation(**CONSTANT_COLOURS, scale=0.2, **settings)
    return next(iter(batches.AugmentedBatches(dataset, 24, augmentation, 1, 0, torch.device("cpu"), (), oriented)))


@pytest.mark.parametrize("settings", [{}, {"mosaic": False}, {"crop": 96, "rare_tiles": 0.5}])
def test_boxes_cover_their_objects_at_any_angle(dataset, settings):
    batch = create_batch(dataset, max_angle=180, vertical_flip=0.5, rotation=0.5, **settings)
    rows, side = batch["data_samples"]["bboxes_labels"].numpy(), batch["inputs"].shape[-1]
    objects = rows[rows[:, 1] >= 0]
    assert objects[:, 2:6] == pytest.approx(enclose_oriented_boxes(objects[:, 6:]), abs=1e-3)
    assert np.histogram(objects[:, 10] % np.pi, 4, (0, np.pi))[0].all()

    unlabelled_count, coverages = 0, []
    for index, is_bright in enumerate(batch["inputs"][:, 0].numpy() > 200):
        is_labelled = np.zeros((side, side), bool)
        for row in rows[rows[:, 0] == index]:
            if row[1] < 0:
                left, top, right, bottom = row[2:6].round().astype(int)
                is_labelled[top:bottom, left:right] = True
            else:
                mask = fill_boxes(row[None, 6:], side, side) > 0
                is_labelled |= mask
                coverages.append(is_bright[mask].mean())
        unlabelled_count += (is_bright & ~is_labelled).sum()
    assert unlabelled_count < 0.04 * (batch["inputs"][:, 0] > 200).sum()
    assert np.median(coverages) > 0.85 and min(coverages) > 0.4


def test_a_cut_box_shrinks_to_its_visible_part(dataset):
    rows = create_batch(dataset, crop=32, mosaic=False, rare_tiles=1)["data_samples"]["bboxes_labels"].numpy()
    objects = rows[rows[:, 1] >= 0, 6:]
    assert len(objects) > 10
    visible_fractions = compute_oriented_iou(objects, np.array([16, 16, 32, 32, 0]), crowd=True)
    assert np.median(visible_fractions) > 0.85


def test_a_label_that_crosses_its_images_edge_ends_there(tmp_path):
    dataset = create_dataset(tmp_path, np.array([[64, 90, 20, 40, 0]]))
    rows = create_batch(dataset, mosaic=False)["data_samples"]["bboxes_labels"].numpy()
    objects = rows[rows[:, 1] >= 0]
    assert np.max((objects[:, 5] - objects[:, 3]) / (objects[:, 4] - objects[:, 2])) == pytest.approx(26 / 20, abs=0.01)


def test_the_rotating_renderer_equals_the_upright_one_at_an_angle_of_0(dataset):
    rotated, upright = (create_batch(dataset, max_angle=angle, angle_chance=0)["inputs"] for angle in (180, 0))
    assert (rotated.int() - upright.int()).abs().max() <= 1


def test_streamed_regions_hold_every_pixel_that_rotation_reads(dataset, monkeypatch):
    images = []
    for is_resident in (True, False):
        monkeypatch.setattr(batches, "fits_on_device", lambda *_, is_resident=is_resident: is_resident)
        images.append(create_batch(dataset, max_angle=180, crop=64)["inputs"])
    assert torch.equal(*images)


def test_an_upright_model_refuses_arbitrary_angles(dataset):
    with pytest.raises(ValueError, match="needs an oriented model"):
        create_batch(dataset, oriented=False, max_angle=10)
