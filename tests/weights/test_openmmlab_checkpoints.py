"""OpenMMLab's checkpoints, with MMDetection's own inference as the oracle."""

import copy
import json
import re
import warnings

import uav_yolo.models  # noqa: F401

# isort: split
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector
from mmengine.config import Config, ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import save_checkpoint

from uav_yolo import Detector
from uav_yolo.cli import main
from uav_yolo.core.configs import find_config
from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image
from uav_yolo.core.suppression import Suppression
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.scenes import write_scenes
from uav_yolo.evaluation.scoring import open_scoring_detector
from uav_yolo.openmmlab.detector_configs import replace_class_count
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.pipeline_validation import scale_transforms

YOLOV5 = "mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py"
QUICK_CONFIGS = [
    YOLOV5,
    "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
    "mmyolo::ppyoloe/ppyoloe_plus_s_fast_8xb8-80e_coco.py",
]
SLOW_CONFIGS = [
    "mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py",
    "mmyolo::yolox/yolox_tiny_fast_8xb8-300e_coco.py",
    "mmyolo::rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py",
    "mmdet::yolox/yolox_tiny_8xb8-300e_coco.py",
    "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py",
    "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    "mmdet::atss/atss_r50_fpn_1x_coco.py",
    "mmdet::gfl/gfl_r50_fpn_1x_coco.py",
    "mmdet::deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
    "mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py",
    "mmyolo::yolov6/yolov6_n_syncbn_fast_8xb32-400e_coco.py",
    "mmyolo::yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py",
    "mmdet::cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
    "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
]
SIZE_FACTOR = 0.2
STOCK_CAP = 30


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, {"train": 1, "val": 2})
    return open_dataset(root)


@pytest.fixture(scope="module")
def photo(dataset):
    return read_image(dataset.read("val").images[0])[:211, :317]


def create_stock_model(config_name, classes, photo):
    """A model with small inputs, whose random weights give scores that depend on the image."""
    config = Config.fromfile(find_config(config_name))
    config.model = replace_class_count(config.model, len(classes))
    test_cfg = config.model.test_cfg.get("rcnn", config.model.test_cfg)
    test_cfg.update(score_thr=0.001, max_per_img=STOCK_CAP)
    if "num_queries" in config.model:
        config.model.num_queries = 50
    if "roi_head" in config.model:
        config.model.roi_head.bbox_roi_extractor.roi_layer.use_torchvision = True
    dataset_config = config.test_dataloader.dataset
    factor = 128 / 416 if "yolox" in config_name else SIZE_FACTOR
    dataset_config.pipeline = scale_transforms(dataset_config.pipeline, factor)
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = revert_sync_batchnorm(MODELS.build(copy.deepcopy(config.model)))
    for name, parameter in model.named_parameters():
        # A random ResNet would amplify rounding errors, and RTMDet and YOLOv6 would predict negative distances.
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(parameter, 0.1)
        elif re.search(r"head_module\.(rtm_reg|reg_preds)\.\d\.bias", name):
            torch.nn.init.constant_(parameter, 2)
        elif name == "level_embed":  # The constructor leaves it uninitialised.
            torch.nn.init.normal_(parameter)
    # One pass sets the statistics of every BatchNorm, without which the activations would vanish.
    for module in model.eval().modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.train().momentum = 1
    model.cfg = config
    detect_with_mmdetection(model, photo)
    return model.eval()


def create_checkpoint(model, classes):
    """The entries that `Runner.save_checkpoint` and `EMAHook` write."""
    dataset_meta = ConfigDict(classes=tuple(classes), palette=None)
    meta = {"cfg": model.cfg.pretty_text, "dataset_meta": dataset_meta, "seed": np.int64(1)}
    return {
        "meta": meta | {"experiment_name": "my_run_20240102_030405"},
        "state_dict": model.state_dict(),
        "ema_state_dict": {f"module.{key}": torch.zeros(1) for key in model.state_dict()},
        "message_hub": {"log_scalars": {"train/loss": HistoryBuffer([0.5], [1])}, "runtime_info": {}},
    }


def detect_with_mmdetection(model, photo):
    with DefaultScope.overwrite_default_scope(model.cfg.default_scope), warnings.catch_warnings(action="ignore"):
        return inference_detector(model, photo).pred_instances.numpy()


def assert_stock_boxes(result, model, photo):
    expected = detect_with_mmdetection(model, photo)
    expected_boxes = expected.bboxes.clip(0, photo.shape[1::-1] * 2)
    is_inside = (expected_boxes[:, 2:] > expected_boxes[:, :2]).all(axis=1)
    actual = result.detections
    if len(expected) == STOCK_CAP:  # Our cap is higher.
        actual = actual[: is_inside.sum()]
    assert len(actual) == is_inside.sum() >= 5
    # Folding BatchNorm changes the rounding, which a random network amplifies to 0.1 pixel.
    is_match = np.abs(expected_boxes[is_inside, None] - actual.boxes).max(axis=2) < 0.5
    is_match &= np.abs(expected.scores[is_inside, None] - actual.scores) < 1e-3
    is_match &= expected.labels[is_inside, None] == actual.labels
    assert is_match.any(axis=1).all()


def create_detector(path, **options):
    return Detector(path, conf=0, multi_label=True, device="cpu", **options)


@pytest.fixture(scope="module")
def yolov5(dataset, photo):
    return create_stock_model(YOLOV5, dataset.classes, photo)


@pytest.fixture
def checkpoint(yolov5, dataset):
    return create_checkpoint(yolov5, dataset.classes)


@pytest.mark.parametrize(
    "config_name", [*QUICK_CONFIGS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CONFIGS)]
)
def test_checkpoint_gives_the_boxes_of_mmdetection(config_name, photo, tmp_path):
    model = create_stock_model(config_name, ["car", "van"], photo)
    save_checkpoint(create_checkpoint(model, ["car", "van"]), str(tmp_path / "epoch_1.pth"))
    detector = create_detector(tmp_path / "epoch_1.pth")
    assert (detector.card.name, detector.classes) == ("my_run", ["car", "van"])
    assert_stock_boxes(result := detector(photo), model, photo)
    # Above its floor, the model itself applies the threshold.
    detector.conf = float(result.detections.scores[:STOCK_CAP].min())
    expected = result.detections[result.detections.scores > detector.conf]
    assert sorted(detector(photo).detections.boxes.tolist()) == sorted(expected.boxes.tolist())


def test_stock_limits_do_not_undercount_a_crowd(checkpoint, photo, tmp_path):
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace("score_thr=0.001", "score_thr=0.9")
    torch.save(checkpoint, tmp_path / "epoch_1.pth")
    assert len(open_scoring_detector(tmp_path / "epoch_1.pth", device="cpu")(photo).detections) > 10 * STOCK_CAP
    detector = Detector(tmp_path / "epoch_1.pth", conf=0.0011, multi_label=True, device="cpu")
    assert len(detector(photo).detections) > Suppression.max_per_img


def test_legacy_format_with_pickled_objects_is_read(checkpoint, tmp_path):
    torch.save(checkpoint, tmp_path / "published.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_weights(tmp_path / "published.pth").tensors, checkpoint["state_dict"])
    (tmp_path / "truncated.pth").write_bytes((tmp_path / "published.pth").read_bytes()[:-1])
    with pytest.raises(UserError, match="corrupt"):
        read_weights(tmp_path / "truncated.pth")


@pytest.mark.parametrize("is_zip", [False, True])
def test_pickled_call_is_not_made(is_zip, checkpoint, tmp_path):
    class FileWriter:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    torch.save(checkpoint | {"extra": FileWriter()}, tmp_path / "w.pth", _use_new_zipfile_serialization=is_zip)
    assert read_weights(tmp_path / "w.pth").card.name == "my_run"
    assert not (tmp_path / "marker").exists()


def test_checkpoint_without_config_takes_one_and_is_imported(yolov5, checkpoint, dataset, photo, tmp_path):
    path, config_path, imported_path = tmp_path / "slim.pth", tmp_path / "mine.py", tmp_path / "w.safetensors"
    torch.save({"state_dict": checkpoint["state_dict"], "meta": {"CLASSES": dataset.classes}}, path)
    config_path.write_text(checkpoint["meta"]["cfg"])
    with pytest.raises(UserError, match=r"does not store its config.*--as CONFIG"):
        Detector(path)
    assert_stock_boxes(create_detector(path, config=config_path)(photo), yolov5, photo)
    assert main(["import", str(path), "--as", str(config_path), "--out", str(imported_path)]) == 0
    assert_stock_boxes(create_detector(imported_path)(photo), yolov5, photo)
    assert create_detector(imported_path, tile=True)(photo).scale.tile_count == 6


def test_checkpoint_with_unnamed_classes_asks_for_their_names(checkpoint, tmp_path):
    torch.save(checkpoint["state_dict"], tmp_path / "slim.pth")
    with pytest.raises(UserError, match=r"tensors do not match it.*--classes"):
        Detector(tmp_path / "slim.pth", config=YOLOV5)


def test_published_file_name_selects_the_config(tmp_path):
    path = tmp_path / "rtmdet_tiny_8xb32-300e_coco_20220902_112414-78e30dcc.pth"
    torch.save({"state_dict": {"backbone.weight": torch.zeros(1)}}, path)
    card = read_weights(path).card
    assert (card.name, card.imgsz, len(card.classes)) == ("rtmdet_tiny_8xb32-300e_coco", 640, 80)


def test_checkpoint_is_scored_with_classes_matched_by_name(checkpoint, dataset, tmp_path, capsys):
    path, results_path = tmp_path / "epoch_1.pth", tmp_path / "results.json"
    arguments = ["test", str(path), "--data", str(dataset.root), "--amp", "--coco-results", str(results_path)]
    category_ids = []
    for classes in (dataset.classes, dataset.classes[1:] + dataset.classes[:1]):
        checkpoint["meta"]["dataset_meta"] = {"classes": classes}
        torch.save(checkpoint, path)
        assert main(arguments) == 0
        category_ids.append([row["category_id"] for row in json.loads(results_path.read_text())])
    assert set(np.subtract(category_ids[1], category_ids[0]) % len(dataset.classes)) == {1}
    checkpoint["meta"]["dataset_meta"] = {"classes": [f"other {name}" for name in dataset.classes]}
    torch.save(checkpoint, path)
    assert main(arguments) == 1
    assert "is labelled with" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("model = open({marker!r}, 'w')", "cannot be read without running it"),
        ("model = dict(type='my_package.MyDetector')", "not part of the zoo.*--import"),
        ("test_dataloader = dict(dataset=dict(pipeline=[dict(type='RandomFlip')]))", "has 'RandomFlip'"),
        ("test_dataloader = dict(dataset=dict(pipeline=[dict(type='Pad', size=(9, 99999))]))", "`size` 99999"),
    ],
)
def test_stored_config_is_only_data(statement, message, checkpoint, tmp_path):
    marker = str(tmp_path / "marker")
    checkpoint["meta"]["cfg"] += f"\nopen({marker!r}, 'w')\n{statement.format(marker=marker)}"
    torch.save(checkpoint, tmp_path / "epoch_1.pth")
    with pytest.raises(UserError, match=message):
        read_weights(tmp_path / "epoch_1.pth")
    assert not (tmp_path / "marker").exists()
