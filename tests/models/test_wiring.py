"""Each graph against explicit calls, since parameter counts cannot show a wrong source or concatenation order."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from uav_yolo.core.errors import UserError
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config

TINY_SIZE = dict(depth=0.33, width=0.125, cap=1024)
IMAGES = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def build_tiny_model(name, size=TINY_SIZE, **overrides):
    config = load_config(name)
    config.merge_from_dict({f"model.{key}": value for key, value in overrides.items()})
    # In training mode, since activations vanish with BatchNorm's initial running statistics.
    return build_model({**config.model, "size": size})


def concatenate(*feature_maps):
    return torch.cat(feature_maps, 1)


def upsample(x):
    return F.interpolate(x, scale_factor=2)


def run_backbone_nodes(backbone):
    p1 = backbone.P1(IMAGES)
    p2 = backbone.B2(backbone.D2(p1))
    p3 = backbone.A3(backbone.B3(backbone.D3(p2)))
    p4 = backbone.A4(backbone.B4(backbone.D4(p3)))
    return p1, p2, p3, p4, backbone.P5(backbone.A5(backbone.B5(backbone.D5(p4))))


def test_if_yolo():
    model = build_tiny_model("if_yolo_s")
    p1, p2, p3, p4, p5 = run_backbone_nodes(model.backbone)
    neck = model.neck
    t4 = neck.T4(concatenate(upsample(p5), neck.L3(p3, p4, p5)))
    t3 = neck.T3(concatenate(upsample(t4), neck.L2(p2, p3, p4)))
    o2 = neck.O2(concatenate(upsample(t3), neck.L1(p1, p2, p3)))
    o3 = neck.O3(concatenate(neck.N3(o2), t3, p3))
    o4 = neck.O4(concatenate(neck.N4(o3), t4, p4))
    o5 = neck.O5(concatenate(neck.N5(o4), p5))
    torch.testing.assert_close(model.extract_feat(IMAGES), (o2, o3, o4, o5))
    assert neck.out_strides == [4, 8, 16, 32]


@pytest.mark.parametrize("repaired", [False, True])
def test_aero_yolo(repaired):
    model = build_tiny_model("aero_yolo_n_repaired" if repaired else "aero_yolo_n")
    _, p2, p3, p4, p5 = run_backbone_nodes(model.backbone)
    neck = model.neck
    t4 = neck.T4(concatenate(upsample(p5), p4))
    o3 = neck.O3(concatenate(upsample(t4), p3 if repaired else model.backbone.D3(p2)))
    k4 = concatenate(neck.N4(neck.A3(o3)), t4)
    o4 = neck.O4(k4)
    n5 = neck.N5(neck.A4(o4))
    expected = (o3, o4, neck.O5(concatenate(n5, p5))) if repaired else (o3, k4, n5)
    torch.testing.assert_close(model.extract_feat(IMAGES), expected)
    assert neck.out_strides == [8, 16, 32]


def test_bifpn():
    model = build_tiny_model("yolov8_s_p2_bifpn")
    _, p2, p3, p4, p5 = run_backbone_nodes(model.backbone)
    neck = model.neck
    r2, r3, r4, r5 = neck.R2(p2), neck.R3(p3), neck.R4(p4), neck.R5(p5)
    t4 = neck.T4(concatenate(upsample(r5), r4))
    t3 = neck.T3(concatenate(upsample(t4), r3))
    o2 = neck.O2(concatenate(upsample(t3), r2))
    o3 = neck.O3(concatenate(neck.N3(o2), r3, t3))
    o4 = neck.O4(concatenate(neck.N4(o3), r4, t4))
    torch.testing.assert_close(model.extract_feat(IMAGES), (o2, o3, o4, neck.O5(concatenate(neck.N5(o4), r5))))


@pytest.mark.parametrize(
    ("name", "family", "stock_order"),
    [("yolov8_n", "YOLOv8", "T4 O3 N4 N5 O4 O5"), ("yolov5_n", "YOLOv5", "R5 T4 R4 O3 N4 N5 O4 O5")],
)
def test_baselines_equal_mmyolo(name, family, stock_order):
    model = build_tiny_model(name)
    scale, widths = dict(deepen_factor=0.33, widen_factor=0.125), [256, 512, 1024]
    stock = nn.Sequential(
        build_model(dict(type=f"{family}CSPDarknet", **scale)),
        build_model(dict(type=f"{family}PAFPN", in_channels=widths, out_channels=widths, num_csp_blocks=3, **scale)),
    )
    modules = nn.ModuleList([model.backbone, *(getattr(model.neck, node) for node in stock_order.split())])
    stock.load_state_dict(dict(zip(stock.state_dict(), modules.state_dict().values(), strict=True)))
    stock.to(memory_format=torch.channels_last)
    torch.testing.assert_close(model.extract_feat(IMAGES), stock(IMAGES))


@pytest.mark.parametrize("name", ["if_yolo_s", "aero_yolo_n", "yolov3u", "yolov8_n_mobilenetv3"])
def test_convolutions_keep_pytorchs_initialisation(name):
    model = build_tiny_model(name)
    model.init_weights()
    for key, module in model.named_modules():
        if isinstance(module, nn.Conv2d):
            assert module.weight.abs().max() <= 1.0001 / math.sqrt(module.weight[0].numel()), key


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"size": "q"}, "one of n, s, m"),
        ({"size": dict(width=0.5)}, "depth=..."),
        ({"backbone.nodes.D7": "IPFA"}, "names D7. Choose from P1, D2"),
        ({"backbone.nodes.D2": "IFPA"}, "node D2 from 'IFPA'"),
        ({"backbone.nodes.D2": "CoordAtt"}, "takes in_channels, out_channels"),
        ({"backbone.nodes.D2": None}, "node D2 from None"),
        ({"backbone.outputs": ["P3", "P4", "P5"]}, "reads levels P1 to P5"),
        ({"neck.outputs": ["O9"]}, "names O9"),
        ({"neck.levels": 6}, "3, 4 or 5"),
    ],
)
def test_invalid_config_error_names_the_value(overrides, message):
    with pytest.raises(UserError, match=message):
        build_tiny_model("if_yolo_s", **overrides)


@pytest.mark.parametrize("name", ["if_yolo_s", "aero_yolo_n"])
def test_networks_export_with_any_height_and_width(name, tmp_path):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    model = build_tiny_model(name)
    network = nn.Sequential(model.backbone, model.neck)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.constant_(module.weight, 0.4)
    network(torch.rand(4, 3, 128, 128))

    axis_names = {2: "height", 3: "width"}
    # IPFA needs an even height and width, which the exporter can only prove if the factor is declared.
    dynamic_axes = {axis: 32 * torch.export.Dim(axis_name, min=2, max=256) for axis, axis_name in axis_names.items()}
    torch.onnx.export(
        network.eval(), (IMAGES,), tmp_path / "net.onnx", input_names=["images"], dynamic_shapes=[dynamic_axes]
    )

    taller_images = torch.rand(2, 3, 160, 64)
    outputs = runtime.InferenceSession(tmp_path / "net.onnx").run(None, {"images": taller_images.numpy()})
    torch.testing.assert_close(tuple(map(torch.from_numpy, outputs)), network(taller_images), atol=2e-3, rtol=0)
