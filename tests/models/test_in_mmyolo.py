"""A stock MMYOLO config can use this package's modules through `custom_imports`."""

import subprocess
import sys

import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope

from uav_yolo.models.building import build_model

STOCK_CONFIG = """
_base_ = "mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py"
custom_imports = dict(imports=["uav_yolo.models"])
"""
OVERRIDES_BY_MODULE = {
    "FGAFPN": """
model = dict(
    backbone=dict(out_indices=(0, 1, 2, 3, 4)),
    neck=dict(_delete_=True, type="FGAFPN", size="n", in_channels=[16, 32, 64, 128, 256]),
    bbox_head=dict(
        head_module=dict(in_channels=[128, 256, 512, 1024], featmap_strides=[4, 8, 16, 32]),
        prior_generator=dict(strides=[4, 8, 16, 32]),
    ),
)""",
    "IPFA": """
model = dict(
    backbone=dict(
        _delete_=True, type="YOLOv8Backbone", size="n", nodes=dict(D2="IPFA"), outputs=["P3", "P4", "P5"]
    )
)""",
    "ShuffleAttention": """
model = dict(backbone=dict(plugins=[dict(cfg=dict(type="CoordAtt")), dict(cfg=dict(type="ShuffleAttention"))]))
""",
}


@pytest.mark.parametrize("module", OVERRIDES_BY_MODULE)
def test_stock_yolov8_trains_with_our_module(module, tmp_path):
    (tmp_path / "stock.py").write_text(STOCK_CONFIG + OVERRIDES_BY_MODULE[module])
    config = Config.fromfile(tmp_path / "stock.py")
    model = build_model(config.model)
    assert module in {type(submodule).__name__ for submodule in model.modules()}

    targets = dict(
        bboxes_labels=torch.tensor([[0.0, 1, 8, 8, 40, 40]]), img_metas=[dict(batch_input_shape=(64, 64))] * 2
    )
    sum(model.loss(torch.rand(2, 3, 64, 64), targets).values()).backward()
    with DefaultScope.overwrite_default_scope("mmyolo"):
        groups = build_optim_wrapper(model, config.optim_wrapper).optimizer.param_groups
    assert {p for group in groups for p in group["params"] if p.grad is not None} == set(model.parameters())


@pytest.mark.slow
def test_custom_imports_alone_registers_the_modules(tmp_path):
    (tmp_path / "stock.py").write_text(
        'custom_imports = dict(imports=["uav_yolo.models"])\npart = dict(type="mmyolo.IPFA", in_channels=8)'
    )
    script = "from mmengine import Config, MODELS; print(MODELS.build(Config.fromfile('stock.py').part))"
    assert "IPFA(" in subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
