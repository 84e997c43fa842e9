from pathlib import Path

import numpy as np
import pytest

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import convert_xywh_to_xyxy
from uav_yolo.datasets.formats.source import Annotation, stack_annotations
from uav_yolo.datasets.formats.visdrone import CLASSES


@pytest.fixture(scope="session")
def create_table():
    """Builds a table from each image's rows of left, top, width, height, label and, optionally, crowd."""

    def create(*images, classes=CLASSES, size=(1000, 1000)):
        annotations = []
        for image in images:
            rows = np.array([(*row, 0)[:6] for row in image], float).reshape(-1, 6)
            annotations.append(Annotation.from_arrays(convert_xywh_to_xyxy(rows[:, :4]), rows[:, 4], rows[:, 5]))
        files = [Path(f"images/{index:03}.jpg") for index in range(len(images))]
        return stack_annotations(tuple(classes), files, [size] * len(images), annotations)

    return create


@pytest.fixture(scope="session")
def create_detections():
    """Builds detections from each image's rows of left, top, width, height, label and score."""

    def create(*images):
        arrays = (np.array(image, float).reshape(-1, 6) for image in images)
        return [
            Detections(convert_xywh_to_xyxy(rows[:, :4]), rows[:, 5], rows[:, 4].astype(np.int64)) for rows in arrays
        ]

    return create


@pytest.fixture(scope="session")
def create_scene(create_table, create_detections):
    """Builds a seeded, dense scene on a coarse grid, where scores, IoUs and size limits often tie."""

    def create(seed, step=8, image_count=3, crowd_fraction=0.15, **table_options):
        rng = np.random.default_rng(seed)

        def sample_boxes(count):
            sizes = rng.choice([0, 16, 24, 32, 40, 88, 96, 104], (count, 1)) + rng.choice([0, 8], (count, 2))
            return np.hstack([rng.integers(0, 5, (count, 2)) * step, sizes])

        annotation_rows, detection_rows = [], []
        for _ in range(image_count):
            count = rng.integers(0, 25)
            labels = rng.choice([-1, 0, 1], count, p=[0.02, 0.68, 0.3])
            crowd = (rng.random(count) < crowd_fraction) & (labels >= 0)
            annotation_rows.append(np.column_stack([sample_boxes(count), labels, crowd]))
            count = rng.integers(0, 40)
            labels = rng.choice([-1, 0, 1, 2, 10], count, p=[0.05, 0.55, 0.3, 0.05, 0.05])
            detection_rows.append(np.column_stack([sample_boxes(count), labels, rng.integers(1, 9, count) / 8]))
        return create_table(*annotation_rows, **table_options), create_detections(*detection_rows)

    return create
