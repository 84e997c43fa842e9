import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_yolo.evaluation.curves import CONFIDENCES
from uav_yolo.evaluation.diagnosis import Diagnosis
from uav_yolo.evaluation.protocols import PER_CLASS, PROTOCOLS, score


@pytest.fixture
def diagnosis(create_table, create_detections):
    table = create_table(
        [(0, 0, 20, 20, 0), (50, 0, 20, 20, 0), (100, 0, 20, 20, 1), (500, 500, 99, 99, -1)],
        [],
        classes=("car", "van"),
    )
    detections = create_detections(
        [
            (50, 0, 20, 20, 0, 0.2),  # a true positive with a low score
            (0, 0, 20, 20, 0, 0.9),  # a true positive
            (1, 0, 20, 20, 0, 0.6),  # its duplicate
            (100, 0, 20, 20, 0, 0.7),  # the van, classified as a car
            (510, 510, 20, 20, 0, 0.8),  # in the ignored region
        ],
        [(0, 0, 20, 20, 1, 0.5)],
    )
    return Diagnosis(table, detections)


def test_outcomes_are_in_input_order(diagnosis):
    first, second = diagnosis.outcomes(0.5)
    assert first.hits.tolist() == [0, 1, 0, 0, 0]
    assert first.false_alarms.tolist() == [0, 0, 1, 1, 0]
    assert first.found.tolist() == [1, 0, 0, 0]
    assert first.missed.tolist() == [0, 1, 1, 0]
    assert (second.false_alarms.tolist(), second.missed.tolist()) == ([1], [])
    assert diagnosis.outcomes(0.1)[0].missed.tolist() == [0, 0, 1, 0]


def test_confusion_is_indexed_by_true_then_detected_class(diagnosis):
    assert diagnosis.confusion(0.5).tolist() == [[1, 0, 1], [1, 0, 0], [1, 1, 0]]
    assert diagnosis.confusion(0.95).tolist() == [[0, 0, 2], [0, 0, 1], [0, 0, 0]]


def test_curves_of_a_known_scene(diagnosis):
    car = diagnosis.curves["car"]
    assert car.objects == 2
    assert car.precision_at_recall[[0, 499, 500, -1]].tolist() == [1, 1, 0.5, 0.5]
    assert (car.precision[0], car.recall[0], car.f1[0]) == pytest.approx((0.5, 1, 2 / 3))
    assert (car.precision[-1], car.recall[-1]) == (1, 0)
    assert not diagnosis.curves["van"].precision_at_recall.any()


@given(seed=st.integers(0, 10**6), protocol=st.sampled_from(PROTOCOLS))
def test_outcomes_confusion_and_curves_are_consistent(create_scene, seed, protocol):
    table, detections = create_scene(seed)
    diagnosis = Diagnosis(table, detections, protocol)
    outcomes, confusion = diagnosis.outcomes(0.5), diagnosis.confusion(0.5)
    totals = {name: sum(vars(item)[name].sum() for item in outcomes) for name in vars(outcomes[0])}
    assert confusion.trace() == totals["hits"] == totals["found"]
    assert confusion[:, :-1].sum() == totals["hits"] + totals["false_alarms"]
    assert confusion[:-1].sum() == totals["found"] + totals["missed"]
    assert confusion[:-1].sum() == sum(curves.objects for curves in diagnosis.curves.values())
    filtered = Diagnosis(table, [item[item.scores >= 0.5] for item in detections], protocol)
    assert np.array_equal(filtered.confusion(0), confusion)


def test_curves_agree_with_the_scores(create_scene):
    table, detections = create_scene(1, image_count=8)
    scores = score(table, detections)
    areas = {name: item.precision_at_recall.mean() for name, item in Diagnosis(table, detections).curves.items()}
    assert areas == pytest.approx(scores["visdrone"][PER_CLASS], abs=2e-3)
    diagnosis = Diagnosis(table, detections, "ultralytics")
    best_index = CONFIDENCES.searchsorted(diagnosis.best_confidence)
    f1 = np.mean([curves.f1[best_index] for curves in diagnosis.curves.values()])
    assert f1 == pytest.approx(scores["ultralytics"]["F1"])
    assert f1 > 0


def test_empty_input_gives_empty_results(create_table, create_detections):
    diagnosis = Diagnosis(create_table([]), create_detections([]))
    assert (diagnosis.curves, diagnosis.best_confidence, diagnosis.confusion(0).sum()) == ({}, 0, 0)
