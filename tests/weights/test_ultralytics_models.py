"""Ultralytics' `.pt` files as weights. Only the tests that use it as an oracle need it installed."""

import random
import sys
import zipfile
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from mmcv.cnn import ConvModule
from torch import nn
from torchvision.ops import box_convert

from uav_yolo import Detector, evaluate
from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.formats import visdrone
from uav_yolo.datasets.scenes import write_scenes
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.loading import load_model

CLASSES = ["car", "truck", "person"]
SIZE = {"depth": 0.33, "width": 0.125, "cap": 256}
MODULE_NAME = "ultralytics.nn.modules"
MODEL_CLASSES = "DetectionModel SegmentationModel PoseModel ClassificationModel"
LAYER_CLASSES = "Conv C2f C3 SPPF Bottleneck Concat Detect OBB SimAM"
MODULES = SimpleNamespace(
    **{
        name: type(name, (nn.Module,), {"__module__": MODULE_NAME})
        for name in [*MODEL_CLASSES.split(), *LAYER_CLASSES.split()]
    }
)
# The layers of yolov8.yaml and yolov5.yaml after the backbone, and the head's inputs. A number is a Concat's input.
LAYOUTS = {
    "yolov8_n": ("up 6 T4 up 4 O3 N4 12 O4 N5 9 O5", [15, 18, 21]),
    "yolov5u_s": ("R5 up 6 T4 R4 up 4 O3 N4 14 O4 N5 10 O5", [17, 20, 23]),
}
CLASS_NAME_BY_OWN_NAME = {"DarknetBottleneck": "Bottleneck", "SparseYOLOv8Head": "Detect", "YOLOv8OBBHead": "OBB"}
CHILD_NAMES = {"main_conv": "cv1", "conv1": "cv1", "conv2": "cv2", "short_conv": "cv2", "blocks": "m"}
CHILD_NAMES |= {"reg_preds": "cv2", "cls_preds": "cv3", "angle_preds": "cv4"}


def create_module(class_name, **attributes):
    module = getattr(MODULES, class_name)()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def convert_module(module):
    """The module that Ultralytics would have instead of one of ours."""
    if isinstance(module, ConvModule):
        module.conv.__class__ = nn.Conv2d
        return create_module("Conv", conv=module.conv, bn=module.bn, act=nn.SiLU())
    if isinstance(module, nn.Conv2d | nn.MaxPool2d):
        return module
    if isinstance(module, nn.Sequential | nn.ModuleList):
        return nn.Sequential(*map(convert_module, module))
    class_name = CLASS_NAME_BY_OWN_NAME.get(type(module).__name__, type(module).__name__)
    names = CHILD_NAMES | {"final_conv": "cv3" if class_name == "C3" else "cv2", "poolings": "m"}
    children = {names[name]: convert_module(child) for name, child in module.named_children() if name in names}
    return create_module(class_name, add=getattr(module, "add_identity", False), **children)


def create_models(name="yolov8_n", head_type="SparseYOLOv8Head"):
    """A very narrow network of ours, and the module tree that Ultralytics would save for it."""
    torch.manual_seed(0)
    config = {**load_config(name).model, "size": SIZE, "num_classes": 3, "bbox_head": {"type": head_type}}
    network = build_model(config).eval()
    neck, head_inputs = LAYOUTS[name]
    layers = [
        convert_module(network.backbone.get_submodule(node))
        for node in ["P1", "D2", "B2", "D3", "B3", "D4", "B4", "D5", "B5", "P5"]
    ]
    for node in neck.split():
        if node.isdecimal():
            layers.append(create_module("Concat", f=[-1, int(node)]))
        else:
            layers.append(nn.Upsample(None, 2) if node == "up" else convert_module(network.neck.get_submodule(node)))
    layers.append(convert_module(network.bbox_head))
    layers[-1].f = head_inputs
    for layer in layers:
        vars(layer).setdefault("f", -1)
    yaml = {"scale": "t", "scales": {"t": list(SIZE.values())}}
    return network, create_module(
        "DetectionModel", model=nn.Sequential(*layers), names=dict(enumerate(CLASSES)), yaml=yaml
    )


def save_model(model, path, **entries):
    checkpoint = {"model": model, "ema": None, "train_args": {"imgsz": 96}, "best_fitness": np.float64(0.5), **entries}
    with mock.patch.dict(sys.modules, dict.fromkeys(["ultralytics", "ultralytics.nn", MODULE_NAME], MODULES)):
        torch.save(checkpoint, path)
    return path


@pytest.fixture(scope="module")
def weights_path(tmp_path_factory):
    return save_model(create_models()[1].half(), tmp_path_factory.mktemp("weights") / "best.pt")


@pytest.mark.parametrize(
    ("name", "head_type", "expected_name"),
    [
        ("yolov8_n", "SparseYOLOv8Head", "yolov8"),
        ("yolov5u_s", "SparseYOLOv8Head", "yolov5u"),
        ("yolov8_n", "YOLOv8OBBHead", "yolov8-obb"),
    ],
)
def test_file_describes_its_network(name, head_type, expected_name, tmp_path):
    network, model = create_models(name, head_type)
    weights = read_weights(save_model(model, tmp_path / "best.pt"))
    card = weights.card
    assert (card.name, card.classes, card.imgsz, card.oriented) == (expected_name, CLASSES, 96, "OBB" in head_type)
    torch.testing.assert_close(load_model(weights).state_dict(), network.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("bounded_angle", "angle_output"), [(True, np.log(3)), (False, np.pi / 2)])
def test_oriented_sides_are_measured_along_the_rotated_axes(bounded_angle, angle_output):
    head_config = {"type": "YOLO26OBBHead", "bounded_angle": bounded_angle}
    head = build_model({**load_config("yolo26_n").model, "size": SIZE, "bbox_head": head_config}).bbox_head.eval()
    with torch.no_grad():
        for layer, bias in ((head.reg_preds[0][-1], [1, 2, 5, 4]), (head.angle_preds[0][-1], [angle_output])):
            layer.weight.zero_()
            layer.bias.copy_(torch.tensor(bias))
        boxes, _ = head.decode([torch.zeros(1, channels, 1, 1) for channels in head.in_channels])
    # The anchor is at (4, 4), and a quarter turn takes the center's offset of (16, 8) to (-8, 16).
    assert boxes[0, 0].tolist() == pytest.approx([-4, 20, 48, 48, np.pi / 2], abs=1e-4)


def test_photo_is_padded_on_both_sides(weights_path):
    weights = read_weights(weights_path)
    image = np.random.default_rng(0).integers(0, 256, (40, 96, 3), np.uint8)
    padded_image = np.pad(image, [(12, 12), (0, 0), (0, 0)], constant_values=114)
    options = dict(conf=0, iou=1, multi_label=True, fast=False)
    actual = Detector(weights_path, **options)(image)
    reference = Detector.from_model(load_model(weights), replace(weights.card, centered_padding=False), **options)
    expected = reference(padded_image)
    assert len(actual) > 0
    np.testing.assert_array_equal(actual.scores, expected.scores)
    np.testing.assert_allclose(actual.boxes[:, 1::2], (expected.boxes[:, 1::2] - 12).clip(0, 40), atol=1e-4)


def test_file_scores_like_its_imported_copy(weights_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "scenes", {"train": 1, "val": 1})
    assert main(["import", str(weights_path), "--out", "imported.safetensors"]) == 0
    direct, imported = (evaluate(path, "scenes").detections[0] for path in (weights_path, "imported.safetensors"))
    assert len(direct) > 0
    np.testing.assert_array_equal(direct.boxes, imported.boxes)


@pytest.mark.parametrize(
    ("module_name", "attribute", "value", "message"),
    [
        ("", "__class__", MODULES.SegmentationModel, "a segmentation model"),
        ("", "__class__", MODULES.PoseModel, "a pose model"),
        ("", "__class__", MODULES.ClassificationModel, "a classification model"),
        ("", "names", {0: "a", 1: "a", 2: "b"}, "2 unique names among 3"),
        ("", "names", None, "0 unique names"),
        ("", "yaml", {"scale": "t", "scales": {"t": [1e9, 1e9, 8]}}, "does not match yolov8n"),
        ("model.2", "attention", MODULES.SimAM(), "model.2.attention is the unsupported module SimAM"),
        ("model.2.m.0", "add", False, "add=False at backbone.B2.blocks.0"),
        ("model.3", "act", nn.ReLU(), "activation ReLU at backbone.D3"),
        ("model.3.conv", "dilation", (2, 2), "dilation=(2, 2) at backbone.D3.conv"),
        ("model.3.bn", "eps", 1e-5, "eps=1e-05"),
        ("model.9", "add", True, "add=True at backbone.P5"),
        ("model.9.m", "kernel_size", 7, "kernel_size=7"),
        ("model.10", "mode", "bilinear", "mode='bilinear'"),
        ("model.11", "f", [6, -1], "layer 11 reads the layers [6, -1]"),
    ],
)
def test_different_network_is_rejected(module_name, attribute, value, message, tmp_path):
    _, model = create_models()
    setattr(model.get_submodule(module_name), attribute, value)
    with pytest.raises(UserError) as error:
        read_weights(save_model(model, tmp_path / "best.pt"))
    assert message in str(error.value)


def test_import_as_a_config_keeps_the_training_size(weights_path, tmp_path):
    config_path = tmp_path / "narrow.py"
    config_path.write_text(f"model = {load_config('yolov8_n').model.to_dict() | {'size': SIZE}}\nimgsz = 640")
    assert main(["import", str(weights_path), "--as", str(config_path), "--out", str(tmp_path / "w.safetensors")]) == 0
    assert read_weights(tmp_path / "w.safetensors").card.imgsz == 96


def test_no_code_is_executed(tmp_path):
    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return eval, (f"open({str(tmp_path / 'executed')!r}, 'w')",)

    path = save_model(create_models()[1], tmp_path / "best.pt", git=CreatesFileWhenUnpickled())
    assert read_weights(path).card.classes == CLASSES
    assert not (tmp_path / "executed").exists()


def test_corrupt_file_gives_weights_or_a_user_error(weights_path, tmp_path):
    with zipfile.ZipFile(weights_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    generator, path, error_count = random.Random(0), tmp_path / "corrupt.pt", 0
    for _ in range(6):
        pickled = bytearray(members["best/data.pkl"])
        pickled[generator.randrange(len(pickled))] = generator.randrange(256)
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | {"best/data.pkl": pickled}).items():
                archive.writestr(name, content)
        try:
            assert len(read_weights(path).card.classes) == 3
        except UserError:
            error_count += 1
    assert error_count > 0
    path.write_bytes(weights_path.read_bytes()[:50_000])
    with pytest.raises(UserError, match="is corrupt"):
        read_weights(path)


@pytest.mark.parametrize(
    "name",
    ["yolov5nu", "yolov8n-p2", "yolov8n-obb", "yolo11n-obb", "yolo26n-p2", "yolo26n-obb"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("yolov5mu", "yolov8x", "yolo11l-obb", "yolo26m-p2")],
)
@torch.no_grad()
def test_every_anchor_has_ultralytics_box_and_scores(name, ultralytics, tmp_path):
    torch.manual_seed(0)
    reference = ultralytics.YOLO(f"{name.removesuffix('u')}.yaml").model
    for module in reference.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.2, 0.6)
            module.momentum = 1.0
    reference.train()(torch.rand(2, 3, 96, 96))  # Real statistics keep the activations from vanishing.
    reference.end2end = False
    torch.save({"model": reference}, tmp_path / "best.pt")
    weights = read_weights(tmp_path / "best.pt")
    assert weights.card.name == name

    images = torch.rand(1, 3, 64, 96, dtype=torch.float64)
    boxes, scores = load_model(weights).double().decode(images)
    expected = reference.double().eval()(images)[0].mT.float()
    if weights.card.oriented:
        expected_boxes = expected[..., [0, 1, 2, 3, -1]]
    else:
        expected_boxes = box_convert(expected[..., :4], "cxcywh", "xyxy")
    torch.testing.assert_close(boxes.float(), expected_boxes, atol=1e-3, rtol=0)
    torch.testing.assert_close(scores, expected[..., 4 : 4 + scores.shape[2]], atol=1e-30, rtol=1e-3)


@pytest.mark.parametrize("suffix", [".pt", ".onnx"])
@pytest.mark.filterwarnings("ignore")  # Those of Ultralytics' export.
def test_photo_has_ultralytics_detections(suffix, ultralytics, shared, visdrone_sample, tmp_path):
    from ultralytics.nn.tasks import DetectionModel

    reference = DetectionModel("yolov8n.yaml", nc=10, verbose=False)
    reference.load_state_dict(safetensors.torch.load_file(shared / "weights" / "yolov8_n_visdrone.safetensors"))
    reference.names = dict(enumerate(visdrone.CLASSES))
    path = tmp_path / "best.pt"
    torch.save({"model": reference.half(), "train_args": {"imgsz": 640}}, path)
    if suffix == ".onnx":
        path = ultralytics.YOLO(path).export(format="onnx", simplify=False)
    photo = min((visdrone_sample / "VisDrone2019-DET-train" / "images").iterdir())
    expected = ultralytics.YOLO(path).predict(photo, iou=0.5)[0].boxes.data.numpy()
    result = Detector(path, iou=0.5, fast=False)(photo)
    errors = np.abs(result.boxes[:, None] - expected[:, :4]).max(axis=2)
    assert len(result) >= 0.8 * len(expected) > 0
    assert errors.min(axis=1).max() < 0.1
    np.testing.assert_allclose(result.scores, expected[errors.argmin(axis=1), 4], atol=1e-3)
