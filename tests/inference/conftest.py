from functools import partial

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from uav_yolo.core.detections import Detections
from uav_yolo.core.suppression import Suppression
from uav_yolo.inference import detector
from uav_yolo.weights.card import ModelCard


class FakeRuntime:
    """Detects each bright connected component of a colour plane. Smaller ones score higher.

    Red and green components are of class 0, so that one can lie inside another. Blue ones are of class 1.
    """

    card = ModelCard("rectangles", {}, ["car", "=SUM(A1)"], 128, data={"licence": "none"})
    suppression = Suppression()
    precision = "float32"
    batch_pixels = 4 * 128**2
    worker_count = 2

    def __init__(self):
        self.batch_sizes = []

    def __call__(self, images, conf, concurrent=False):
        self.batch_sizes.append(len(images))
        cap = self.suppression.replace_score_threshold(conf).max_per_img
        return [detections[detections.scores > conf][:cap] for detections in map(self.detect_components, images)]

    def detect_components(self, image):
        rows = [
            (x, y, x + width, y + height, 0.99 - area / image.size, label)
            for plane, label in zip(cv2.split(image), (1, 0, 0), strict=True)
            for x, y, width, height, area in cv2.connectedComponentsWithStats((plane > 180).view(np.uint8))[2][1:]
        ]
        table = np.array(rows, np.float32).reshape(-1, 6)
        return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))


@pytest.fixture
def fake_runtime(monkeypatch):
    """Makes every `Detector` use one `FakeRuntime`."""
    runtime = FakeRuntime()
    monkeypatch.setattr(detector, "open_runtime", lambda *_: runtime)
    return runtime


@pytest.fixture(scope="session")
def draw_rectangles():
    def draw(width, height, red=(), green=(), blue=()):
        image = np.zeros((height, width, 3), np.uint8)
        for plane, boxes in enumerate((blue, green, red)):
            for left, top, right, bottom in boxes:
                image[top:bottom, left:right, plane] = 255
        return image

    return draw


@pytest.fixture(scope="session")
def write_photo():
    """Writes a JPEG with a drone's metadata. At the default focal length, its width covers `altitude` metres."""

    def write(path, pixels, altitude=40, pitch=-90, focal_length=36, xmp=None, **tags):
        xmp = xmp or f'<x drone-dji:RelativeAltitude="{altitude}" drone-dji:GimbalPitchDegree="{pitch}"/>'
        tags["FocalLengthIn35mmFilm"] = focal_length
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
        Image.fromarray(pixels[..., ::-1]).save(path, exif=exif, xmp=xmp.encode(), quality=95, subsampling=0)
        return path

    return write


def draw_scene(draw_object, width, height, seed=0):
    generator = np.random.default_rng(seed)
    image = generator.integers(100, 125, (height, width, 3), np.uint8)
    for x, y in generator.integers(0, (width - 20, height - 36), (12, 2)).tolist():
        draw_object(image, x, y, generator)
    return cv2.GaussianBlur(image, (3, 3), 0)


@pytest.fixture(scope="session")
def draw_cars():
    """Draws synthetic images in which the default weights detect objects."""

    def draw_car(image, x, y, generator):
        # The weights have learnt to reject plain blocks, so a car has a shadow, round corners and two windows.
        cv2.rectangle(image, (x + 3, y + 4), (x + 17, y + 35), (50, 50, 50), 5)
        body_colour = generator.integers(130, 255, 3).tolist()
        for thickness in (-1, 5):
            cv2.rectangle(image, (x + 3, y + 3), (x + 14, y + 33), body_colour, thickness)
        cv2.ellipse(image, (x + 8, y + 13), (7, 5), 0, 180, 360, (30, 30, 30), -1)
        cv2.ellipse(image, (x + 8, y + 27), (6, 3), 0, 0, 180, (30, 30, 30), -1)

    return partial(draw_scene, draw_car)


@pytest.fixture(scope="session")
def draw_blocks():
    """Draws synthetic images for random weights, whose scores can saturate on those of `draw_cars`."""

    def draw_block(image, x, y, generator):
        cv2.rectangle(image, (x, y), (x + 18, y + 36), generator.integers(0, 255, 3).tolist(), -1)
        cv2.rectangle(image, (x + 2, y + 8), (x + 16, y + 14), (30, 30, 30), -1)

    return partial(draw_scene, draw_block)


@pytest.fixture(scope="session")
def assert_detections_close():
    def assert_close(actual, expected, box_tolerance=0.01, score_tolerance=1e-4):
        assert len(actual) == len(expected) > 0
        distances = np.abs(actual.boxes[:, None] - expected.boxes).max(axis=2)
        distances[actual.labels[:, None] != expected.labels] = np.inf
        assert distances.min(axis=1).max() <= box_tolerance
        np.testing.assert_allclose(actual.scores, expected.scores[distances.argmin(axis=1)], atol=score_tolerance)

    return assert_close


@pytest.fixture(scope="session")
def write_random_weights(tmp_path_factory, draw_blocks):
    """Writes a zoo model with random weights, and returns the path.

    With `calibrate`, BatchNorm gets the statistics of real activations. Otherwise the signal decays from layer to
    layer, and the outputs are almost independent of the input.
    """
    import torch

    from uav_yolo.models.building import build_model
    from uav_yolo.openmmlab.configs import load_config
    from uav_yolo.weights.files import to_json_data, write_weights

    def calibrate_batch_norm(model):
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        images = torch.from_numpy(np.stack([draw_blocks(160, 96, seed) for seed in range(4)]))
        with torch.no_grad():
            model.decode(images.permute(0, 3, 1, 2) / 255)

    def write(name, calibrate=False, **overrides):
        config = load_config(name)
        config.merge_from_dict({f"model.{key}": value for key, value in overrides.items()})
        card = ModelCard(name, to_json_data(config.model), list("abcdefghij"), 96)
        torch.manual_seed(0)
        model = build_model(config.model)
        if calibrate:
            calibrate_batch_norm(model)
        path = tmp_path_factory.mktemp("weights") / f"{name}.safetensors"
        write_weights(path, card, model.state_dict())
        return path

    return write


@pytest.fixture(scope="session")
def onnx_path(tmp_path_factory):
    """The default weights as an ONNX file for 256 pixels."""
    from uav_yolo.cli import main

    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert main(["export", "default", "--out", str(path), "--imgsz", "256"]) == 0
    return path


@pytest.fixture
def float32_cpu(monkeypatch):
    """Tight tolerances hold only in float32, so this hides the CPU's bfloat16 instructions from the conversion."""
    monkeypatch.setattr("uav_yolo.inference.runtimes.conversion.has_native_bfloat16", lambda: False)
