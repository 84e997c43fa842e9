import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_yolo import Detector
from uav_yolo.core.detections import Detections
from uav_yolo.core.letterbox import STRIDE, round_up_to_stride
from uav_yolo.inference.sources.base import View
from uav_yolo.inference.tiling import ViewDetections, compute_tile_views, compute_view_conf, merge_detections


def create_output(window, *rows, pass_index=0):
    table = np.array(rows, np.float32).reshape(-1, 6)
    view = View(window, (window[2] - window[0], window[3] - window[1]), 0.5, 20, pass_index)
    return ViewDetections(view, Detections(table[:, :4] - np.tile(window[:2], 2), table[:, 4], table[:, 5].astype(int)))


@given(st.integers(1, 20_000), st.integers(4, 48), st.sampled_from([0.125, 0.25, 1]))
def test_tiles_cover_the_image_overlap_and_have_one_padded_shape(width, cell_count, factor):
    max_side, overlap = cell_count * STRIDE, cell_count * STRIDE // 5
    views = compute_tile_views((0, 0, width, 50), (factor, factor), max_side, overlap, 0.5)
    windows = np.array([view.window for view in views])
    assert (windows[0, 0], windows[-1, 2]) == (0, width)
    (padded_width,) = {round_up_to_stride(view.size[0]) for view in views}
    assert padded_width <= max_side and not (windows[:, 0] * factor % STRIDE).any()
    assert ((windows[:-1, 2] - windows[1:, 0]) * factor >= overlap).all()


@given(st.integers(0, 1000), st.floats(0.1, 0.8))
def test_merged_detections_above_a_threshold_do_not_depend_on_much_weaker_ones(seed, threshold):
    generator = np.random.default_rng(seed)
    outputs = []
    for window in [(0, 0, 240, 100), (0, 0, 100, 100), (70, 0, 170, 100), (140, 0, 240, 100)]:
        corners = generator.integers(0, (180, 10), (12, 2))
        boxes = np.hstack([corners, corners + generator.integers(40, 90, (12, 2))])
        boxes = boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        rows = np.column_stack([boxes, generator.random(12) ** 2, np.zeros(12)])
        outputs.append(create_output(window, *rows[boxes[:, 2] > boxes[:, 0]], pass_index=min(len(outputs), 1)))
    filtered = [ViewDetections(view, part[part.scores > compute_view_conf(threshold)]) for view, part in outputs]
    expected, actual = merge_detections(outputs, 240, 100), merge_detections(filtered, 240, 100)
    np.testing.assert_array_equal(actual.boxes[actual.scores > threshold], expected.boxes[expected.scores > threshold])


@pytest.mark.parametrize("small", [(200, 150, 212, 162), (122, 120, 134, 132), (62, 42, 72, 52)])
def test_large_object_is_merged_and_a_small_one_inside_it_is_kept(small, fake_runtime, draw_rectangles):
    large = (60, 40, 400, 300)
    result = Detector(tile=True)(draw_rectangles(512, 384, red=[large], green=[small]))
    np.testing.assert_allclose(sorted(result.boxes.tolist()), [large, small], atol=4)


def test_best_truncated_box_contributes_only_its_score():
    outputs = [
        create_output((0, 0, 180, 100), (20, 20, 160, 80, 0.4, 0)),
        create_output((0, 0, 100, 100), (20, 20, 98, 80, 0.9, 0), (30, 30, 40, 40, 0.6, 0)),
        create_output((80, 0, 180, 100), (80, 20, 160, 80, 0.5, 0)),
    ]
    actual = merge_detections(outputs, 180, 100)
    assert actual.boxes.tolist() == [[20, 20, 160, 80], [30, 30, 40, 40]]
    assert actual.scores.tolist() == pytest.approx([0.9, 0.6])


@pytest.mark.parametrize(("pass_index", "expected_score"), [(0, 0.5), (1, 0.7)])
def test_agreement_raises_the_score_between_passes_but_not_between_tiles(pass_index, expected_score):
    outputs = [
        create_output((0, 0, 100, 100), (75, 10, 85, 20, 0.5, 0)),
        create_output((60, 0, 160, 100), (75, 10, 85, 20, 0.4, 0), pass_index=pass_index),
    ]
    assert merge_detections(outputs, 160, 100).scores.tolist() == pytest.approx([expected_score])


def test_small_box_that_the_tiles_do_not_confirm_loses_score():
    boxes = np.float32([[0, 0, 100, 100], [200, 0, 220, 20]])
    overview = View((0, 0, 400, 100), (100, 25), 0.5)
    outputs = [
        ViewDetections(overview, Detections(boxes, np.float32([0.8, 0.8]), np.zeros(2, int))),
        create_output((0, 0, 400, 100), pass_index=1),
    ]
    assert merge_detections(outputs, 400, 100).scores.tolist() == pytest.approx([0.8, 0.4])
    assert merge_detections(outputs[:1], 400, 100).scores.tolist() == pytest.approx([0.8, 0.8])


def test_object_that_spans_several_tiles_is_whole():
    windows = [(80 * index, 0, 80 * index + 100, 100) for index in range(5)]
    outputs = [create_output(window, (max(window[0], 30), 20, min(window[2], 390), 60, 0.9, 0)) for window in windows]
    assert merge_detections(outputs, 420, 100).boxes.tolist() == [[30, 20, 390, 60]]


def test_other_classes_and_adjacent_objects_are_not_merged():
    box = (85, 10, 95, 20)
    outputs = [
        create_output((0, 0, 100, 100), (*box, 0.9, 0)),
        create_output((60, 0, 160, 100), (*box, 0.8, 1), (92, 10, 102, 20, 0.7, 0)),
    ]
    assert len(merge_detections(outputs, 160, 100)) == 3


@pytest.mark.parametrize("seed", range(5))
def test_each_of_many_objects_is_detected_once(seed, fake_runtime, draw_rectangles):
    generator = np.random.default_rng(seed)
    corners = np.mgrid[0:500:50, 0:350:50].reshape(2, -1).T + generator.integers(0, 8, (70, 2))
    boxes = np.hstack([corners, corners + generator.integers(12, 34, (70, 2))]).tolist()
    actual = Detector(tile=True)(draw_rectangles(512, 384, red=boxes)).boxes
    assert len(actual) == len(boxes)
    assert np.abs(actual[:, None] - boxes).max(axis=2).min(axis=0).max() <= 4
