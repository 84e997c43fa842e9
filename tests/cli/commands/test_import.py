import os
import re
from functools import cache
from types import SimpleNamespace

import cv2
import pytest
import safetensors.torch
import torch
from torch import nn
from torchvision.ops import box_convert

from uav_yolo.cli import main
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.weights.files import load_weights_strict, read_weights

# The layers of Ultralytics' yolov8.yaml and yolov8-p2.yaml in order; "-" has no weights.
BACKBONE = "P1 D2 B2 D3 B3 D4 B4 D5 B5 P5"
NECKS = {
    "yolov8_n": "- - T4 - - O3 N4 - O4 N5 - O5",
    "yolov8_s_p2": "- - T4 - - T3 - - O2 N3 - O3 N4 - O4 N5 - O5",
}
ULTRALYTICS_KEY_COMPONENTS = {
    "main_conv": "cv1",
    "final_conv": "cv2",
    "conv1": "cv1",
    "conv2": "cv2",
    "blocks": "m",
    "reg_preds": "cv2",
    "cls_preds": "cv3",
}


@cache
def create_state_dict(name, num_classes):
    model = build_model({**load_config(name).model, "num_classes": num_classes})
    return {key: torch.rand(t.shape) if t.ndim else t for key, t in model.state_dict().items()}


def create_ultralytics_state_dict(name="yolov8_n", num_classes=10):
    layers = [f"backbone.{n}" for n in BACKBONE.split()] + [f"neck.{n}" for n in NECKS[name].split()]
    state = {f"model.{len(layers)}.dfl.conv.weight": torch.arange(16.0).view(1, 16, 1, 1)}
    for key, tensor in create_state_dict(name, num_classes).items():
        layer, suffix = re.fullmatch(r"(bbox_head|\w+\.\w+)\.(.+)", key).groups()
        suffix = ".".join(ULTRALYTICS_KEY_COMPONENTS.get(component, component) for component in suffix.split("."))
        state[f"model.{[*layers, 'bbox_head'].index(layer)}.{suffix}"] = tensor
    return state


def save_file(content, path):
    (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(content, path)
    return path


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "out.safetensors"


@pytest.fixture
def run_import(output_path):
    def run_import(source, *options, name="yolov8_n"):
        assert main(["import", str(source), "--as", str(name), "--out", str(output_path), *options]) == 0
        return read_weights(output_path)

    return run_import


@pytest.fixture
def run_failing_import(output_path, capsys):
    def run_failing_import(source, *options, name="yolov8_n"):
        assert main(["import", str(source), "--as", name, "--out", str(output_path), *options]) == 1
        assert not output_path.exists()
        return capsys.readouterr().err

    return run_failing_import


@pytest.mark.parametrize(("name", "suffix"), [("yolov8_n", ".safetensors"), ("yolov8_s_p2", ".pth")])
def test_every_tensor_is_mapped_to_its_key(name, suffix, tmp_path, run_import):
    card, tensors, _ = run_import(
        save_file(create_ultralytics_state_dict(name), tmp_path / f"in{suffix}"), "--imgsz", "1024", name=name
    )
    torch.testing.assert_close(tensors, create_state_dict(name, 10), atol=0, rtol=0)
    assert (card.name, card.imgsz, card.classes[3]) == (f"{name}_visdrone", 1024, "car")


def test_wrapped_half_precision_state_with_its_own_names(tmp_path, run_import):
    state = {f"model.{key}": tensor.half() for key, tensor in create_ultralytics_state_dict(num_classes=2).items()}
    source = save_file({"state_dict": state, "names": {1: "sheep", 0: "cow"}}, tmp_path / "in.pt")
    card, tensors, _ = run_import(source)
    assert (card.classes, card.model["num_classes"], card.imgsz) == (["cow", "sheep"], 2, 640)
    assert tensors["backbone.P1.conv.weight"].dtype == torch.float32
    assert run_import(source, "--classes", "Kuh", "Schaf").card.classes == ["Kuh", "Schaf"]


@pytest.mark.parametrize("options", [[], ["--classes", "a"], ["--classes", "a", "a"]])
def test_names_must_match_the_classes(options, tmp_path, run_failing_import):
    message = run_failing_import(save_file(create_ultralytics_state_dict(num_classes=2), tmp_path / "in.pt"), *options)
    assert "detects 2 classes" in message
    assert "--classes NAME" in message


def test_mismatch_error_suggests_the_matching_config(tmp_path, run_failing_import):
    assert "use --as yolov8_n." in run_failing_import(
        save_file(create_ultralytics_state_dict(), tmp_path / "in.pt"), name="aero_yolo_n"
    )


@pytest.mark.parametrize(
    ("extra_tensors", "message"),
    [
        ({"model.0.conv.bias": torch.zeros(16)}, "fused"),
        ({"model.22.proto.cv1.conv.weight": torch.zeros(1)}, "Only unmodified"),
        ({"model.23.cv2.0.0.conv.weight": torch.zeros(1)}, "not a YOLOv8"),
        ({"model.0.bn.bias": torch.full((16,), torch.nan)}, "NaN"),
    ],
)
def test_unsupported_networks_are_rejected(extra_tensors, message, tmp_path, run_failing_import):
    assert message in run_failing_import(save_file(create_ultralytics_state_dict() | extra_tensors, tmp_path / "in.pt"))


@pytest.mark.parametrize("name", ["in.pt", "in.safetensors"])
def test_missing_and_truncated_files_are_rejected(name, tmp_path, run_failing_import):
    assert "There is no file" in run_failing_import(tmp_path / name)
    source = save_file(create_ultralytics_state_dict(), tmp_path / name)
    source.write_bytes(source.read_bytes()[:50_000])
    assert "Download or copy it again" in run_failing_import(source)


def test_pickled_code_is_rejected_without_executing_it(tmp_path, run_failing_import):
    class CreatesDirectoryWhenUnpickled:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert "without running code" in run_failing_import(
        save_file({"model": CreatesDirectoryWhenUnpickled()}, tmp_path / "in.pt")
    )
    assert not (tmp_path / "ran").exists()


def test_the_source_is_never_overwritten(output_path, capsys):
    original_bytes = save_file(create_ultralytics_state_dict(), output_path).read_bytes()
    assert main(["import", str(output_path), "--as", "yolov8_n", "--out", str(output_path)]) == 1
    assert "overwrite" in capsys.readouterr().err
    assert output_path.read_bytes() == original_bytes


def test_a_cyclic_module_tree_is_rejected(tmp_path, run_failing_import):
    model = nn.Sequential()
    model._modules["0"] = model
    assert "more than 10,000 modules" in run_failing_import(save_file({"model": model}, tmp_path / "in.pt"))


@pytest.fixture
def build_ultralytics_model(ultralytics):
    tasks = pytest.importorskip("ultralytics.nn.tasks")
    torch.manual_seed(0)
    return lambda graph, num_classes: tasks.DetectionModel(graph, nc=num_classes, verbose=False)


@torch.no_grad()
def calibrate_batch_norm(model, images):
    """Real statistics keep the activations from vanishing before they reach the head."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(images)
    return model


def randomise_weights(model):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.2, 0.6)
    return calibrate_batch_norm(model, torch.rand(2, 3, 128, 128))


def assert_same_outputs(reference_model, weights, dtype):
    model = build_model(weights.card.model).to(dtype).eval()
    load_weights_strict(model, weights)
    images = torch.rand(1, 3, 96, 128, dtype=dtype)
    with torch.no_grad():
        _, raw = reference_model.to(dtype).eval()(images)
        features = model.extract_feat(images)
        pairs = [(model.bbox_head, raw.get("one2many", raw))]
        if "one2one" in raw:
            pairs.append((model.bbox_head.one_to_one, raw["one2one"]))
        for head, expected in pairs:
            logits, distances = head(features)
            torch.testing.assert_close(logits.mT, expected["scores"], atol=1e-4, rtol=0)
            torch.testing.assert_close(distances.mT, expected["boxes"], atol=1e-4, rtol=0)


@pytest.fixture
def trained_model(build_ultralytics_model, shared):
    model = build_ultralytics_model("yolov8n.yaml", 10)
    model.load_state_dict(safetensors.torch.load_file(shared / "weights" / "yolov8_n_visdrone.safetensors"))
    return model


def test_trained_weights_give_ultralytics_outputs(trained_model, shared, run_import):
    assert_same_outputs(trained_model, run_import(shared / "weights" / "yolov8_n_visdrone.safetensors"), torch.float32)


def test_a_state_dict_without_the_sppf_activation_is_recognised(trained_model, visdrone_sample, tmp_path, run_import):
    trained_model.model[9].cv1.act = nn.Identity()
    paths = sorted((visdrone_sample / "VisDrone2019-DET-train" / "images").iterdir())[:2]
    images = (
        torch.stack(
            [torch.from_numpy(cv2.imread(path, cv2.IMREAD_COLOR_RGB)[:256, :256]).permute(2, 0, 1) for path in paths]
        )
        / 255
    )
    source = save_file(calibrate_batch_norm(trained_model, images).state_dict(), tmp_path / "in.safetensors")
    assert_same_outputs(trained_model, run_import(source), torch.float64)


@pytest.mark.parametrize(
    ("graph", "name", "num_classes"),
    [
        ("yolov8s-p2.yaml", "yolov8_s_p2", 10),
        ("yolov8n.yaml", "yolov8_n", 120),
        ("yolo11n.yaml", "yolo11_n", 120),
        ("yolo26n.yaml", "yolo26_n", 10),
        pytest.param("yolo11m.yaml", "yolo11_m", 10, marks=pytest.mark.slow),
        pytest.param("yolo26l.yaml", "yolo26_l", 10, marks=pytest.mark.slow),
    ],
)
def test_random_weights_give_ultralytics_outputs(
    graph, name, num_classes, build_ultralytics_model, tmp_path, run_import
):
    reference_model = randomise_weights(build_ultralytics_model(graph, num_classes))
    source = save_file({"state_dict": reference_model.state_dict(), "names": reference_model.names}, tmp_path / "in.pt")
    # An untrained network amplifies float32's rounding to about the tolerance.
    assert_same_outputs(reference_model, run_import(source, name=name), torch.float64)


def test_a_pickled_model_brings_its_names_and_activations(
    build_ultralytics_model, tmp_path, run_import, run_failing_import
):
    reference_model = randomise_weights(build_ultralytics_model("yolo11n.yaml", 2))
    reference_model.names = {0: "cow", 1: "sheep"}
    content = {"model": None, "ema": reference_model, "train_args": {}}
    activation, reference_model.model[3].act = reference_model.model[3].act, nn.ReLU()
    source = save_file(content, tmp_path / "best.pt")
    assert "activation ReLU at backbone.D3" in run_failing_import(source, name="yolo11_n")
    assert "use --as yolo11_n." in run_failing_import(source, name="yolo26_n")

    reference_model.model[3].act = activation
    reference_model.model[9].cv1.act = nn.Identity()
    weights = run_import(save_file(content, source), name="yolo11_n")
    assert weights.card.classes == ["cow", "sheep"]
    assert_same_outputs(reference_model, weights, torch.float64)


def test_yolo26_has_ultralytics_losses(build_ultralytics_model, tmp_path, run_import):
    reference_model = randomise_weights(build_ultralytics_model("yolo26n.yaml", 10))
    weights = run_import(save_file(reference_model.state_dict(), tmp_path / "in.pt"), name="yolo26_n")
    model = build_model(weights.card.model)
    load_weights_strict(model, weights)
    images = torch.rand(2, 3, 96, 128)
    rows = torch.tensor([[0, 1, 9, 11, 50, 41], [0, 3, 71, 50, 81, 75], [1, 9, 20, 21, 110, 90.0]])
    with torch.no_grad():
        actual = model.loss(images, {"bboxes_labels": rows})
        reference_model.args = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5, epochs=100)
        boxes = box_convert(rows[:, 2:], "xyxy", "cxcywh") / torch.tensor([128, 96, 128, 96])
        expected, _ = reference_model.loss({"img": images, "batch_idx": rows[:, 0], "cls": rows[:, 1], "bboxes": boxes})
    actual = torch.stack([actual[name] for name in ("loss_bbox", "loss_cls", "loss_dfl")])
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)
