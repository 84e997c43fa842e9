"""`--line`, `--zone`, and the estimate of the camera's motion that keeps them on the ground."""

import json
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from uav_yolo.cli import main
from uav_yolo.core.detections import Detections
from uav_yolo.inference.camera_motion import MotionEstimator, transform_points
from uav_yolo.inference.regions import EventDetector, Region
from uav_yolo.inference.result import Result

SIZE = 320, 256
GROUND = cv2.resize(np.random.default_rng(0).integers(0, 130, (90, 110), np.uint8), None, fx=6, fy=6)


def create_view(offset, degrees=0, zoom=1):
    """The transform from `GROUND` to the image of a camera."""
    transform = cv2.getRotationMatrix2D((160, 128), degrees, zoom)
    return np.vstack([transform, (0, 0, 1)]) @ [[1, 0, -offset[0]], [0, 1, -offset[1]], [0, 0, 1]]


def render_frame(view, objects=()):
    scene = cv2.cvtColor(GROUND, cv2.COLOR_GRAY2BGR)
    for x, y, colour in objects:
        scene[y - 8 : y + 8, x - 8 : x + 8] = colour
    return cv2.warpPerspective(scene, view, SIZE)


@pytest.mark.parametrize(
    "views",
    [
        [create_view((100 + 5 * np.sin(step), 100 + 4 * np.cos(step)), np.sin(step / 3)) for step in range(100)],
        [create_view((100 + 3 * step, 100 + step), step, 1 + step / 200) for step in range(50)],
        [create_view((100, 100)), create_view((190, 140), 25)],
    ],
    ids=["hover", "flight", "jump"],
)
def test_ground_points_are_followed(views):
    estimator = MotionEstimator()
    for view in views:
        estimator.update(render_frame(view))
    points = np.array([[290.0, 220], [330, 260]])
    actual = transform_points(estimator.from_first_frame, transform_points(views[0], points))
    np.testing.assert_allclose(actual, transform_points(views[-1], points), atol=1)


def test_blank_frames_do_not_lose_the_reference():
    estimator = MotionEstimator()
    blank = np.zeros((256, 320, 3), np.uint8)
    for frame in (render_frame(create_view((100, 100))), blank, blank, render_frame(create_view((120, 100)))):
        estimator.update(frame)
    np.testing.assert_allclose(transform_points(estimator.from_first_frame, np.array([[50, 50]])), [[30, 50]], atol=0.5)
    assert estimator.failure_count == 2


def test_counts_by_class_and_direction_under_camera_drift(fake_runtime, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    red, blue = (0, 0, 255), (255, 0, 0)
    for step in range(30):
        objects = [
            # It drives up across the line and into the zone, and is misclassified until after that.
            (220, 270 - 4 * step, blue if step < 14 else red),
            (270, 180 + 4 * step, blue),
            # The camera's drift moves this parked one across the line's position in the image.
            (320, 245, red),
            (360, 230 + step % 2 * 2 - 1, red),
        ]
        cv2.imwrite(f"frames/{step}.png", render_frame(create_view((100 + step, 100 + 1.5 * step), step / 3), objects))
    regions = ["--line", "gate=80,130,300,130", "--zone", "90,40,145,40,145,110,90,110"]
    assert main(["detect", "frames", *regions, "--imgsz", "320", "--json", "a.json", "--out", "out"]) == 0
    last_frame = json.loads(Path("a.json").read_text())[-1]
    assert last_frame["lines"] == [{"name": "gate", "in": {"car": 1}, "out": {"=SUM(A1)": 1}}]
    assert last_frame["zones"] == [{"name": "zone 1", "in": {"car": 1}, "out": {}, "inside": {"car": 1}}]
    assert "gate: 1 in, 1 out\n" in capsys.readouterr().out
    assert main(["detect", "frames", "--line", "400,0,400,900", "--no-pictures"]) == 1
    assert "outside the 320 x 256 frame" in capsys.readouterr().err


def count_events(vertices, rows):
    """The `in` and `out` totals of one track, whose `rows` are each a box and a score, at 10 frames a second."""
    detector, totals = EventDetector([Region("region", vertices)], conf=0.25), Counter()
    for index, (*box, score) in enumerate(rows):
        detections = Detections(np.float32([box]), np.float32([score]), np.zeros(1, np.int64))
        result = Result(detections, ["person"], 400, 400, time=index / 10, tracks=np.zeros(1, np.int64))
        (events,) = detector.update(result, np.eye(3))
        totals.update({name: len(event_rows) for name, event_rows in events.items()})
    return totals["in"], totals["out"]


def create_rows(tops, score=0.9):
    return [(50, top, 70, top + 60, score) for top in tops]


@pytest.mark.parametrize("vertices", [[(0, 200), (400, 200)], [(0, 0), (400, 0), (400, 200), (0, 200)]])
@pytest.mark.parametrize(
    ("rows", "expected_counts"),
    [
        pytest.param([(50, 150, 70, 230, 0.9), (50, 200, 70, 230, 0.9)] * 5, (0, 0), id="whole and part"),
        pytest.param([(50, top, 70, 220, 0.9) for top in range(160, 215, 4)], (0, 0), id="cropped"),
        pytest.param(create_rows([140]) + create_rows([170, 205, 205], 0.15), (0, 0), id="weak neighbours"),
        pytest.param(create_rows(range(175, 80, -5)), (1, 0), id="first seen on the boundary"),
        pytest.param(create_rows([*range(300, 155, -5), *[160] * 30]), (1, 0), id="stops on the boundary"),
        pytest.param(create_rows(np.arange(100, 260, 0.5)), (0, 1), id="slow"),
        pytest.param(create_rows([330, 260]) + create_rows(range(250, 100, -10), 0.15), (1, 0), id="becomes weak"),
        pytest.param(create_rows([*range(300, 100, -10), *range(100, 300, 10)]), (1, 1), id="returns"),
        pytest.param(create_rows([*range(300, 180, -10), *[185] * 25, *[160, 185] * 5]), (0, 0), id="stops, jitters"),
    ],
)
def test_only_a_movement_crosses_a_boundary(vertices, rows, expected_counts):
    assert count_events(vertices, rows) == expected_counts


def test_zone_at_the_edge_excludes_ground_outside_the_first_frame():
    rows = [(left, 50, left + 20, 70, 0.9) for left in range(50, -100, -10)]
    assert count_events([(0, 0), (200, 0), (200, 200), (0, 200)], rows) == (0, 1)


@pytest.mark.parametrize(
    "option",
    [
        "--line=1,2,3",
        "--line=5,5,5,5",
        "--line=0,0.5,1,0.5",
        "--line=nan,1,2,3",
        "--zone=0,0,9,9",
        "--zone=0,0,5,5,9,9",
    ],
)
def test_invalid_shapes_are_rejected(option, capsys):
    with pytest.raises(SystemExit):
        main(["detect", "a.mp4", option])
    assert "expected" in capsys.readouterr().err


@pytest.mark.parametrize("size", [(160, 128), (640, 512), (480, 256)])
@pytest.mark.parametrize("has_texture", [True, False])
def test_ground_points_follow_a_change_of_frame_size(size, has_texture):
    estimator, frame = MotionEstimator(), render_frame(create_view((100, 100))) * has_texture
    estimator.update(frame)
    motion = estimator.update(cv2.resize(frame, size))
    expected = np.array([200, 100]) * size / SIZE
    np.testing.assert_allclose(
        transform_points(estimator.from_first_frame, np.array([[200, 100]]))[0], expected, atol=1
    )
    np.testing.assert_allclose(motion @ [200, 100, 1], expected, atol=1)


@pytest.mark.parametrize("size", [(160, 128), (1280, 1024)])
def test_tracks_and_counts_continue_at_another_frame_size(size, fake_runtime, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    for step in range(24):
        frame = render_frame(create_view((100, 100)), [(220, 280 - 4 * step, (0, 0, 255))])
        cv2.imwrite(f"frames/{step}.png", frame if step < 6 else cv2.resize(frame, size))
    regions = ["--line", "80,130,300,130", "--zone", "90,40,145,40,145,110,90,110"]
    assert main(["detect", "frames", *regions, "--imgsz", "320", "--json", "a.json", "--out", "out"]) == 0
    frames = json.loads(Path("a.json").read_text())
    assert frames[-1]["lines"][0]["in"] == frames[-1]["zones"][0]["in"] == {"car": 1}
    assert {detection["track"] for frame in frames for detection in frame["detections"]} == {0}
