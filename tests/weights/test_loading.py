import sys
from dataclasses import replace

import pytest
import torch
from mmyolo.registry import MODELS
from torch import nn

from uav_yolo.core.configs import CONFIG_ROOT
from uav_yolo.core.errors import UserError
from uav_yolo.models.building import build_model
from uav_yolo.models.layers.conv import StridedConv
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.weights.config_validation import validate_model_config
from uav_yolo.weights.files import read_weights, to_json_data
from uav_yolo.weights.loading import fold_batch_norm, load_model
from uav_yolo.weights.paths import DEFAULT_WEIGHTS


def override_model_config(**overrides):
    weights = read_weights(DEFAULT_WEIGHTS)
    return weights._replace(card=replace(weights.card, model=weights.card.model | overrides))


def create_backbone_override(**options):
    return {"backbone": {"type": "YOLOv8Backbone", **options}}


def test_every_zoo_model_config_is_valid():
    models = [load_config(path).get("model") for path in (CONFIG_ROOT / "_base_" / "models").glob("*.py")]
    assert all(validate_model_config(to_json_data(model))["type"] == model.type for model in models if model)


@pytest.mark.parametrize(
    "overrides",
    [
        {"type": "untrusted.Thing"},
        {"type": "untrusted"},
        {"type": "untrusted.ScaledYOLO"},
        {"_scope_": "untrusted"},
        {"neck": {"type": "PANet", "_scope_": "untrusted"}},
        {"test_cfg": {"nms": {"type": "__import__('untrusted')"}}},
        create_backbone_override(block="untrusted.Thing"),
        create_backbone_override(attention="untrusted"),
        create_backbone_override(nodes={"D2": "untrusted"}),
        create_backbone_override(nodes={"D2": {"type": "untrusted.Thing"}}),
        create_backbone_override(downsample="KnowledgeDistillationSingleStageDetector"),
        {"type": "mmdet.KnowledgeDistillationSingleStageDetector", "teacher_config": "untrusted.py"},
        {"bbox_head": {"type": "SparseYOLOv8Head", "assigner": {"type": "untrusted.Thing"}}},
    ],
)
def test_card_cannot_import_a_module(overrides, tmp_path, monkeypatch):
    (tmp_path / "untrusted.py").write_text("open('ran', 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=r"not part of the zoo|requests the package"):
        load_model(override_model_config(**overrides))
    assert not (tmp_path / "ran").exists() and "untrusted" not in sys.modules


def test_pretrained_checkpoints_are_removed_from_the_config():
    pretrained_keys = {"init_cfg": {"type": "Pretrained", "checkpoint": "missing.pth"}, "pretrained": "missing.pth"}
    assert validate_model_config({"backbone": {"type": "ResNet", **pretrained_keys}}) == {
        "backbone": {"type": "ResNet"}
    }


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"size": {"depth": 1e9, "width": 1, "cap": 1}}, "more than"),
        ({"size": {"depth": 16_000, "width": 0.25, "cap": 1024}}, "too many for the tensors"),
        ({"size": {"depth": 0.33, "width": 16_000, "cap": 1024}}, "do not match"),
        ({"size": {"depth": float("nan"), "width": 1, "cap": 1}}, "more than"),
        ({"data_preprocessor": {"type": "mmdet.DetDataPreprocessor", "pad_size_divisor": 16_000}}, "more than"),
        ({"neck": {"type": "PANet", "outputs": ["O3"] * 300}}, "has length 300"),
        ({"num_classes": 3}, "class names"),
        ({"neck": 5}, "cannot be used"),
    ],
)
def test_oversized_or_inconsistent_configs_are_rejected(overrides, cause):
    with pytest.raises(UserError, match=cause):
        load_model(override_model_config(**overrides))


def test_non_finite_weights_are_rejected():
    weights = read_weights(DEFAULT_WEIGHTS)
    weights.tensors["backbone.P1.conv.weight"][0] = float("nan")
    with pytest.raises(UserError, match=r"backbone\.P1\.conv\.weight contains NaN"):
        load_model(weights)


def test_user_registered_modules_are_allowed(monkeypatch):
    class CustomDownsampler(StridedConv):
        def __init__(self, in_channels, out_channels, mode):
            super().__init__(in_channels, out_channels)

    monkeypatch.setitem(MODELS.module_dict, "CustomDownsampler", CustomDownsampler)
    model = load_model(
        override_model_config(**create_backbone_override(downsample={"type": "CustomDownsampler", "mode": "bilinear"}))
    )
    assert isinstance(model.backbone.D2, CustomDownsampler) and not model.training


@pytest.mark.parametrize("name", ["aero_yolo_n", "yolov8_n_mobilenetv3", "faster_rcnn_r50_fpn"])
@torch.no_grad()
def test_folding_removes_batch_norm_and_preserves_features(name):
    torch.manual_seed(0)
    model = build_model(load_config(name).model).double().eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                tensor.uniform_(0.5, 1.5)
    images = torch.rand(1, 3, 64, 96, dtype=torch.float64)
    expected = model.extract_feat(images)
    fold_batch_norm(model)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    torch.testing.assert_close(model.extract_feat(images), expected)


def test_sequential_with_a_custom_forward_is_not_folded():
    class NormFirst(nn.Sequential):
        def forward(self, x):
            return self[0](self[1](x))

    model = NormFirst(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)).eval()
    assert isinstance(fold_batch_norm(model)[1], nn.BatchNorm2d)


def test_loaded_model_has_the_files_tensors():
    weights = read_weights(DEFAULT_WEIGHTS)
    torch.testing.assert_close(load_model(weights).state_dict(), weights.tensors, atol=0, rtol=0, check_dtype=False)


def test_loading_preserves_the_global_random_state():
    expected_state = torch.get_rng_state()
    load_model(read_weights(DEFAULT_WEIGHTS))
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_unregistered_layer_names_the_import_option():
    weights = read_weights(DEFAULT_WEIGHTS)
    weights.card.model["backbone"]["attention"] = "UnregisteredGate"
    with pytest.raises(UserError, match=r"'UnregisteredGate', which is not registered.*--import FILE\.py"):
        load_model(weights)
