"""Every shipped config, checked against its published figures."""

import csv
import re
from functools import cache

import pytest
import torch
import yaml
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from uav_yolo.core.configs import CONFIG_ROOT, find_config, list_shipped_configs
from uav_yolo.core.zoo import MEASURED_IMGSZ, get_model_name, read_zoo
from uav_yolo.models.building import build_model
from uav_yolo.models.complexity import measure_complexity
from uav_yolo.openmmlab.configs import load_config

UPDATE_HINT = "Run tools/update_zoo.py if the change is intended."
ZOO = read_zoo()


@cache
def read_model_index():
    models = yaml.safe_load((CONFIG_ROOT.parent / "model-index.yml").read_text())["Models"]
    return {model["Name"]: model for model in models}


def list_smallest_model_per_graph():
    graphs = {}
    for name in sorted(ZOO, key=lambda name: ZOO[name].params):
        if f"{name}_visdrone" in read_model_index():
            graphs.setdefault(re.sub(r"_[nsmlxeuo](?=_|$)|_adam$", "", name), name)
    return sorted(graphs.values())


def test_the_lists_name_exactly_the_shipped_configs():
    assert read_model_index().keys() == list_shipped_configs().keys(), UPDATE_HINT
    assert ZOO.keys() == set(map(get_model_name, list_shipped_configs())), UPDATE_HINT


@pytest.mark.parametrize("stem", list_shipped_configs())
def test_config_builds_with_its_listed_size(stem):
    config, index_entry = load_config(stem), read_model_index()[stem]
    complexity = measure_complexity(config.model, MEASURED_IMGSZ)

    metadata = index_entry["Metadata"]
    assert (complexity.params, complexity.flops) == (metadata["Parameters"], metadata["FLOPs"]), UPDATE_HINT
    assert config.train_cfg.max_epochs == metadata["Epochs"], UPDATE_HINT
    assert CONFIG_ROOT.parent / index_entry["Config"] == list_shipped_configs()[stem]
    entry = ZOO[get_model_name(stem)]
    if find_config(entry.name).stem == stem:
        assert (complexity.params, round(complexity.flops / 1e9, 2), complexity.proposals) == entry[1:4], UPDATE_HINT


def test_listed_sizes_are_those_of_the_specification(shared):
    with (shared / "spec" / "model_sizes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 76
    for row in rows:
        entry = ZOO[row["name"]]
        assert entry.params == int(row["params"])
        assert (entry.paper_params_m, entry.paper_gflops) == (row["paper_params_m"], row["paper_gflops"])
        if row["gflops_thop"]:
            # thop overcounts the layers that follow a global pooling.
            assert 0.94 < entry.gflops / float(row["gflops_thop"]) <= 1.001


def test_the_two_papers_models_have_their_known_sizes():
    assert ZOO["if_yolo_s"][1:3] == (10_973_593, 46.52)
    assert ZOO["aero_yolo_s"].params == 6_774_510


def test_the_comparators_have_their_specified_sizes():
    expected = {
        "li_yolov8_s": 9_608_830,
        "drone_yolo_s": 10_936_488,
        "uav_yolov8_s": 10_347_090,
        "tph_yolov5_l": 60_455_156,
        "rotated_retinanet_r50": 36_350_582,
        "ts4net_r50": 37_433_932,
        "cfc_net_r50": 37_527_051,
        "yolov5_m_csl": 21_598_698,
    }
    assert {name: ZOO[name].params for name in expected} == expected


# Ultralytics' published counts for 80 classes, less the 16 constants that it stores as a parameter in YOLO11.
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("yolo11_n", 2_624_064),
        ("yolo11_s", 9_458_736),
        ("yolo11_m", 20_114_672),
        ("yolo11_l", 25_372_144),
        ("yolo11_x", 56_966_160),
        ("yolo26_n", 2_572_280),
        ("yolo26_s", 10_009_784),
        ("yolo26_m", 21_896_248),
        ("yolo26_l", 26_299_704),
        ("yolo26_x", 58_993_368),
    ],
)
def test_yolo11_and_yolo26_have_their_published_sizes(name, expected):
    with torch.device("meta"):
        model = build_model({**load_config(name).model, "num_classes": 80})
    assert sum(parameter.numel() for parameter in model.parameters()) == expected


def create_batch(model, training):
    """Two wide images, with a box for each level of any model's head."""
    boxes = torch.tensor([[4.0, 4, 14, 16], [40, 8, 70, 50], [2, 2, 126, 62]])
    samples = []
    for _ in range(2):
        sample = DetDataSample(metainfo=dict(img_shape=(64, 128), ori_shape=(64, 128), scale_factor=(1, 1)))
        sample.gt_instances = InstanceData(bboxes=boxes.clone(), labels=torch.tensor([0, 3, 9]))
        samples.append(sample)
    images = list(torch.randint(256, (2, 3, 64, 128), dtype=torch.uint8))
    return model.data_preprocessor(dict(inputs=images, data_samples=samples), training)


# test_oriented_heads.py has the same checks for the oriented models.
@pytest.mark.parametrize("name", list_smallest_model_per_graph())
def test_graph_trains_every_parameter_and_predicts(name):
    torch.manual_seed(0)
    config = load_config(name).model
    if config.type == "ScaledYOLO":
        config.size = dict(depth=0.33, width=0.125, cap=1024)
        config.test_cfg = dict(score_thr=0.0)
    elif "rcnn" in name:
        config.train_cfg.rpn_proposal.max_per_img = config.test_cfg.rpn.max_per_img = 20
    model = build_model(config)
    model.init_weights()

    loss, _ = model.parse_losses(model(**create_batch(model, training=True), mode="loss"))
    loss.backward()
    assert loss.isfinite()
    assert [key for key, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []

    with torch.no_grad():
        samples = model.eval()(**create_batch(model, training=False), mode="predict")
    for sample in samples:
        instances = sample.pred_instances
        assert len(instances) > 0
        assert instances.bboxes.min() >= 0
        assert (instances.bboxes <= torch.tensor([128, 64, 128, 64])).all()
        assert instances.labels.max() < 10


@pytest.mark.parametrize("name", ["ssdlite_mobilenetv2", "faster_rcnn_r50_fpn", "cascade_rcnn_r50_fpn"])
def test_stock_detectors_return_up_to_1000_detections(name):
    test_cfg = load_config(name).model.test_cfg
    final_stage = test_cfg.get("rcnn", test_cfg)
    assert (final_stage.max_per_img, final_stage.score_thr) == (1000, 0.001)
