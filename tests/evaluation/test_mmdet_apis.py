"""MMDetection's inference functions on this package's configs and weights, with `Detector` as the oracle."""

import subprocess
import sys

import pytest

import uav_yolo

# isort: split
import numpy as np
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector

from uav_yolo.core.configs import find_config
from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.scenes import write_scenes
from uav_yolo.openmmlab.process_state import preserve_process_state
from uav_yolo.weights.card import METADATA_KEY, read_card
from uav_yolo.weights.files import read_weights, write_weights
from uav_yolo.weights.paths import DEFAULT_WEIGHTS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def restore_default_scope():
    with preserve_process_state():
        yield


@pytest.fixture(scope="module")
def photo_path(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, {"train": 1, "val": 1})
    return str(open_dataset(root).read("val").images[0])


def assert_detector_boxes(boxes, labels, weights, photo_path, **options):
    detector = uav_yolo.Detector(weights, conf=0.001, multi_label=True, tile=False, fast=False, **options)
    expected = detector(photo_path).detections[:10]
    assert len(expected) == 10
    is_match = np.abs(expected.boxes[:, None] - np.array(boxes)).max(axis=2) < 0.05
    assert (is_match & (expected.labels[:, None] == np.array(labels))).any(axis=1).all()


def test_init_detector_takes_a_config_name_and_options(photo_path):
    card = read_card(DEFAULT_WEIGHTS)
    model = init_detector(card.name, "default", cfg_options={"imgsz": 320})
    assert list(model.dataset_meta["classes"]) == card.classes
    for sample in (inference_detector(model, image) for image in (photo_path, read_image(photo_path))):
        instances = sample.pred_instances.numpy()
        assert_detector_boxes(instances.bboxes, instances.labels, "default", photo_path, imgsz=320)


@pytest.mark.parametrize("file_name", ["best.safetensors", "last.pth"])
def test_inferencer_needs_only_the_weights(file_name, photo_path, tmp_path):
    card, tensors, _ = read_weights(DEFAULT_WEIGHTS)
    write_weights(tmp_path / "best.safetensors", card.with_imgsz(320), tensors)
    torch.save({METADATA_KEY: card.with_imgsz(320).to_json(), "averaged": tensors}, tmp_path / "last.pth")
    weights = tmp_path / file_name
    inferencer = DetInferencer(weights=str(weights), device="cpu", show_progress=False)
    (prediction,) = inferencer(photo_path, out_dir=str(tmp_path))["predictions"]
    assert_detector_boxes(prediction["bboxes"], prediction["labels"], weights, photo_path)
    assert len(list(tmp_path.glob("vis/*"))) == 1


def test_weights_of_another_model_are_refused():
    with pytest.raises(UserError, match="does not match this model"):
        DetInferencer(str(find_config("yolov5u_s")), str(DEFAULT_WEIGHTS), device="cpu")


@pytest.mark.slow
def test_importing_the_package_suffices():
    script = "import uav_yolo; from mmdet.apis import init_detector; assert init_detector.__wrapped__"
    subprocess.run([sys.executable, "-c", script], check=True)
