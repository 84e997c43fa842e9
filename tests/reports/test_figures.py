from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import compute_intersection_areas, compute_sizes
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.evaluation.diagnosis import Diagnosis
from uav_yolo.reports.figures import accuracy, curves, dataset_statistics, photos
from uav_yolo.reports.figures.insets import create_inset
from uav_yolo.reports.figures.style import use_paper_style
from uav_yolo.reports.scenes import parse_scene

CLASSES = ("_hidden", r"$\nope{$")


@pytest.fixture
def table(write_dataset):
    with use_paper_style():
        yield open_dataset(write_dataset(Path("data"), CLASSES, ("train", "val"))).read("val")


@pytest.fixture
def model(table):
    """Correct on every image but the second, which has one false negative and one false positive."""
    detections = [Detections(table.boxes[table.rows(i)].copy(), np.full(2, 0.9), np.arange(2)) for i in range(3)]
    detections[1].boxes[1] = 70, 40, 90, 60
    source, diagnosis = SimpleNamespace(card=SimpleNamespace(score_threshold=0.4)), Diagnosis(table, detections, "coco")
    return SimpleNamespace(label="_$a^b^c$", source=source, detections=detections, diagnosis=diagnosis)


def get_legend_labels(figure):
    figure.draw_without_rendering()
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_names_are_drawn_literally(table, model):
    assert get_legend_labels(curves.plot_class_curves(model)) == [*CLASSES, "mean of all classes"]
    assert get_legend_labels(curves.plot_model_curves([model])) == [model.label]
    assert get_legend_labels(photos.plot_side_by_side(table, 0, [model])) == list(CLASSES)


def test_side_by_side_shows_what_detect_outputs(table, model):
    boxes = np.array([[10, 10, 30, 30], [10, 10, 30, 30], [50, 10, 70, 30]], np.float32)
    model.detections[0] = Detections(boxes, np.array([0.9, 0.8, 0.3]), np.array([0, 1, 0]))
    assert photos.plot_side_by_side(table, 0, [model]).axes[1].get_title().endswith(": 1 detection")


def test_worst_image_is_first_with_its_errors_at_their_coordinates(table, model):
    panel = photos.plot_worst_images(table, model, 2).axes[0]
    assert panel.get_title() == f"{table.images[1].stem}: 1 FN, 1 FP"
    _, true_positives, false_positives, false_negatives = (boxes.get_paths() for boxes in panel.collections)
    assert (len(true_positives), len(false_positives), len(false_negatives)) == (1, 1, 1)
    np.testing.assert_allclose(false_positives[0].vertices[2] * (96, 64), (90, 60))
    np.testing.assert_allclose(false_negatives[0].vertices[0] * (96, 64), (38, 16))


def test_oriented_detections_are_drawn_with_their_corners_in_the_panel_and_the_inset(table, model):
    model.detections[0] = Detections.from_boxes(np.array([[30, 30, 20, 8, 0.5]]), np.ones(1), np.zeros(1, int))
    panel = photos.plot_side_by_side(table, 0, [model], (12, 16, 48, 40)).axes[1]
    (inset,) = panel.child_axes
    for axes in (panel, inset):
        vertices = axes.collections[0].get_paths()[0].vertices
        np.testing.assert_allclose(vertices[:4] * (96, 64), model.detections[0].polygons[0])
    np.testing.assert_allclose([*inset.get_xlim(), *inset.get_ylim()], [12 / 96, 48 / 96, 40 / 64, 16 / 64])


def test_inset_enlarges_the_densest_small_objects_without_covering_them():
    image = np.zeros((700, 700, 3), np.uint8)
    cluster = np.array([[340, 340, 350, 350], [355, 345, 365, 355], [340, 360, 350, 370]])
    inset = create_inset(image, np.vstack([[20, 20, 30, 30], cluster]), None)
    assert (inset.source_box[:2] * 700 <= 340).all() and (inset.source_box[2:] * 700 >= 370).all()
    assert compute_intersection_areas(inset.source_box, inset.target_box) == 0
    assert create_inset(image, np.array([[0, 0, 300, 300]]), None) is None


def test_scenes_are_selected_by_name_with_an_optional_zoom_box(table):
    image = table.images[1]
    assert parse_scene(image.name, table) == (1, None)
    assert parse_scene(f"{image.stem}:0,8,96,64", table) == (1, (0, 8, 96, 64))
    for text, message in ("absent", "not a validation image"), (f"{image.stem}:0,0,97,64", "x2 <= 96"):
        with pytest.raises(UserError, match=message):
            parse_scene(text, table)


def test_true_classes_are_the_rows_of_the_confusion_matrix(table):
    axes = accuracy.plot_confusion_matrix(np.array([[5, 2, 0], [0, 0, 7], [3, 0, 0]]), CLASSES).axes[0]
    assert {text.get_position(): text.get_text() for text in axes.texts} == {
        (0, 0): "5",
        (1, 0): "2",
        (2, 1): "7",
        (0, 2): "3",
    }
    assert (axes.get_ylabel(), axes.get_xticklabels()[-1].get_text()) == ("True class", "(missed)")


def test_only_the_most_frequent_classes_are_shown(table):
    axes = accuracy.plot_confusion_matrix(np.diag([*range(80), 0]), list(map(str, range(80)))).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()[:-1]] == list(map(str, range(60, 80)))


def test_statistics_count_the_objects(table):
    table = table.select_rows(np.arange(6) > 0)
    table.boxes[0] = 0, 0, 33, 32
    assert [bar.get_width() for bar in dataset_statistics.plot_dataset_statistics(table).axes[0].patches] == [3, 2]
    assert dataset_statistics.compute_small_object_fraction(table) == 4 / 5


def test_training_curves_skip_unscored_epochs_and_use_a_log_axis_for_a_wide_loss_range(table):
    scores = {"coco": {"mAP50": 0.5, "mAP50_95": 0.25}}
    history = [
        {"epoch": 1, "losses": {"loss": 900}, "scores": {}},
        {"epoch": 2, "losses": {"loss": 20}, "scores": scores},
    ]
    figure = curves.plot_training_curves(
        [SimpleNamespace(label="_run", source=SimpleNamespace(history=history))], "coco"
    )
    assert get_legend_labels(figure) == ["_run"]
    assert [axes.lines[0].get_xydata().tolist() for axes in figure.axes] == [[[1, 900], [2, 20]], [[2, 50]], [[2, 25]]]
    assert {"30", "100", "300"} <= {label.get_text() for label in figure.axes[0].get_yticklabels()}


@pytest.mark.parametrize("zoom_box", [(0, 0, 90, 12), (10, 0, 20, 50), (60, 30, 70, 40)])
def test_inset_is_larger_than_its_zoom_box_and_inside_the_image(zoom_box):
    inset = create_inset(np.zeros((76, 136, 3), np.uint8), np.zeros((0, 4)), zoom_box)
    assert (compute_sizes(inset.target_box) > 1.4 * compute_sizes(inset.source_box)).all()
    assert inset.target_box.min() >= 0 and inset.target_box.max() <= 1
