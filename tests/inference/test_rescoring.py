"""Rescoring, with a runtime that mistakes blue squares for objects until they are enlarged."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine

from uav_yolo import Detector
from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import compute_sizes, convert_xyxy_to_cxcywh
from uav_yolo.inference.detector import select_detect_output
from uav_yolo.inference.rescoring import rescore_detections
from uav_yolo.inference.sources.base import View
from uav_yolo.inference.sources.images import DecodedImage
from uav_yolo.weights.training_scale import ObjectSizes, Percentiles, TrainingScale

PHOTO_SIZE, OBJECT_SIDE, METRES_PER_PIXEL, FACTOR = (2048, 1536), 64, 0.05, 0.25
UNCERTAIN_SCORE, ENLARGED_DISTRACTOR_SCORE = 0.4, 0.2


def create_scale(p90):
    sizes = ObjectSizes(100, *[Percentiles(8, OBJECT_SIDE * FACTOR, p90)] * 2)
    return TrainingScale(sizes, {"car": sizes, "van": sizes}, (512, 384), 1, FACTOR / METRES_PER_PIXEL)


@pytest.fixture
def runtime(fake_runtime, monkeypatch):
    """Each square is a car and, with a lower score, a van."""
    fields = dict(model={"type": "ScaledYOLO"}, classes=["car", "van"], imgsz=512, score_threshold=0.15)
    fake_runtime.card = replace(fake_runtime.card, scale=create_scale(p90=48), **fields)
    fake_runtime.shapes = []
    detect_components = fake_runtime.detect_components

    def detect_squares(image):
        fake_runtime.shapes.append(image.shape[:2])
        squares = detect_components(image)
        is_enlarged = compute_sizes(squares.boxes).max(axis=1) > 1.5 * OBJECT_SIDE * FACTOR
        scores = np.where((squares.labels == 1) & is_enlarged, ENLARGED_DISTRACTOR_SCORE, UNCERTAIN_SCORE)
        boxes = squares.boxes
        if fake_runtime.card.oriented:
            boxes = np.pad(convert_xyxy_to_cxcywh(boxes), [(0, 0), (0, 1)])
        parts = [Detections.from_boxes(boxes, scores - 0.05 * label, np.full(len(boxes), label)) for label in (0, 1)]
        return Detections.concatenate(parts).sort_by_score()

    monkeypatch.setattr(fake_runtime, "detect_components", detect_squares)
    return fake_runtime


def create_squares(corners):
    return [(left, top, left + OBJECT_SIDE, top + OBJECT_SIDE) for left, top in corners]


OBJECTS = create_squares([(0, 0), (400, 900), (1984, 1472)])
DISTRACTORS = create_squares([(1984, 0), (1200, 400)])


@pytest.fixture
def create_photo(draw_rectangles):
    def create(objects=OBJECTS, distractors=DISTRACTORS):
        photo = DecodedImage(draw_rectangles(*PHOTO_SIZE, objects, blue=distractors))
        photo.ground_resolution = METRES_PER_PIXEL, METRES_PER_PIXEL
        return photo

    return create


def get_sorted_boxes(result):
    return sorted(map(tuple, result.boxes.round().tolist()))


@pytest.mark.parametrize("oriented", [False, True])
def test_only_confirmed_boxes_remain_with_their_own_scores(oriented, runtime, create_photo):
    runtime.card = replace(runtime.card, oriented=oriented)
    result = Detector().detect_image(create_photo())
    assert result.scale.reason == "camera"
    assert get_sorted_boxes(result) == OBJECTS
    assert result.scores == pytest.approx(UNCERTAIN_SCORE)
    assert runtime.shapes == [(384, 512), *[(128, 128)] * 5]


def test_photo_without_metadata_is_rescored(runtime, create_photo):
    result = Detector()(create_photo().pixels)
    assert result.scale.reason == "probe"
    assert get_sorted_boxes(result) == OBJECTS


def test_unconfirmed_box_keeps_a_low_score_for_scoring(runtime, create_photo):
    result = Detector(conf=0.001).detect_image(create_photo())
    assert result.scores == pytest.approx([UNCERTAIN_SCORE] * 3 + [ENLARGED_DISTRACTOR_SCORE / 2] * 2)


@pytest.mark.parametrize("conf", [0.05, 0.15, 0.22, 0.37, 0.5])
def test_conf_only_filters_the_detections_for_scoring(conf, runtime, create_photo):
    scored = Detector(conf=0.001, multi_label=True).detect_image(create_photo()).detections
    result = Detector(conf=conf).detect_image(create_photo())
    assert get_sorted_boxes(result) == get_sorted_boxes(select_detect_output(scored, conf))


def rescore_with_windows(boxes, scores, window_outputs, card, photo):
    detections = Detections.from_boxes(np.array(boxes, float), np.array(scores), np.zeros(len(scores), int))
    view, outputs = View((0, 0, *PHOTO_SIZE), (512, 384), 1), iter(window_outputs)
    return rescore_detections(detections, photo, view, card, 0.001, 8, lambda _, window: next(outputs)(window))


def test_unconfirmed_box_does_not_lower_a_better_one(runtime, create_photo):
    boxes = [(left, 0, left + 100, 100) for left in (1000, 1025, 1050)]
    rescored = rescore_with_windows(
        boxes, [0.8, 0.45, 0.15], [lambda _: Detections.empty()], runtime.card, create_photo()
    )
    assert rescored.scores.tolist() == [0.8, 0.45]


def test_diagonal_neighbours_are_rescored_separately(runtime, create_photo):
    """Their enclosing boxes match, although they are disjoint. Every window shows only the first."""
    boxes = [(500, 500, 200, 30, np.pi / 4), (523, 477, 200, 30, np.pi / 4)]

    def detect_first(window):
        mirrored_box = np.array([[PHOTO_SIZE[0] - 500, 500, 200, 30, -np.pi / 4]])
        return Detections.from_boxes(mirrored_box, np.ones(1), np.zeros(1, int)).translate(
            np.negative(window.window[:2])
        )

    rescored = rescore_with_windows(boxes, [0.4, 0.4], [detect_first] * 2, runtime.card, create_photo())
    np.testing.assert_allclose(rescored.oriented_boxes, boxes[:1])


@pytest.mark.parametrize(
    "fields",
    [{"scale": create_scale(p90=24)}, {"fixed_size": (512, 512)}, {"model": {"type": "DINO"}}],
    ids=["narrow training sizes", "fixed input size", "stock detector"],
)
def test_unsuitable_weights_are_not_rescored(fields, runtime, create_photo):
    runtime.card = replace(runtime.card, **fields)
    assert len(Detector().detect_image(create_photo())) == 5
    assert len(runtime.shapes) == 1


def test_imgsz_and_video_are_not_rescored(runtime, create_photo):
    assert len(Detector(imgsz=512).detect_image(create_photo())) == 5
    (frame_result,) = Detector().detect_sequence([create_photo()], 0.15, concurrent=False)
    assert len(frame_result) == 5


@pytest.mark.parametrize(("count", "expected_count"), [(64, 0), (65, 65)])
def test_crowded_photo_is_not_rescored(count, expected_count, runtime, create_photo):
    distractors = create_squares((200 * (index % 10), 200 * (index // 10)) for index in range(count))
    assert len(Detector().detect_image(create_photo([], distractors))) == expected_count


@pytest.mark.parametrize("offset", [(0, 0), (3600, 3600), (5000, 5200), (6800, 100)])
def test_crowded_map_is_rescored_across_its_tiles(offset, runtime, draw_rectangles, tmp_path):
    corners = (np.mgrid[:10, :7].reshape(2, -1).T * 200 + 40).tolist()
    objects, distractors = create_squares(corners[::2]), create_squares(corners[1::2])
    pixels = np.maximum(draw_rectangles(*PHOTO_SIZE, objects, blue=distractors), 1)
    path, transform = tmp_path / "map.tif", Affine(METRES_PER_PIXEL, 0, 500_000, 0, -METRES_PER_PIXEL, 5_000_000)
    options = dict(nodata=0, tiled=True, sparse_ok=True)
    with rasterio.open(path, "w", "GTiff", 9000, 7000, 3, "EPSG:32633", transform, "uint8", **options) as file:
        file.write(pixels.transpose(2, 0, 1)[::-1], window=rasterio.windows.Window(*offset, *PHOTO_SIZE))
    result = Detector()(path)
    assert result.scale.tile_count > 1
    np.testing.assert_allclose(np.array(get_sorted_boxes(result)) - np.tile(offset, 2), objects, atol=4)


def test_rescoring_removes_some_rocks_from_a_survey_photo_and_keeps_its_cars(shared):
    path = shared / "data/survey-sample/DJI_0031.JPG"
    rescored = Detector(device="cpu", fast=False)(path)
    unchanged = Detector(device="cpu", fast=False, imgsz=round(rescored.scale.factor * rescored.width))(path)
    assert rescored.counts()["car"] == 3
    assert len(rescored) < len(unchanged)
