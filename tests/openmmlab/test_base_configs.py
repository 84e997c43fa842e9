import pytest

from uav_yolo.core.errors import UserError
from uav_yolo.openmmlab.configs import find_user_keys, load_config


def test_package_prefix_inherits_a_shipped_config(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text('_base_ = "uav_yolo::baselines/yolov8_n_visdrone.py"\nimgsz = 320\n')
    assert load_config(path).to_dict() == load_config("yolov8_n").to_dict() | {"imgsz": 320}
    assert find_user_keys(path) == {"_base_", "imgsz"}


def test_missing_base_is_named(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text('_base_ = "uav_yolo::baselines/absent.py"\n')
    with pytest.raises(UserError, match=r"mine\.py cannot be read.*absent\.py"):
        load_config(path)
