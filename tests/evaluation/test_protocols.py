import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from uav_yolo.core.errors import UserError
from uav_yolo.evaluation import overlaps
from uav_yolo.evaluation.protocols import PER_CLASS, PROTOCOLS, score
from uav_yolo.evaluation.results import write_coco

PERFECT = {"visdrone": 1, "coco": 1, "ultralytics": 0.995, "ultralytics_8_1": 0.995}
CAR = (100, 100, 20, 20, 3)


def get_metric(scores, name="mAP50"):
    return {protocol: metrics[name] for protocol, metrics in scores.items()}


def create_box_grid(count, label=3):
    return [(index % 40 * 20, index // 40 * 20, 10, 10, label) for index in range(count)]


def add_descending_scores(boxes):
    return [(*box, 1 - index / 1000) for index, box in enumerate(boxes)]


def score_with_pycocotools(table, results_file, caps):
    left_top, sizes = table.boxes[:, :2], table.boxes[:, 2:] - table.boxes[:, :2]
    ground_truth = COCO()
    ground_truth.dataset = dict(
        images=[dict(id=image) for image in table.image_ids],
        categories=[dict(id=category) for category in table.category_ids],
        annotations=[
            dict(
                id=int(row) + 1,
                image_id=table.image_ids[table.image_indices[row]],
                category_id=table.category_ids[table.labels[row]],
                bbox=[*left_top[row], *sizes[row]],
                area=sizes[row].prod(),
                iscrowd=int(table.crowd[row]),
            )
            for row in np.flatnonzero(table.labels >= 0)
        ],
    )
    ground_truth.createIndex()
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(str(results_file)), "bbox")
    evaluation.params.maxDets = caps
    evaluation.evaluate()
    evaluation.accumulate()
    precision, recall = evaluation.eval["precision"][..., -1], evaluation.eval["recall"][:, :, 0]
    samples = dict(mAP50=precision[0, ..., 0], mAP75=precision[5, ..., 0], mAP50_95=precision[..., 0])
    samples |= {f"AR{cap}": recall[..., index] for index, cap in enumerate(caps)}
    samples |= {f"mAP_{size}": precision[..., index] for index, size in enumerate("sml", start=1)}
    samples |= {name: precision[0, :, label, 0] for label, name in enumerate(table.classes)}
    return {name: values[values >= 0].mean() for name, values in samples.items() if (values >= 0).any()}


@given(
    seed=st.integers(0, 10**6),
    step=st.sampled_from([8, 2.5]),
    caps=st.sampled_from([[1, 5], [1, 10, 100, 500]]),
)
def test_coco_equals_pycocotools(create_scene, tmp_path_factory, seed, step, caps):
    table, detections = create_scene(seed, step, image_count=4, classes=("a", "b", "c"))
    table = replace(table, image_ids=(30, 4, 200, 7), category_ids=(2, 5, 9))
    results_file = tmp_path_factory.mktemp("coco") / "results.json"
    write_coco(results_file, table, detections)
    actual = score(table, detections, ["coco"], cap=caps[-1])["coco"]
    per_class = actual.pop(PER_CLASS)
    assert actual | per_class == pytest.approx(score_with_pycocotools(table, results_file, caps), abs=1e-12)


@given(seed=st.integers(0, 10**6))
def test_batch_size_and_protocol_selection_do_not_change_scores(create_scene, seed):
    table, detections = create_scene(seed)
    expected = score(table, detections)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlaps, "CANDIDATE_BATCH_SIZE", 7)
        assert {name: score(table, detections, [name])[name] for name in PROTOCOLS} == expected


def test_150_exact_boxes_score_perfectly(create_table, create_detections):
    scores = score(create_table(create_box_grid(150)), create_detections(add_descending_scores(create_box_grid(150))))
    assert get_metric(scores, "mAP50_95") == pytest.approx(PERFECT)
    assert scores["coco"]["AR100"] == pytest.approx(100 / 150)
    assert json.loads(json.dumps(scores)) == scores


@pytest.mark.parametrize(("cap", "recalls"), [(None, [500, 500, 300, 300]), (50, [50] * 4), (700, [600] * 4)])
def test_the_cap_applies_to_overall_and_per_class_scores(create_table, create_detections, cap, recalls):
    scores = score(
        create_table(create_box_grid(600)), create_detections(add_descending_scores(create_box_grid(600))), cap=cap
    )
    for metrics, kept_count in zip(scores.values(), recalls, strict=True):
        assert metrics.get("R", metrics.get(f"AR{cap or 500}")) == pytest.approx(kept_count / 600)
        assert metrics[PER_CLASS] == {"car": metrics["mAP50"]}


def test_only_coco_caps_each_class_separately(create_table, create_detections):
    scores = score(create_table([CAR]), create_detections([(0, 0, 9, 9, 0, 0.9), (*CAR, 0.5)]), cap=1)
    assert get_metric(scores) == {"visdrone": 0, "coco": 1, "ultralytics": 0, "ultralytics_8_1": 0}


@pytest.mark.parametrize("label", [-1, 10])
def test_label_without_a_class_counts_only_towards_the_visdrone_cap(create_table, create_detections, label):
    detections = create_detections([(*CAR[:4], label, 0.9), (*CAR, 0.5)])
    assert get_metric(score(create_table([CAR]), detections)) == pytest.approx(PERFECT)
    assert get_metric(score(create_table([CAR]), detections, cap=1)) == pytest.approx(PERFECT | {"visdrone": 0})


def test_file_order_matters_only_to_the_visdrone_cap(create_table, create_detections):
    table, detections = create_table([CAR]), create_detections([(103, 100, 20, 20, 3, 0.2), (*CAR, 0.9)])
    by_score, by_file_order = score(table, detections), score(table, detections, file_order=True)
    assert by_score["visdrone"]["AR1"] == 1
    # The first row has an IoU of 17/23, which passes five of the ten thresholds.
    assert by_file_order == by_score | {"visdrone": by_score["visdrone"] | {"AR1": 0.5}}


def test_only_visdrone_discards_boxes_in_ignored_regions(create_table, create_detections):
    table = create_table([CAR, (500, 500, 100, 100, -1), (590, 550, 20, 20, 3)])
    scores = score(table, create_detections([(510, 510, 20, 20, 3, 0.99), (*CAR, 0.5)]))
    assert scores["visdrone"]["mAP50_95"] == scores["visdrone"]["AR1"] == 1
    assert scores["coco"]["mAP50"] == pytest.approx(0.5 * 51 / 101)


def test_visdrone_weights_classes_by_image_count(create_table, create_detections):
    table = create_table([CAR, (0, 0, 9, 9, 0), (20, 0, 9, 9, 0)], [CAR], [CAR])
    scores = score(table, create_detections(*[[(*CAR, 0.9)]] * 3))
    assert scores["visdrone"][PER_CLASS] == {"pedestrian": 0, "car": 1}
    assert (scores["visdrone"]["mAP50"], scores["coco"]["mAP50"]) == (0.75, 0.5)


def test_each_protocol_treats_crowds_by_its_own_rule(create_table, create_detections):
    table = create_table([CAR, (500, 500, 200, 200, 3, 1)])
    scores = score(table, create_detections([(510, 510, 9, 9, 3, 0.9), (600, 600, 9, 9, 3, 0.8), (*CAR, 0.5)]))
    # The toolkit ignores both detections, but counts the crowd in the denominator of the recall.
    expected = {"visdrone": 0.5, "coco": 1, "ultralytics": 0.995 / 3, "ultralytics_8_1": 0.995 / 3}
    assert get_metric(scores) == pytest.approx(expected)


def test_8_1_matches_only_the_best_object_and_extrapolates_its_curve(create_table, create_detections):
    table = create_table([CAR, (104, 100, 20, 20, 3)])
    scores = score(table, create_detections([(*CAR, 0.9), (101, 100, 20, 20, 3, 0.8)]))
    # Half the recall at precision 1, then a slope from precision 0.5; the step costs a quarter of a sample.
    assert get_metric(scores) == pytest.approx(PERFECT | {"ultralytics_8_1": 0.5 + 0.125 - 0.0025})


def test_only_8_1_clips_boxes_to_the_image(create_table, create_detections):
    scores = score(create_table([(980, 0, 20, 20, 3)]), create_detections([(980, 0, 60, 20, 3, 0.9)]))
    assert get_metric(scores) == pytest.approx(dict.fromkeys(PROTOCOLS, 0) | {"ultralytics_8_1": 0.995})


def test_iou_equal_to_the_threshold_matches(create_table, create_detections):
    scores = score(create_table([CAR]), create_detections([(100, 100, 10, 20, 3, 0.9)]))
    assert get_metric(scores) == pytest.approx(PERFECT)


@pytest.mark.parametrize("left", [100, 100.3, 0.7])
def test_an_area_on_a_limit_is_in_both_size_ranges(create_table, create_detections, left):
    scores = score(create_table([(left, 0, 32, 32, 3)]), create_detections([(left, 0, 32, 32, 3, 0.9)]))
    assert {name: scores["coco"].get(f"mAP_{name}") for name in "sml"} == {"s": 1, "m": 1, "l": None}


def test_precision_and_recall_are_taken_where_f1_peaks(create_table, create_detections):
    rows = [(*box, 0.9) for box in create_box_grid(3)] + [(*box, 0.89) for box in create_box_grid(3)[:1]]
    table = create_table(create_box_grid(4))
    metrics = score(table, create_detections(rows))["ultralytics"]
    assert (metrics["P"], metrics["R"], metrics["F1"]) == pytest.approx((0.75, 0.75, 0.75))
    in_percent = score(table, create_detections([(*row[:5], 100 * row[5]) for row in rows]))["ultralytics"]
    assert in_percent == {name: value for name, value in metrics.items() if name not in ("P", "R", "F1")}


def test_no_detections_score_zero(create_table, create_detections):
    for metrics in score(create_table([CAR, (0, 0, 9, 9, -1)], []), create_detections([], [])).values():
        assert metrics.pop(PER_CLASS) == {"car": 0}
        assert set(metrics.values()) == {0}


@pytest.mark.parametrize("images", [[], [[]], [[(0, 0, 9, 9, -1)]]])
def test_scores_are_undefined_without_objects(create_table, create_detections, images):
    detections = create_detections(*[[(*CAR, 0.9)]] * len(images))
    assert score(create_table(*images), detections) == {name: {PER_CLASS: {}} for name in PROTOCOLS}


def test_non_finite_box_is_a_false_positive(create_table, create_detections):
    table = create_table([CAR, (500, 500, 9, 9, -1)])
    non_finite = create_detections([(0, 0, np.inf, np.nan, 3, 0.9), (*CAR, 0.5), (0, 0, 9, 9, 3, np.nan)])
    finite = create_detections([(0, 0, 9, 9, 3, 0.9), (*CAR, 0.5), (0, 0, 9, 9, 3, 0)])
    assert score(table, non_finite) == score(table, finite)


def test_labels_above_255_are_distinct(create_table, create_detections):
    boxes = [(*CAR[:4], 299), (*CAR[:4], 43)]
    table = create_table(boxes, classes=[f"class {label}" for label in range(300)])
    scores = score(table, create_detections([(*boxes[0], 0.9)]))
    assert scores["coco"][PER_CLASS] == {"class 43": 0, "class 299": 1}


def test_invalid_arguments_are_rejected(create_table, create_detections):
    with pytest.raises(UserError, match="choose from visdrone, coco"):
        score(create_table([CAR]), create_detections([]), ["voc"])
    with pytest.raises(ValueError, match="for 2 images, but the table has 1"):
        score(create_table([CAR]), create_detections([], []))


def test_scoring_does_not_import_torch():
    modules = "uav_yolo.evaluation.diagnosis, uav_yolo.evaluation.results, uav_yolo.evaluation.submission"
    program = f"import sys, uav_yolo.evaluation.printing, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_8_1_discards_crowds_before_it_selects_the_best_object(create_table, create_detections):
    table = create_table([CAR, (0, 0, 500, 500, 3, 1)])
    scores = score(table, create_detections([(102, 100, 20, 20, 3, 0.9)]))
    assert scores["ultralytics_8_1"]["mAP50"] == pytest.approx(0.995)
