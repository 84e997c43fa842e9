from dataclasses import replace
from pathlib import Path

import numpy as np

from uav_yolo.datasets.formats.source import EMPTY_ANNOTATION, Annotation, stack_annotations
from uav_yolo.datasets.table import IGNORED_REGION, trainable

BOX = [10, 10, 20, 20]


def create_table(*annotations):
    images = [Path(f"{index}.jpg") for index in range(len(annotations))]
    return stack_annotations(("a", "b"), images, [(100, 50)] * len(images), annotations)


def test_trainable_clips_drops_and_counts():
    boxes = [BOX, BOX, BOX, [5, 5, 9, 5], [9, 9, 5, 5], [100, 0, 120, 9], [-5, 40, 20, 70], BOX, BOX]
    labels = [0, 0, 1, 0, 0, 0, 1, IGNORED_REGION, 0]
    first = Annotation.from_arrays(boxes, labels, crowd=[False] * 8 + [True])
    table = create_table(first, EMPTY_ANNOTATION, Annotation.from_arrays([BOX], [0]))
    train_table, excluded_counts = trainable(table)
    assert excluded_counts == {"empty": 2, "outside the image": 1, "duplicate": 1, "marked crowd or difficult": 1}
    assert train_table.boxes.tolist() == [BOX, BOX, [0, 40, 20, 50], BOX]
    assert train_table.labels.tolist() == [0, 1, 1, 0]
    assert train_table.offsets.tolist() == [0, 3, 3, 4]
    assert table.boxes[:9].tolist() == boxes
    assert trainable(table, keep_ignored_regions=True)[0].labels.tolist() == [0, 1, 1, IGNORED_REGION, 0]


def test_trainable_without_boxes_or_images():
    for table in (create_table(), create_table(EMPTY_ANNOTATION)):
        train_table, excluded_counts = trainable(table)
        assert (len(train_table), train_table.boxes.shape, excluded_counts) == (len(table), (0, 4), {})


def test_selected_images_keep_their_rows_and_ids():
    table = create_table(
        Annotation.from_arrays([BOX, BOX], [0, 1]), EMPTY_ANNOTATION, Annotation.from_arrays([[1, 2, 3, 4]], [1])
    )
    sizes = np.array([(10, 10), (20, 20), (30, 30)])
    selected = replace(table, image_ids=(7, 8, 9), sizes=sizes).select_images([2, 1, 0])
    assert selected.sizes.tolist() == sizes[::-1].tolist()
    assert selected.image_ids == (9, 8, 7)
    assert selected.images == table.images[::-1]
    assert selected.offsets.tolist() == [0, 1, 1, 3]
    assert selected.boxes.tolist() == [[1, 2, 3, 4], BOX, BOX]
    assert len(table.select_images([])) == 0
