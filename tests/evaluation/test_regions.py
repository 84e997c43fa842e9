import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uav_yolo.evaluation.comparison import Comparison
from uav_yolo.evaluation.regions import BOX_BATCH_SIZE

WIDTH, HEIGHT = 30, 20


def round_to_pixels(box):
    return [max(1, math.floor(value + 0.5)) for value in box[:4]]


def find_ignored_by_rasterising(regions, boxes):
    """The rule as the toolkit states it, on a mask with 1-based rows and columns."""
    mask = np.zeros((HEIGHT + 1, WIDTH + 1), bool)
    for left, top, width, height in map(round_to_pixels, regions):
        mask[top : top + height + 1, left : left + width + 1] = True
    return [
        mask[top + 1 : top + height + 1, left + 1 : left + width + 1].sum() / (width * height) >= 0.5
        for left, top, width, height in map(round_to_pixels, boxes)
    ]


@given(seed=st.integers(0, 10**6), detection_count=st.sampled_from([60, BOX_BATCH_SIZE]))
def test_grid_matches_a_rasterised_mask(create_table, create_detections, seed, detection_count):
    rng = np.random.default_rng(seed)

    def sample_boxes(count, *extra_columns):
        corners, sizes = rng.integers(-20, 320, (count, 2)) / 10, rng.integers(0, 30, (count, 2)) / 2
        return [(*box, *extra_columns) for box in np.hstack([corners, sizes])]

    images = [
        (sample_boxes(count, -1), sample_boxes(30, 0), sample_boxes(detection_count, 0, 0.5)) for count in (6, 0, 1)
    ]
    table = create_table(*(regions + objects for regions, objects, _ in images), size=(WIDTH, HEIGHT))
    annotation_mask, detection_mask = Comparison(
        table, create_detections(*(image[2] for image in images))
    ).ignored_masks
    for actual, part_index in ((annotation_mask[table.is_object], 1), (detection_mask, 2)):
        assert actual.tolist() == [
            flag for image in images for flag in find_ignored_by_rasterising(image[0], image[part_index])
        ]
