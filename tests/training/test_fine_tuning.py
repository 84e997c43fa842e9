"""Transferring trained weights to other classes."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import uav_yolo
from uav_yolo.cli import main
from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import convert_xyxy_to_cxcywh
from uav_yolo.datasets.formats import visdrone
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.evaluation.counting import score_counts
from uav_yolo.models.adapters import create_adapter
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.openmmlab.detector_configs import replace_class_count
from uav_yolo.training.calibration import calibrate_threshold, calibrate_weights
from uav_yolo.training.fine_tuning import load_pretrained, select_class_sources
from uav_yolo.weights.card import ModelCard, read_card
from uav_yolo.weights.files import Weights, read_weights
from uav_yolo.weights.paths import resolve_weights_path

SMALL_RCNN = {
    "model.backbone.depth": 18,
    "model.neck.in_channels": [64, 128, 256, 512],
    "model.test_cfg.rpn.max_per_img": 8,
}
# Inputs unlike those that gave the BatchNorm statistics would saturate the scores.
NORMALISED_INPUT = {"model.data_preprocessor.mean": [128] * 3, "model.data_preprocessor.std": [74] * 3}
SMALL_DETR = {
    "model.backbone.depth": 18,
    "model.neck.in_channels": [128, 256, 512],
    "model.encoder.num_layers": 1,
    "model.decoder.num_layers": 2,
    "model.num_queries": 20,
    "model.test_cfg.max_per_img": 20,
}


@pytest.fixture(scope="module")
def table(scenes):
    """Has the classes car, truck and person."""
    return open_dataset(scenes).read("train")


def transfer(config_name, pretrained_classes, table, overrides=None):
    config = load_config(config_name)
    config.merge_from_dict(overrides or {})
    torch.manual_seed(0)
    pretrained = build_model(replace_class_count(config.model, len(pretrained_classes)))
    if hasattr(pretrained, "level_embed"):
        torch.nn.init.normal_(pretrained.level_embed)  # A DETR allocates it without initialising it.
    # Without BatchNorm statistics, an untrained network's features vanish and its scores tie.
    torch.optim.swa_utils.update_bn(
        [torch.randn(4, 3, 64, 64)], torch.nn.Sequential(pretrained.backbone, pretrained.neck)
    )
    pretrained.eval()
    for layer_name in create_adapter(pretrained).get_class_layouts():
        for parameter in pretrained.get_submodule(layer_name).parameters():
            torch.nn.init.normal_(parameter, std=0.01)
    card = ModelCard(config_name, {}, pretrained_classes, 64)
    weights = Weights(card, copy.deepcopy(pretrained.state_dict()), Path("pretrained"))
    model = build_model(replace_class_count(config.model, len(table.classes))).eval()
    return pretrained, model, load_pretrained(model, config.model, table, 64, weights)


@pytest.mark.parametrize(
    ("config_name", "overrides"),
    [
        ("uav_yolo_n", {}),
        ("yolov5_n", {}),
        ("ssdlite_mobilenetv2", {}),
        ("faster_rcnn_r50_fpn", SMALL_RCNN),
        ("cascade_rcnn_r50_fpn", SMALL_RCNN),
        ("mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py", {"model.bbox_head.exp_on_reg": True}),
        ("mmdet::yolox/yolox_tiny_8xb8-300e_coco.py", NORMALISED_INPUT),
        ("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py", {}),
        ("mmdet::deformable_detr/deformable-detr_r50_16xb2-50e_coco.py", SMALL_DETR),
        ("mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py", SMALL_DETR),
        ("mmyolo::rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py", {}),
        ("mmyolo::yolox/yolox_tiny_fast_8xb8-300e_coco.py", {}),
        ("mmyolo::ppyoloe/ppyoloe_s_fast_8xb32-300e_coco.py", NORMALISED_INPUT),
        ("mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py", {}),
        ("mmyolo::yolov6/yolov6_n_syncbn_fast_8xb32-400e_coco.py", {}),
        ("mmyolo::yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py", {}),
        ("mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py", {}),
    ],
)
def test_every_family_detects_as_before_under_other_class_names_and_order(table, config_name, overrides):
    pretrained, model, provenance = transfer(config_name, ["People", "Cars", "trucks"], table, overrides)
    assert provenance == {"classes": {"car": "Cars", "truck": "trucks", "person": "People"}, "reset": []}
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    with torch.no_grad():
        (expected,), (actual,) = (create_adapter(network).predict([image], 0) for network in (pretrained, model))
    assert len(expected)
    for label, pretrained_label in enumerate([1, 2, 0]):
        actual_rows, expected_rows = actual[actual.labels == label], expected[expected.labels == pretrained_label]
        np.testing.assert_allclose(actual_rows.scores, expected_rows.scores, rtol=1e-4)
        np.testing.assert_allclose(np.sort(actual_rows.boxes, axis=0), np.sort(expected_rows.boxes, axis=0), atol=1e-2)


@pytest.mark.parametrize("new_class_count", [0, 70])
def test_scores_are_kept_when_the_class_count_changes(table, new_class_count):
    # With more than 64 classes, the hidden layers of the class branches are wider too.
    classes = (*table.classes, *(f"new {index}" for index in range(new_class_count)))
    pretrained, model, _ = transfer("uav_yolo_n", ["bus", "person", "car", "truck"], replace(table, classes=classes))
    inputs = torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        torch.testing.assert_close(model.decode(inputs)[1][..., :3], pretrained.decode(inputs)[1][..., [2, 3, 1]])


class MockAdapter:
    """Detects `box` as class 1, and something elsewhere as class 0 with a higher score."""

    def __init__(self, box, score):
        self.detections = Detections(np.array([(0, 0, 2, 2), box]), np.array([0.9, score]), np.array([0, 1]))

    def predict(self, images, score_threshold):
        return [self.detections]


def test_a_new_class_starts_from_the_class_that_responds_or_from_its_frequency(table):
    table = table.select_rows(np.arange(len(table.labels)) == 0)
    table = replace(
        table, classes=("seal", "van", "absent"), labels=np.array([0]), boxes=np.array([(20.0, 20, 40, 40)])
    )
    imgsz = int(table.sizes[0].max())

    seal, van, absent = select_class_sources(MockAdapter(table.boxes[0], 0.3), ["car", "van"], table, imgsz)
    assert (seal.pretrained_index, seal.is_name_match, van) == (1, False, (1, True, 0))
    assert seal.bias_offset < 0
    assert absent.pretrained_index is None

    seal, _, absent = select_class_sources(MockAdapter(table.boxes[0], 0.001), ["car", "van"], table, imgsz)
    assert seal.pretrained_index is None
    assert seal.bias_offset - absent.bias_offset == pytest.approx(np.log(2))


def test_the_threshold_is_chosen_on_one_class_for_each_box(table):
    table = table.select_images([0])
    boxes, labels = np.tile(table.boxes, (2, 1)), np.concatenate([(table.labels + 1) % 3, table.labels])
    scores = np.repeat([0.89, 0.9], len(table.labels))
    counting = calibrate_threshold(table, [Detections(boxes, scores, labels)])
    assert (counting.precision, counting.recall) == (1, 1)
    assert counting.threshold < 0.7


def test_calibrating_existing_weights_adds_a_scale_and_a_threshold(visdrone_sample, tmp_path):
    source = read_weights(resolve_weights_path("default"))
    dataset = open_dataset(visdrone_sample)
    dataset._tables["val"] = dataset.read("val").select_images([0])
    counting = calibrate_weights(source.source, dataset, tmp_path / "calibrated.safetensors")
    calibrated = read_weights(tmp_path / "calibrated.safetensors")
    assert calibrated.card.score_threshold == counting.threshold
    assert calibrated.card.scale.objects.count == 1611
    torch.testing.assert_close(calibrated.tensors, source.tensors, rtol=0, atol=0)


def test_a_short_run_from_the_default_weights_finds_the_cars(visdrone_sample, tmp_path, capsys):
    data, dataset = tmp_path / "cars", open_dataset(visdrone_sample)
    for split, image_count in ("train", 8), ("val", 3):
        table = dataset.read(split)
        table = table.select_rows(table.labels == visdrone.CLASSES.index("car"))
        for kind in ("images", "labels"):
            (data / kind / split).mkdir(parents=True)
        for index in np.argsort(-np.diff(table.offsets))[:image_count]:
            (data / "images" / split / f"{index}.jpg").write_bytes(table.images[index].read_bytes())
            boxes = table.boxes[table.rows(index)] / np.tile(table.sizes[index], 2)
            rows = np.column_stack([np.zeros(len(boxes)), convert_xyxy_to_cxcywh(boxes)])
            np.savetxt(data / "labels" / split / f"{index}.txt", rows, "%g")
    (data / "data.yaml").write_text("names: [Cars]\ntrain: images/train\nval: images/val\n")

    command = ["train", "uav_yolo_n", f"--data={data}", f"--work-dir={tmp_path / 'run'}", "--device=cpu"]
    assert main([*command, "--weights=default", "--epochs=1"]) == 0
    weights, output = tmp_path / "run" / "best.safetensors", capsys.readouterr().out
    card = read_card(weights)
    assert f"Scale: imgsz {card.imgsz}" in output
    assert "Cars starts from car\n" in output
    assert f"At a score threshold of {card.score_threshold:.3g}: precision" in output

    table = open_dataset(data).read("val")
    detector = uav_yolo.Detector(weights, device="cpu", fast=False)
    detections = [result.detections for result in detector(list(table.images))]
    counting = score_counts(table, detections, card.score_threshold)
    assert detector.conf == card.score_threshold
    assert counting.f1 > 0.6
    logged = json.loads((tmp_path / "run" / "run.json").read_text())["history"][-1]["counting"]
    assert counting.f1 == pytest.approx(logged["f1"], abs=0.03)

    assert main([*command, "--resume"]) == 0
    assert f"at {card.imgsz} pixels" in capsys.readouterr().out
