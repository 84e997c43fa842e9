"""The scale policy, with a runtime that detects only squares near its training size."""

import json
import math
from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.transform import Affine

from uav_yolo import Detector
from uav_yolo.cli import main
from uav_yolo.core.geometry import compute_areas
from uav_yolo.core.letterbox import resize_image, resize_long_side
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.store import ImageStore
from uav_yolo.evaluation.counting import score_counts
from uav_yolo.evaluation.scoring import detect_images, evaluate_weights
from uav_yolo.inference.object_sizes import find_real_length
from uav_yolo.inference.outputs.annotated import open_video_writer
from uav_yolo.inference.sources.video import Frame
from uav_yolo.training.calibration import calibrate_threshold, measure_training_scale
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.training_scale import ObjectSizes, Percentiles, TrainingScale

IMGSZ, TRAINING_SIZE, OBJECT_SIDE = 512, (1024, 768), 18
PIXELS_PER_METRE = OBJECT_SIDE / 4.5


@pytest.fixture
def runtime(fake_runtime, monkeypatch):
    """Scores a box 0.95 at `OBJECT_SIDE` pixels, and below 0.25 at a third or three times that."""
    percentiles = Percentiles(12, OBJECT_SIDE, 27)
    sizes = ObjectSizes(100, percentiles, percentiles)
    scale = TrainingScale(sizes, {"car": sizes}, TRAINING_SIZE, IMGSZ / TRAINING_SIZE[0])
    fake_runtime.card = replace(fake_runtime.card, imgsz=IMGSZ, scale=scale)
    fake_runtime.inputs = []
    detect_components = fake_runtime.detect_components

    def detect_by_size(image):
        fake_runtime.inputs.append(image)
        detections = detect_components(image)
        octaves = np.log2(np.sqrt(compute_areas(detections.boxes)) / OBJECT_SIDE)
        return replace(detections, scores=(0.95 * np.exp(-0.6 * octaves**2)).astype(np.float32)).sort_by_score()

    monkeypatch.setattr(fake_runtime, "detect_components", detect_by_size)
    return fake_runtime


def create_squares(side, count, spacing=3, origin=(100, 100)):
    """`count` x `count` squares."""
    corners = np.mgrid[:count, :count].reshape(2, -1).T * side * spacing + origin
    return np.hstack([corners, corners + side]).tolist()


def assert_boxes_match(result, expected_boxes):
    assert len(result) == len(expected_boxes)
    distances = np.abs(result.boxes[:, None] - expected_boxes).max(axis=2)
    assert distances.min(axis=0).max() <= 2 / result.scale.factor + 1


def write_geotiff(path, pixels, crs, transform, extent=None, offset=(0, 0)):
    height, width = pixels.shape[:2]
    options = dict(nodata=0, tiled=True, sparse_ok=True)
    with rasterio.open(path, "w", "GTiff", *(extent or (width, height)), 3, crs, transform, "uint8", **options) as file:
        file.write(pixels.transpose(2, 0, 1)[::-1], window=rasterio.windows.Window(*offset, width, height))
    return path


def create_utm_transform(resolution):
    return Affine(resolution, 0, 500_000, 0, -resolution, 5_000_000)


@pytest.mark.parametrize("size", [(1024, 768), (1536, 800), (400, 300)])
def test_photo_like_the_training_images_is_resized_exactly_as_they_were(size, runtime):
    image = np.random.default_rng(0).integers(0, 150, (*size[::-1], 3), np.uint8)
    assert Detector()(image).scale.reason == "training_images"
    (network_input,) = runtime.inputs
    np.testing.assert_array_equal(network_input, resize_long_side(image, IMGSZ))


def test_strong_reduction_is_anti_aliased():
    noise = np.random.default_rng(0).integers(0, 256, (1500, 2000, 3), np.uint8)
    assert resize_image(noise, (200, 150), 0.5).std() < 0.2 * resize_long_side(noise, 200).std()


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", create_utm_transform(0.05)),
        ("EPSG:32633", create_utm_transform(0.05) @ Affine.rotation(30)),
        ("EPSG:2263", Affine(0.05 / 0.3048, 0, 1_000_000, 0, -0.05 / 0.3048, 200_000)),
        ("EPSG:3857", Affine(0.1, 0, 0, 0, -0.1, 8_399_738)),
        ("EPSG:4326", Affine(0.1 / 111_195, 0, 10, 0, -0.05 / 111_195, 60)),
    ],
    ids=["metres", "rotated", "feet", "Web Mercator at 60 degrees", "degrees"],
)
def test_mosaic_scale_follows_the_ground_resolution(crs, transform, runtime, draw_rectangles, tmp_path):
    cars = create_squares(90, 2)
    result = Detector()(write_geotiff(tmp_path / "a.tif", draw_rectangles(800, 600, cars), crs, transform))
    assert result.scale.reason == "ground_resolution"
    assert result.scale.metres_per_pixel == pytest.approx(0.05, rel=0.01)
    assert result.scale.factor == pytest.approx(0.05 * PIXELS_PER_METRE)
    assert_boxes_match(result, cars)


def test_box_far_smaller_than_its_class_is_dropped_from_a_mosaic(runtime, draw_rectangles, tmp_path):
    car, rock, unknown = [100, 100, 190, 190], [300, 300, 325, 325], [500, 300, 525, 325]
    pixels = draw_rectangles(800, 600, [car, rock], blue=[unknown])
    path = write_geotiff(tmp_path / "a.tif", pixels, "EPSG:32633", create_utm_transform(0.05))
    assert_boxes_match(Detector(conf=0.01)(path), [car, unknown])


def test_non_square_pixels_are_made_square(runtime, draw_rectangles, tmp_path):
    transform = Affine(0.1 / 111_195, 0, 10, 0, -0.1 / 111_195, 60)
    car = [100, 100, 190, 145]
    result = Detector()(write_geotiff(tmp_path / "a.tif", draw_rectangles(800, 600, [car]), "EPSG:4326", transform))
    assert runtime.inputs[0].shape == (240, 160, 3)
    assert_boxes_match(result, [car])


@pytest.mark.parametrize("resolution", [0.1, 10], ids=["ground resolution", "implausible resolution"])
def test_result_is_independent_of_the_extent(resolution, runtime, draw_rectangles, tmp_path):
    pixels, transform = draw_rectangles(1200, 900, create_squares(45, 5)), create_utm_transform(resolution)
    small, large = (
        Detector()(write_geotiff(tmp_path / f"{extent[0]}.tif", pixels, "EPSG:32633", transform, extent))
        for extent in [(1200, 900), (13_000, 2000)]
    )
    assert small.scale.reason == large.scale.reason == ("probe" if resolution == 10 else "ground_resolution")
    assert (small.scale.factor, small.scale.tile_count) == (large.scale.factor, 1) and large.scale.tile_count > 1
    assert len(small) == 25
    assert_boxes_match(large, small.boxes)


def test_classes_of_unknown_size_are_probed(runtime, draw_rectangles, tmp_path):
    scale = runtime.card.scale
    runtime.card = replace(runtime.card, scale=replace(scale, objects_by_class={"nest": scale.objects}))
    nests = create_squares(144, 3)
    path = write_geotiff(
        tmp_path / "a.tif", draw_rectangles(2000, 1500, nests), "EPSG:32633", create_utm_transform(0.1)
    )
    result = Detector()(path)
    assert (result.scale.reason, result.scale.factor) == ("probe", 0.125)
    assert_boxes_match(result, nests)


def test_real_sizes_ignore_case_separators_and_number():
    assert find_real_length("Cars") == find_real_length("small-vehicle") == 4.5
    assert find_real_length("Buses") == find_real_length("bus") and find_real_length("Lorries") == 8
    assert find_real_length("DontCare") is None


@pytest.mark.parametrize(("altitude", "expected_side"), [(64, 256), (128, 512), (131, 512), (256, 1024)])
def test_photo_scale_follows_the_camera(altitude, expected_side, runtime, draw_rectangles, write_photo, tmp_path):
    cars = create_squares(round(4.5 * 2400 / altitude), 2)
    path = write_photo(tmp_path / "a.jpg", draw_rectangles(2400, 1800, cars), altitude=altitude)
    result = Detector()(path)
    assert result.scale.reason == "camera" and [image.shape[1] for image in runtime.inputs] == [expected_side]
    assert_boxes_match(result, cars)
    assert Detector()(Image.open(path)).scale == result.scale


@pytest.mark.parametrize("metadata", [{"altitude": 4}, {"altitude": 2900}, {"altitude": -20}, {"pitch": 0}])
def test_implausible_metadata_is_ignored(metadata, runtime, draw_rectangles, write_photo, tmp_path):
    cars = create_squares(84, 2)
    path = write_photo(tmp_path / "a.jpg", draw_rectangles(2400, 1800, cars), **{"focal_length": 20} | metadata)
    result = Detector()(path)
    assert result.scale.reason == "probe"
    assert_boxes_match(result, cars)


@pytest.mark.parametrize(("altitude", "reason"), [(100, "training_images"), (300, "camera")])
def test_metadata_overrides_the_training_scale_only_if_far_from_it(altitude, reason, runtime, write_photo, tmp_path):
    path = write_photo(tmp_path / "a.jpg", np.zeros((768, 1024, 3), np.uint8), altitude=altitude)
    assert Detector()(path).scale.reason == reason


def test_enlarged_photo_keeps_the_default_scale_and_costs_one_pass(runtime, draw_rectangles):
    cars = create_squares(108, 3)
    result = Detector()(draw_rectangles(3072, 2304, cars))
    assert [image.shape for image in runtime.inputs] == [(384, 512, 3)]
    assert_boxes_match(result, cars)


def test_probe_of_an_empty_photo_is_cheap(runtime):
    dark_noise = np.random.default_rng(0).integers(0, 100, (2304, 3072, 3), np.uint8)
    assert Detector()(dark_noise).scale.factor == pytest.approx(1 / 6)
    assert sum(image.size for image in runtime.inputs) < 1.4 * runtime.inputs[0].size


@pytest.mark.parametrize(
    ("size", "side", "count", "expected_factor"),
    [
        ((3840, 2160), 36, 10, 0.5),
        ((3840, 2160), 18, 10, 1),
        ((9000, 1500), 36, 10, 0.5),
        ((9000, 1500), 144, 3, 0.125),
        ((3072, 2304), 432, 2, 1 / 24),
        ((300, 300), 40, 2, 128 / 300),
    ],
    ids=["4K frame", "tiny objects", "mosaic", "mosaic of large objects", "close-up", "crop"],
)
def test_probe_finds_the_scale_of_the_objects(size, side, count, expected_factor, runtime, draw_rectangles):
    cars = create_squares(side, count)
    result = Detector()(draw_rectangles(*size, cars))
    assert result.scale.reason == "probe" and result.scale.factor == pytest.approx(expected_factor)
    assert_boxes_match(result, cars)


def test_scale_is_independent_of_other_images_and_of_conf(runtime, draw_rectangles):
    images = [draw_rectangles(3072, 2304, create_squares(side, 5)) for side in (36, 108, 36)]
    expected = [Detector()(image).scale for image in images]
    assert expected[0] != expected[1]
    for conf in (0.001, 0.99):
        assert [result.scale for result in Detector(conf=conf)(images)] == expected


def test_video_is_probed_once(runtime, draw_rectangles, tmp_path):
    with open_video_writer(path := tmp_path / "a.mp4", Fraction(10)) as write_frame:
        for index, side in enumerate([36, 72, 72]):
            write_frame(Frame(draw_rectangles(2560, 1440, create_squares(side, 5)), index / 10))
    results = list(Detector().video(path))
    assert [(result.scale.factor, len(result)) for result in results] == [(0.5, 25)] * 3
    assert sum(image.shape[1] == IMGSZ for image in runtime.inputs) == 1


@pytest.mark.parametrize(
    ("options", "expected_factor", "expected_sides"),
    [({"imgsz": 640}, 640 / 2400, {640}), ({"tile": False}, IMGSZ / 2400, {IMGSZ}), ({"tile": True}, 1, {IMGSZ})],
)
def test_options_override_the_metadata(options, expected_factor, expected_sides, runtime, write_photo, tmp_path):
    scale = Detector(**options)(write_photo(tmp_path / "a.jpg", np.zeros((1800, 2400, 3), np.uint8), altitude=64)).scale
    assert (scale.reason, scale.factor) == ("option", expected_factor)
    assert {image.shape[1] for image in runtime.inputs} == expected_sides


def test_objects_larger_than_a_full_resolution_tile_are_whole_in_a_large_mosaic(runtime, draw_rectangles, tmp_path):
    cars, transform = create_squares(300, 2), create_utm_transform(0.015)
    path = write_geotiff(tmp_path / "a.tif", draw_rectangles(1500, 1500, cars), "EPSG:32633", transform, (13_000, 1500))
    result = Detector(imgsz=256, tile=True, conf=0.8)(path)
    assert np.abs(result.boxes[:, None] - cars).max(axis=2).min(axis=0).max() < 20


def test_recorded_threshold_is_the_default(runtime, draw_rectangles):
    image = draw_rectangles(*TRAINING_SIZE, [(100, 100, 136, 136), (300, 300, 372, 372)])
    assert (Detector().conf, len(Detector()(image))) == (0.25, 2)
    runtime.card = replace(runtime.card, score_threshold=0.7)
    assert (len(Detector()(image)), len(Detector(conf=0.3)(image))) == (1, 2)


def test_detect_reports_the_scale_and_the_threshold(runtime, write_photo, tmp_path, capsys):
    runtime.card = replace(runtime.card, score_threshold=0.4)
    path = write_photo(tmp_path / "a.jpg", np.zeros((1800, 2400, 3), np.uint8), altitude=64)
    assert main(["detect", str(path), "--no-pictures", "--json", str(tmp_path / "a.json")]) == 0
    output = capsys.readouterr().out
    assert "Scale 0.107 for 1 image, from the camera's height and lens (2.7 cm per pixel)" in output
    assert "Score threshold 0.4" in output
    (entry,) = json.loads((tmp_path / "a.json").read_text())
    assert entry["scale"] == {"factor": 0.1067, "reason": "camera", "tiles": 1, "metres_per_pixel": 0.02667}


@pytest.fixture
def mixed_dataset(draw_rectangles, write_photo, tmp_path):
    """A photo like the training images, one with metadata and one that needs tiles. Each has one unlabelled object."""
    for kind in ("images", "labels"):
        (tmp_path / kind / "val").mkdir(parents=True)
    (tmp_path / "data.yaml").write_text("val: images/val\nnames: [car, '=SUM(A1)']")
    for name, size, side in [("like", TRAINING_SIZE, 36), ("camera", (2400, 1800), 42), ("tiled", (3840, 2160), 36)]:
        boxes = create_squares(side, 5)
        pixels = draw_rectangles(*size, boxes, blue=[(10, 10, 10 + 2 * side, 10 + 2 * side)])
        if name == "camera":
            write_photo(tmp_path / "images/val/camera.jpg", pixels, altitude=256)
        else:
            cv2.imwrite(str(tmp_path / f"images/val/{name}.png"), pixels)
        rows = [(0, *np.divide([left + side / 2, top + side / 2, side, side], size * 2)) for left, top, *_ in boxes[1:]]
        np.savetxt(tmp_path / f"labels/val/{name}.txt", rows, fmt=["%d", *["%.6f"] * 4])
    return open_dataset(tmp_path)


def test_evaluation_counts_exactly_what_detect_outputs(runtime, mixed_dataset, tmp_path):
    runtime.card = replace(runtime.card, score_threshold=0.7)
    evaluation = evaluate_weights(tmp_path / "fake.onnx", mixed_dataset)
    results = Detector()(list(evaluation.table.images))
    assert evaluation.scales == [result.scale for result in results]
    assert {scale.reason for scale in evaluation.scales} == {"training_images", "camera", "probe"}
    assert evaluation.counting == score_counts(evaluation.table, [result.detections for result in results], 0.7)
    assert (evaluation.counting.recall, evaluation.counting.precision) == (1, 24 / 25)
    assert math.isclose(evaluation.counting.counting_error, 1 / 24)


@pytest.mark.parametrize("tile", [False, True])
def test_evaluation_counts_more_objects_than_the_cap(tile, fake_runtime, draw_rectangles, tmp_path):
    fake_runtime.card = replace(fake_runtime.card, imgsz=IMGSZ)
    size = (2 * IMGSZ, IMGSZ) if tile else (IMGSZ, IMGSZ)
    for kind in ("images", "labels"):
        (tmp_path / kind / "val").mkdir(parents=True)
    (tmp_path / "data.yaml").write_text("val: images/val\nnames: [car, '=SUM(A1)']")
    for name, count in [("crowd", 40), ("sparse", 2)]:
        boxes = create_squares(4, count, spacing=2, origin=(20, 20))
        cv2.imwrite(str(tmp_path / f"images/val/{name}.png"), draw_rectangles(*size, boxes))
        rows = [(0, *np.divide([left + 2, top + 2, 4, 4], size * 2)) for left, top, *_ in boxes]
        np.savetxt(tmp_path / f"labels/val/{name}.txt", rows, fmt=["%d", *["%.6f"] * 4])
    evaluation = evaluate_weights(tmp_path / "fake.onnx", open_dataset(tmp_path), tile=tile)
    assert (evaluation.counting.detection_count, evaluation.counting.counting_error) == (1604, 0)
    assert calibrate_threshold(evaluation.table, evaluation.detections).recall == 1


def test_image_store_does_not_change_the_results(runtime, mixed_dataset):
    table = mixed_dataset.read("val")
    stored, decoded = (
        dict(detect_images(Detector(), table, range(3), store)) for store in (ImageStore(table, IMGSZ), None)
    )
    assert [stored[index].to_dict() for index in range(3)] == [decoded[index].to_dict() for index in range(3)]


def test_training_photos_keep_their_scale_whatever_their_objects_real_size(runtime, write_photo, tmp_path):
    """These cars are 0.6 m long, as a model's are, so the typical length would give a far coarser scale."""
    for kind in ("images", "labels"):
        (tmp_path / kind / "train").mkdir(parents=True)
    path = write_photo(tmp_path / "images/train/a.jpg", np.zeros((300, 400, 3), np.uint8), altitude=4)
    (tmp_path / "labels/train/a.txt").write_text("0 0.5 0.5 0.15 0.1")
    (tmp_path / "data.yaml").write_text("names: [car]\ntrain: images/train\nval: images/train\n")
    scale = measure_training_scale(open_dataset(tmp_path).read("train"), runtime.card.imgsz)
    assert scale.pixels_per_metre == pytest.approx(runtime.card.imgsz / 4)
    runtime.card = ModelCard.from_json(replace(runtime.card, scale=scale).to_json(), path)
    assert Detector()(path).scale.reason == "training_images"
    higher_photo = write_photo(tmp_path / "b.jpg", np.zeros((300, 400, 3), np.uint8), altitude=8)
    assert Detector()(higher_photo).scale.factor == pytest.approx(2 * runtime.card.imgsz / 400)


def test_a_high_iou_threshold_keeps_nested_boxes(fake_runtime, draw_rectangles):
    image = draw_rectangles(128, 128, red=[(10, 10, 50, 50)], green=[(12, 12, 48, 48)])
    assert [len(Detector(iou=iou)(image)) for iou in (None, 0.5, 0.9)] == [1, 1, 2]
