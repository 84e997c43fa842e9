import pytest

from uav_yolo.datasets.table import IGNORED_REGION
from uav_yolo.evaluation.counting import CountingScores, find_best_threshold, score_counts


def create_row(column, *fields):
    return (50 * column, 0, 20, 20, *fields)


def test_scores_at_a_threshold(create_table, create_detections):
    table = create_table([create_row(0, 0), create_row(1, 0), create_row(2, 1)], [create_row(0, 0)])
    detections = create_detections(
        [create_row(0, 0, 0.9), create_row(1, 0, 0.5)],
        [create_row(0, 0, 0.9), create_row(0, 0, 0.8), create_row(0, 1, 0.7), create_row(5, 0, 0.6)],
    )
    # The first image is 2 short and the second 3 over. These errors must not cancel.
    assert score_counts(table, detections, 0.5) == CountingScores(0.5, 2 / 5, 2 / 4, 4 / 9, 5 / 4, 5, 4)


def test_ignored_regions_and_crowds_count_for_neither_side(create_table, create_detections):
    region, crowd = (90, 0, 100, 100, IGNORED_REGION), (290, 0, 100, 100, 0, 1)
    table = create_table([create_row(0, 0), region, create_row(2, 0), crowd])
    detections = create_detections([create_row(column, 0, 0.9) for column in (0, 3, 6, 7)])
    assert score_counts(table, detections, 0.25) == CountingScores(0.25, 1, 1, 1, 0, 1, 1)


@pytest.mark.parametrize(
    ("background_score", "object_score", "low", "high"), [(0.02, 0.9, 0.2, 0.6), (0.004, 0.05, 0.008, 0.03)]
)
def test_the_threshold_is_well_inside_the_gap_between_background_and_objects(
    create_table, create_detections, background_score, object_score, low, high
):
    table = create_table([create_row(0, 0), create_row(1, 0)])
    rows = [create_row(0, 0, object_score), create_row(1, 0, object_score), create_row(5, 0, background_score)]
    best = find_best_threshold(table, create_detections(rows))
    assert low < best.threshold < high
    assert (best.f1, best.counting_error) == (1, 0)


def test_a_narrow_peak_of_f1_is_not_selected(create_table, create_detections):
    table = create_table([create_row(column, 0) for column in range(5)])
    matches = [create_row(column, 0, 0.9) for column in range(4)] + [create_row(4, 0, 0.105)]
    false_alarms = [create_row(column, 0, 0.095) for column in range(10, 18)]
    assert find_best_threshold(table, create_detections(matches + false_alarms)).threshold > 0.2


def test_no_threshold_without_a_match(create_table, create_detections):
    assert find_best_threshold(create_table([create_row(0, 0)]), create_detections([create_row(3, 0, 0.9)])) is None
