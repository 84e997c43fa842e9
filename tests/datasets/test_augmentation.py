import colorsys
import copy
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from uav_yolo.datasets.augmentation.batches import AugmentedBatches
from uav_yolo.datasets.augmentation.filters import sample_filters
from uav_yolo.datasets.augmentation.layout import Augmentation, sample_layout
from uav_yolo.datasets.augmentation.pool import PixelPool
from uav_yolo.datasets.augmentation.render import Tiles, jitter_colour, render_tiles
from uav_yolo.datasets.dataset import DroneDataset

CPU = torch.device("cpu")
SIDE = 96
GEOMETRY_ONLY = dict(hsv=(0, 0, 0), filter_chance=0, mosaic_off_epochs=0)


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """Black images of several shapes, each with one square whose class is its colour channel."""
    root = tmp_path_factory.mktemp("squares")
    for directory in ("images", "labels"):
        (root / directory / "train").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for index, (width, height) in enumerate([(192, 108), (100, 200), (96, 96), (300, 200), (64, 48), (192, 108)]):
        image, side = np.zeros((height, width, 3), np.uint8), max(width, height) // 4
        x, y = rng.integers(width - side), rng.integers(height - side)
        image[y : y + side, x : x + side, index % 3] = 255
        cv2.imwrite(str(root / "images/train" / f"{index}.png"), image)
        row = index % 3, (x + side / 2) / width, (y + side / 2) / height, side / width, side / height
        (root / "labels/train" / f"{index}.txt").write_text(" ".join(map(str, row)))
    (root / "data.yaml").write_text("names: [blue, green, red]\ntrain: images/train\nval: images/train\n")
    return DroneDataset(str(root), "train", SIDE)


def make_batches(dataset, seed=0, epochs=1, batch_size=4, **settings):
    return AugmentedBatches(dataset, batch_size, Augmentation(**settings), epochs, seed, CPU)


@given(st.integers(0, 1000), st.booleans(), st.sampled_from([None, 64]), st.sampled_from([0, 0.8]))
def test_boxes_follow_their_pixels(squares, seed, mosaic, crop, rotation):
    batch = next(iter(make_batches(squares, seed, mosaic=mosaic, crop=crop, rotation=rotation, **GEOMETRY_ONLY)))
    is_bright = batch["inputs"] > 127
    for image, label, *box in batch["data_samples"]["bboxes_labels"].tolist():
        x1, y1, x2, y2 = np.round(box).astype(int)
        assert is_bright[int(image), int(label), y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].all()
    for image, label, *box in batch["data_samples"]["bboxes_labels"].tolist():
        x1, y1, x2, y2 = np.round(box).astype(int)
        is_bright[int(image), int(label), max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = False
    # Only thin fragments, whose boxes are dropped on purpose, may be left without one.
    assert is_bright.sum(dim=(1, 2, 3)).max() < 0.2 * (1.5 * SIDE / 4) ** 2


@given(st.integers(0, 1000))
def test_a_single_image_is_warped_as_opencv_warps_it(seed):
    rng = np.random.default_rng(seed)
    image = cv2.resize(rng.integers(0, 256, (6, 9, 3), np.uint8), (90, 60))
    layout = sample_layout(np.array([0]), np.array([[90, 60]]), SIDE, Augmentation(**GEOMETRY_ONLY), False, rng)
    floats = (torch.tensor(field, dtype=torch.float32) for field in (layout.corner, layout.seam, layout.scale))
    start, size = torch.zeros((1, 4), dtype=torch.long), torch.tensor([[[90, 60]] * 4])
    tiles = Tiles(start, size[..., 0], size, *floats, torch.tensor(layout.flips), None, None, torch.ones(1, 3), None)
    rendered = render_tiles(torch.from_numpy(image).view(-1, 3), tiles, SIDE)[0].numpy()

    scale = layout.scale[0]
    matrix = np.column_stack([np.eye(2) * scale, layout.corner[0, 0] + (scale - 1) / 2])
    expected = cv2.warpAffine(image, matrix, (SIDE, SIDE), borderValue=(114,) * 3)
    coverage = cv2.warpAffine(np.full((60, 90), 255, np.uint8), matrix, (SIDE, SIDE))
    error = np.abs(rendered[:, :: -1 if layout.flips[0, 0] else 1].astype(int) - expected)
    assert error[(coverage == 0) | (coverage == 255)].max() <= 2


@given(st.tuples(*[st.integers(0, 255)] * 3), st.floats(0.9, 1.1), st.floats(0.3, 1.7), st.floats(0.6, 1.4))
def test_colour_jitter_multiplies_hue_saturation_and_value(bgr, hue_gain, saturation_gain, value_gain):
    hue, saturation, value = colorsys.rgb_to_hsv(*bgr[::-1])
    rgb = colorsys.hsv_to_rgb(hue * hue_gain % 1, min(saturation * saturation_gain, 1), min(value * value_gain, 255))
    gains = torch.tensor([[hue_gain, saturation_gain, value_gain]])
    jittered = jitter_colour(torch.tensor(bgr, dtype=torch.float32).view(3, 1, 1, 1), gains)
    assert jittered.flatten().tolist() == pytest.approx(rgb[::-1], abs=0.01)


@given(st.integers(0, 1000), st.booleans(), st.sampled_from([None, 32, 64]), st.sampled_from([0, 0.8]))
def test_resident_and_streamed_images_are_the_same(squares, seed, mosaic, crop, rare_tiles):
    noisy = copy.copy(squares)
    noisy.store = copy.copy(squares.store)
    noisy.store.pixels = np.random.default_rng(0).integers(0, 256, squares.store.pixels.shape, np.uint8)
    rendered = []
    for resident in (True, False):
        with mock.patch("uav_yolo.datasets.augmentation.batches.fits_on_device", return_value=resident):
            loader = make_batches(noisy, seed, mosaic=mosaic, crop=crop, rare_tiles=rare_tiles, filter_chance=0.1)
        rendered.append(next(iter(loader))["inputs"])
    assert torch.equal(*rendered)


def test_a_filter_changes_its_own_output_only(squares):
    pool = PixelPool(squares.store, 2, CPU, resident=True)
    filters = [[], sample_filters(1, np.random.default_rng(0))]
    starts, _ = pool.load_regions(np.full((2, 4), 2), np.tile([0, 0, SIDE, SIDE], (2, 4, 1)), filters)
    unfiltered, filtered = (pool.pixels[start : start + SIDE**2] for start in starts[:, 0])
    assert torch.equal(unfiltered, torch.tensor(squares.store[2]).view(-1, 3))
    assert not torch.equal(filtered, unfiltered)


def test_a_batch_depends_on_seed_and_epoch_alone(squares):
    def get_first_batch(loader, epoch):
        loader.epoch = epoch
        return next(iter(loader))["inputs"]

    loader = make_batches(squares, epochs=30)
    earlier = get_first_batch(loader, 0)
    assert torch.equal(get_first_batch(loader, 1), get_first_batch(make_batches(squares, epochs=30), 1))
    assert not torch.equal(get_first_batch(loader, 1), earlier)
    assert not torch.equal(get_first_batch(make_batches(squares, seed=1, epochs=30), 0), earlier)


@pytest.mark.parametrize(("epochs", "first_epoch_without_mosaic"), [(300, 290), (20, 10), (5, 3), (1, 1)])
def test_mosaic_stops_for_the_last_epochs(squares, epochs, first_epoch_without_mosaic):
    loader = make_batches(squares, epochs=epochs, batch_size=16)
    for loader.epoch, has_mosaic in (first_epoch_without_mosaic - 1, True), (first_epoch_without_mosaic, False):
        images = next(iter(loader))["data_samples"]["bboxes_labels"][:, 0].long()
        assert (images.bincount().max() > 1) == has_mosaic


def test_an_epoch_shows_every_image_in_full_batches(squares):
    loader = make_batches(squares, mosaic=False, scale=0, shift=0, **GEOMETRY_ONLY)
    labels = torch.cat([batch["data_samples"]["bboxes_labels"][:, 1] for batch in loader]).long()
    assert len(labels) == 8
    assert labels[:6].bincount().tolist() == [2, 2, 2]


def test_rotation_turns_each_output_by_a_multiple_of_90_degrees(squares):
    def render_batch(rotation):
        return next(iter(make_batches(squares, batch_size=24, rotation=rotation, **GEOMETRY_ONLY)))["inputs"].float()

    differences = [(render_batch(0).rot90(turns, (2, 3)) - render_batch(1)).abs() for turns in (1, 2, 3)]
    smallest, turn_indices = torch.stack(differences).mean(dim=(2, 3, 4)).min(dim=0)
    assert smallest.max() == 0
    assert set(turn_indices.tolist()) == {0, 1, 2}


def test_mixup_blends_two_outputs_and_joins_their_boxes(squares):
    unmixed, mixed = (next(iter(make_batches(squares, mixup=mixup, **GEOMETRY_ONLY))) for mixup in (0, 1))
    images = unmixed["inputs"].float()
    assert (mixed["inputs"] - (images + images.roll(1, 0)) / 2).abs().max() <= 0.1 * 255 + 1
    rows, mixed_rows = (batch["data_samples"]["bboxes_labels"] for batch in (unmixed, mixed))
    assert torch.equal(mixed_rows[mixed_rows[:, 0] == 1, 1:], torch.cat([rows[rows[:, 0] == i, 1:] for i in (1, 0)]))


def test_repeats_lengthen_the_epoch(squares):
    loader = make_batches(squares, batch_size=6, repeats=3, mosaic=False, scale=0, shift=0, **GEOMETRY_ONLY)
    labels = torch.cat([batch["data_samples"]["bboxes_labels"][:, 1] for batch in loader]).long()
    assert labels.bincount().tolist() == [6, 6, 6]
