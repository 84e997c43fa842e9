from types import SimpleNamespace

import uav_yolo.openmmlab  # noqa: F401

# isort: split
import pytest
import torch
from mmcv import ops

from uav_yolo.core.errors import UserError
from uav_yolo.openmmlab import versions
from uav_yolo.openmmlab.configs import load_config


def test_nms_works_without_compiled_operators():
    boxes = torch.tensor([[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30.0]])
    assert ops.nms(boxes, torch.tensor([0.8, 0.9, 0.5]), 0.5)[1].tolist() == [1, 2]


def test_a_missing_operator_error_names_the_workaround():
    with pytest.raises(UserError, match=r"roi_align_forward.*use_torchvision=True"):
        ops.RoIAlign(2)(torch.zeros(1, 1, 8, 8), torch.tensor([[0, 0, 0, 4, 4.0]]))


def test_a_version_mismatch_names_the_installed_and_the_required_version(monkeypatch):
    get_distributions = versions.metadata.distributions
    monkeypatch.setattr(
        versions.metadata,
        "distributions",
        lambda name: [SimpleNamespace(version="2.2.0")] if name == "mmcv" else get_distributions(name=name),
    )
    with pytest.raises(UserError, match=r"mmcv 2\.2\.0 is installed \(>=2\.0\.1,<2\.1 is required\).*pip install"):
        versions.check_versions()


def test_a_config_can_inherit_from_mmyolo(tmp_path):
    (tmp_path / "custom.py").write_text("_base_ = 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py'")
    assert load_config(tmp_path / "custom.py").model.bbox_head.type == "YOLOv8Head"


def test_an_unknown_config_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean if_yolo_s_visdrone"):
        load_config("ifyolo_s_visdrone")


@pytest.mark.parametrize("source", ["1 / 0", "_base_ = 'missing.py'", "model = ("])
def test_an_exception_in_a_config_names_the_file(tmp_path, source):
    (tmp_path / "custom.py").write_text(source)
    with pytest.raises(UserError, match=r"custom\.py cannot be read"):
        load_config(tmp_path / "custom.py")
