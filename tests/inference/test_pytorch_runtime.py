"""Half precision and CUDA graphs: when each is used, and the fallbacks."""

import numpy as np
import pytest
import torch

from uav_yolo import Detector
from uav_yolo.inference.runtimes import pytorch
from uav_yolo.inference.runtimes.pytorch import MIN_CALLS_FOR_CAPTURE, AcceleratedDecoder, load_adapter
from uav_yolo.weights.paths import DEFAULT_WEIGHTS


@pytest.fixture(scope="module")
def adapter():
    return load_adapter(DEFAULT_WEIGHTS, "cpu")[0]


@pytest.fixture
def images(draw_cars):
    return torch.from_numpy(draw_cars(96, 64))[None]


@pytest.fixture
def create_decoder(adapter, monkeypatch):
    """Builds a float16 decoder that takes the CUDA path, with `replay(function, images)` as its graph."""

    def create(replay):
        monkeypatch.setattr(pytorch, "is_cuda", lambda _: True)
        monkeypatch.setattr(pytorch, "GraphedFunction", lambda function: lambda images: replay(function, images))
        return torch.no_grad()(decoder := AcceleratedDecoder(adapter, torch.float16, torch.device("cpu"))), decoder

    return create


def assert_outputs_close(actual, adapter, images):
    with torch.no_grad():
        expected = adapter.decode(images)
    torch.testing.assert_close(actual[0], expected[0], atol=1, rtol=0)
    torch.testing.assert_close(actual[1], expected[1], atol=0.01, rtol=0)


def test_only_a_recurring_shape_is_captured(create_decoder, adapter, images, caplog):
    decode, decoder = create_decoder(lambda function, images: function(images))
    for _ in range(MIN_CALLS_FOR_CAPTURE + 1):
        assert_outputs_close(decode(images), adapter, images)
    decode(images[:, :32])
    assert decoder.captured_shapes == {images.shape} and decoder.uses_half_precision and not caplog.messages


def fail_to_capture(function, images):
    raise RuntimeError("operation not permitted when stream is capturing\nmore details")


def replay_stale_input(function, images):
    return function(torch.zeros_like(images))


@pytest.mark.parametrize("replay", [fail_to_capture, replay_stale_input])
def test_faulty_graph_is_disabled_with_one_log_line(replay, create_decoder, adapter, images, caplog):
    decode, decoder = create_decoder(replay)
    for _ in range(MIN_CALLS_FOR_CAPTURE + 1):
        assert_outputs_close(decode(images), adapter, images)
    (message,) = caplog.messages
    assert "without CUDA graphs" in message and "\n" not in message and not decoder.uses_graphs


@pytest.mark.parametrize(("good_call_count", "factor"), [(0, 1.5), (1, np.inf)])
def test_wrong_half_precision_falls_back_to_float32(good_call_count, factor, create_decoder, adapter, images, caplog):
    decode, decoder = create_decoder(fail_to_capture)
    for _ in range(good_call_count):
        decode(images)
    decode_half = decoder._decode_half
    decoder._decode_half = lambda images: tuple(output * factor for output in decode_half(images))
    for _ in range(2):
        assert_outputs_close(decode(images), adapter, images)
    (message,) = caplog.messages
    assert "without half precision" in message


def test_decoding_reads_no_tensor_value():
    model_adapter = load_adapter(DEFAULT_WEIGHTS, "cpu")[0]
    model_adapter.model.to("meta", torch.float16)
    boxes, scores = model_adapter.decode(torch.empty(2, 64, 64, 3, dtype=torch.uint8, device="meta"))
    assert (boxes.shape, scores.shape, boxes.dtype) == ((2, 80, 4), (2, 80, 10), torch.float32)


def test_batch_gives_each_image_its_own_result(draw_cars, assert_detections_close):
    runtime = Detector(device="cpu", fast=False).runtime
    images = [draw_cars(128, 96), np.zeros((96, 128, 3), np.uint8), draw_cars(128, 96, seed=1)]
    batch_detections = runtime(images, 0.02)
    assert len(batch_detections) == 3
    for index in (0, 2):
        assert_detections_close(batch_detections[index], runtime([images[index]], 0.02)[0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("fast", [False, True])
def test_gpu_matches_cpu(fast, adapter, draw_cars, caplog):
    runtime = Detector(device="cuda", fast=fast).runtime
    for seed, size in enumerate([(256, 160), (160, 256)] * (MIN_CALLS_FOR_CAPTURE + 1)):
        images = torch.from_numpy(draw_cars(*size, seed))[None]
        with torch.inference_mode():
            boxes, scores = (output.cpu() for output in runtime.decode(images.cuda()))
            expected_boxes, expected_scores = adapter.decode(images)
        torch.testing.assert_close(boxes, expected_boxes, atol=1, rtol=0.01)
        torch.testing.assert_close(scores, expected_scores, atol=0.01, rtol=0)
        assert len(runtime([images[0].numpy()], 0.001)[0])
    assert not caplog.messages and (not fast or len(runtime.decode.captured_shapes) == 2)


def test_a_batch_that_does_not_fit_in_memory_is_split():
    runtime = Detector(device="cpu", fast=False).runtime
    images = list(np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), np.uint8))
    expected, decode = runtime(images, 1e-6), runtime.decode

    def decode_single_images(batch):
        if len(batch) > 1:
            raise torch.OutOfMemoryError
        return decode(batch)

    runtime.decode = decode_single_images
    best_scores = [detections.scores[0] for detections in runtime(images, 1e-6)]
    assert best_scores == pytest.approx([detections.scores[0] for detections in expected], rel=1e-3)
