"""Graphs with the interface and the metadata of Ultralytics' ONNX export, whose output is a constant."""

import numpy as np
import pytest

from uav_yolo import Detector
from uav_yolo.core.errors import UserError
from uav_yolo.inference.result import ScaleReason

onnx = pytest.importorskip("onnx")

METADATA = {"task": "detect", "names": "{0: 'cow', 1: 'sheep'}", "imgsz": "[128, 128]", "stride": "32"}
# Resized to 128 x 40 by a factor of 0.5.
IMAGE = np.zeros((80, 256, 3), np.uint8)
# A sheep at x = 20..40 and y = 44..50, and an anchor below the threshold.
ANCHORS = np.transpose([[30, 47, 20, 6, 0.1, 0.9], [9, 9, 4, 4, 0.1, 0.1]])
DYNAMIC_SHAPE = ("batch", 3, "height", "width")


def write_graph(path, output=ANCHORS, shape=(1, 3, 128, 128), dtype=np.float32, **metadata):
    helper, element_type = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    constants = {"rows": np.array([output], dtype), "zero": np.zeros((), dtype)}
    nodes = [
        helper.make_node("ReduceMax", ["images"], ["maximum"], keepdims=0),
        helper.make_node("Mul", ["maximum", "zero"], ["product"]),
        helper.make_node("Add", ["rows", "product"], ["output0"]),
    ]
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info("images", element_type, shape)],
        [helper.make_tensor_value_info("output0", element_type, constants["rows"].shape)],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    helper.set_model_props(model, METADATA | metadata)
    onnx.save(model, path / "best.onnx")
    return path / "best.onnx"


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
@pytest.mark.parametrize(
    ("options", "expected_box"),
    [
        ({}, [40, 0, 80, 12]),
        ({"dtype": np.float16}, [40, 0, 80, 12]),
        ({"shape": (2, 3, 128, 128)}, [40, 0, 80, 12]),
        ({"shape": DYNAMIC_SHAPE}, [40, 64, 80, 76]),
        ({"shape": DYNAMIC_SHAPE, "stride": "64"}, [40, 0, 80, 12]),
    ],
)
def test_padding_is_subtracted_from_the_boxes(options, expected_box, runtime, tmp_path):
    pytest.importorskip(runtime)
    result = Detector(write_graph(tmp_path, **options), runtime=runtime)(IMAGE)
    assert (result.boxes.tolist(), result.labels.tolist()) == ([expected_box], [1])


def test_portrait_photo_is_resized_to_fit_a_landscape_input(tmp_path):
    path = write_graph(tmp_path, np.transpose([[64, 32, 32, 64, 0.9, 0]] * 2), shape=(1, 3, 64, 128))
    assert Detector(path)(np.zeros((256, 128, 3), np.uint8)).boxes.tolist() == [[0, 0, 128, 256]]


def test_tiles_have_the_fixed_size(tmp_path):
    assert Detector(write_graph(tmp_path), tile=True)(IMAGE).scale.tile_count == 3


@pytest.mark.parametrize("shape", [(1, 3, 128, 128), (1, 3, 64, 128)])
def test_large_photo_is_probed_for_its_scale(shape, tmp_path):
    result = Detector(write_graph(tmp_path, shape=shape))(np.zeros((1500, 2100, 3), np.uint8))
    assert result.scale.reason is ScaleReason.PROBE


def test_end_to_end_rows_are_not_suppressed(tmp_path):
    rows = [[20, 44, 40, 50, 0.9, 1], [21, 44, 40, 50, 0.8, 1], [0, 0, 0, 0, 0, 0]]
    result = Detector(write_graph(tmp_path, rows), multi_label=True)(IMAGE)
    assert (result.boxes.tolist(), result.labels.tolist()) == ([[40, 0, 80, 12], [42, 0, 80, 12]], [1, 1])


@pytest.mark.parametrize(
    "output",
    [np.transpose([[30, 54, 20, 6, 0.1, 0.9, 0.5]] * 2), [[30, 54, 20, 6, 0.9, 1, 0.5]]],
    ids=["anchors", "rows"],
)
def test_oriented_output_has_the_angle_last(output, tmp_path):
    result = Detector(write_graph(tmp_path, output, task="obb"))(IMAGE)
    np.testing.assert_allclose(result.oriented_boxes, [[60, 20, 40, 12, 0.5]], atol=1e-4)
    assert result.labels.tolist() == [1]


def test_graph_with_nms_detects_but_is_not_scored(tmp_path):
    path = write_graph(tmp_path, [[20, 44, 40, 50, 0.9, 1]], args="{'nms': True}")
    assert len(Detector(path)(IMAGE)) == 1
    with pytest.raises(UserError, match=r"discards scores below 0\.25"):
        Detector(path, conf=0.001)


@pytest.mark.parametrize(("graph_conf", "expected_default"), [(0.001, 0.25), (0.6, 0.6)])
def test_threshold_of_nms_is_read_from_the_graph(graph_conf, expected_default, tmp_path):
    path = write_graph(tmp_path, [[20, 44, 40, 50, 0.9, 1]], args="{'nms': True}")
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(graph_conf, np.float32), "conf"))
    model.graph.node.append(onnx.helper.make_node("Greater", ["maximum", "conf"], ["mask"]))
    onnx.save(model, path)
    assert Detector(path).conf == expected_default
    assert len(Detector(path, conf=graph_conf)(IMAGE)) == 1
    with pytest.raises(UserError, match=f"discards scores below {graph_conf}"):
        Detector(path, conf=graph_conf / 2)


def test_fixed_size_cannot_be_overridden(tmp_path):
    with pytest.raises(UserError, match="fixed input size of 128, and imgsz is 256"):
        Detector(write_graph(tmp_path), imgsz=256)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "segment"}, "the task 'segment'"),
        ({"head": "RTDETRDecoder"}, "RT-DETR"),
        ({"names": "dict(a=1)"}, "class names"),
        ({"names": "[" * 10_000}, "class names"),
        ({"names": "['cow', 'cow']"}, "class names"),
        ({"names": "['cow']"}, "outputs do not match its classes"),
        ({"shape": (1, 1, 128, 128)}, "3-channel"),
        ({"shape": (10**6, 3, 128, 128)}, "batch=1"),
        ({"shape": (10**9, 3, "height", "width")}, "batch=1"),
    ],
)
def test_unsupported_graph_is_rejected(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        Detector(write_graph(tmp_path, **options))(IMAGE)
