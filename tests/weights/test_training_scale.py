from pathlib import Path

import numpy as np
import pytest

from uav_yolo.datasets.table import IGNORED_REGION, BoxTable
from uav_yolo.weights.training_scale import measure_scale

TABLE = BoxTable(
    classes=("car", "bus", "person"),
    images=(Path("a"), Path("b"), Path("c")),
    sizes=np.array([(2000, 1000), (300, 500), (1000, 800)]),
    offsets=np.array([0, 2, 4, 5]),
    boxes=np.array([(0, 0, 160, 40), (0, 0, 900, 900), (0, 0, 10, 40), (5, 5, 5, 50), (992, 0, 1200, 2)], float),
    labels=np.array([0, IGNORED_REGION, 0, 0, 2]),
    crowd=np.zeros(5, bool),
    oriented_boxes=np.zeros((5, 5)),
)


def test_objects_are_measured_in_input_pixels():
    scale = measure_scale(TABLE, 500)
    cars, people = scale.objects_by_class["car"], scale.objects_by_class["person"]
    assert (cars.count, cars.size.median, cars.long_side.median) == (2, 20, 40)
    assert (people.size.median, people.long_side.median) == (2, 4)
    assert "bus" not in scale.objects_by_class
    assert (scale.objects.count, scale.objects.size.p10) == (3, pytest.approx(5.6))
    assert (scale.image_size, scale.resize_factor) == ((1000, 800), 0.5)


def test_a_table_without_objects_has_no_scale():
    assert measure_scale(TABLE.select_rows(TABLE.labels == IGNORED_REGION), 500) is None
