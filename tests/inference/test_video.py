import json
import os
import re
from contextlib import suppress
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from uav_yolo import Detector
from uav_yolo.cli import main
from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.inference.outputs.annotated import open_video_writer
from uav_yolo.inference.sources.video import Frame, Video

pytestmark = pytest.mark.usefixtures("fake_runtime")


def write_video(path, frames):
    with open_video_writer(path, Fraction(10)) as write_frame:
        for index, pixels in enumerate(frames):
            write_frame(Frame(pixels, index / 10))
    return path


def generate_flight_frames():
    """Three parked cars under a camera that moves by more than their length. One is occluded, one misclassified."""
    ground = cv2.resize(np.random.default_rng(0).integers(0, 130, (50, 60), np.uint8), None, fx=6, fy=6)
    for index in range(16):
        scene = cv2.cvtColor(ground, cv2.COLOR_GRAY2BGR)
        scene[100:110, 100:110] = (255, 0, 0) if index == 12 else (0, 0, 255)
        scene[140:150, 200:210] = (0, 0, 255)
        if index not in (6, 7, 8):
            scene[180:190, 150:160] = (0, 0, 255)
        left, top = 10 + index % 2 * 24, 10 + 2 * index
        yield scene[top : top + 224, left : left + 256]


def test_each_object_counts_once_under_camera_motion(tmp_path, capsys):
    path = write_video(tmp_path / "flight.MP4", generate_flight_frames())
    options = ["--track", "--imgsz", "256", "--out", str(tmp_path), "--json", str(tmp_path / "a.json")]
    assert main(["detect", str(path), *options]) == 0
    assert "Distinct objects in 16 frames: 3\n        3  car\n" in capsys.readouterr().out
    frames = json.loads((tmp_path / "a.json").read_text())
    assert [(frame["frame"], frame["time"]) for frame in frames] == [(n, n / 10) for n in range(16)]
    track_ids = [
        [row["track"] for row in sorted(frames[n]["detections"], key=lambda row: row["box"])] for n in (0, 12, 15)
    ]
    assert track_ids[0] == track_ids[1] == track_ids[2] and len(set(track_ids[0])) == 3
    annotated_frames = list(Video(tmp_path / "flight.MP4.detections.mp4"))
    assert [frame.time for frame in annotated_frames] == [n / 10 for n in range(16)]


def test_frames_are_processed_lazily(fake_runtime, tmp_path):
    results = Detector(imgsz=256).video(write_video(tmp_path / "flight.mp4", generate_flight_frames()))
    assert len(next(results)) == 3 and sum(fake_runtime.batch_sizes) <= fake_runtime.worker_count + 1


def encode_mpeg4(path, images, rotation=0, start=0, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("mpeg4", 10)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(images, start):
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_display_rotation_is_applied(draw_rectangles, tmp_path):
    path = encode_mpeg4(tmp_path / "phone.mov", [draw_rectangles(96, 64, red=[(0, 0, 16, 16)])], rotation=-90)
    (frame,) = Video(path)
    assert frame.pixels.shape == (96, 64, 3) and frame.pixels[4, -4, 2] > 200


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.avi", {}), ("a.mkv", {})])
def test_truncated_video_is_reported_and_its_frames_are_kept(name, options, tmp_path, capsys):
    noise = np.random.default_rng(0).integers(0, 150, (30, 64, 64, 3), np.uint8)
    path = encode_mpeg4(tmp_path / name, noise, **options)
    assert len(list(Video(path))) == 30
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert main(["detect", str(path), "--out", str(tmp_path), "--json", str(tmp_path / "a.json")]) == 1
    assert name in capsys.readouterr().err
    frame_count = len(json.loads((tmp_path / "a.json").read_text()))
    assert 0 < frame_count < 30 and len(list(Video(tmp_path / f"{name}.detections.mp4"))) == frame_count


def test_non_utf8_metadata_is_accepted(tmp_path):
    path = encode_mpeg4(tmp_path / "a.avi", np.zeros((2, 64, 64, 3), np.uint8))
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Zoë!".encode("latin-1")))
    assert len(list(Video(path))) == 2


def test_playlist_with_a_video_suffix_is_rejected(tmp_path):
    write_video(tmp_path / "private.mp4", generate_flight_frames())
    (tmp_path / "flight.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(UserError, match="cannot be read as a video"):
        Video(tmp_path / "flight.mp4")


@pytest.mark.parametrize(
    ("scores", "tracks"),
    [
        ([0, *[0.6, 0.6, 0.2] * 3], [-1, -1, *[0] * 7]),
        ([0, *[0.6, 0.2] * 3], [-1, *[0] * 4]),
        ([0, *[0.6, 0.6, 0] * 3], [-1] * 6),
        ([0.2] * 6, []),
        ([0.6, 0, 0, 0.2], [0, 0]),
    ],
)
def test_intermittent_score_counts_once_and_a_brief_detection_never(scores, tracks, fake_runtime, tmp_path):
    car = Detections(np.float32([[20, 20, 40, 40]]), np.ones(1, np.float32), np.zeros(1, np.int64))
    detections = (Detections(car.boxes, car.scores * score, car.labels)[: int(score > 0)] for score in scores)
    fake_runtime.worker_count = 1
    fake_runtime.detect_components = lambda _: next(detections)
    path = write_video(tmp_path / "a.mp4", [next(generate_flight_frames())] * len(scores))
    assert [track for result in Detector().video(path, track=True) for track in result.tracks] == tracks


def test_nonzero_start_time_is_not_truncation(tmp_path):
    path = encode_mpeg4(tmp_path / "a.mkv", np.zeros((10, 64, 64, 3), np.uint8), start=100)
    assert [frame.time for frame in Video(path)] == [n / 10 for n in range(10)]


def test_video_passed_as_an_image_is_named_as_a_video():
    with pytest.raises(UserError, match=r"detector\.video\("):
        Detector()("flight.MP4")


def encode_h264(path, frame_count=300):
    """Noise that scrolls, with B-frames."""
    texture = cv2.resize(np.random.default_rng(0).integers(0, 150, (24, 140, 3), np.uint8), None, fx=4, fy=4)
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "crf": "10", "x264-params": "bframes=2:b-adapt=0:keyint=15"}
        stream = container.add_stream("libx264", 30, options, width=128, height=96)
        for index in range(frame_count):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(texture[:, index : index + 128]), format="bgr24")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv", ".ts"])
def test_b_frames_have_rising_times(suffix, tmp_path):
    video = Video(encode_h264(tmp_path / f"a{suffix}", 40))
    indices, times = zip(*((frame.index, frame.time) for frame in video), strict=True)
    assert indices == tuple(range(40)) and video.warning is None
    np.testing.assert_allclose(times, np.arange(40) / 30, atol=0.001)


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv", ".ts"])
def test_damaged_frames_are_skipped_and_reported(suffix, tmp_path, capsys):
    path = encode_h264(tmp_path / f"a{suffix}")
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    path.write_bytes(data)
    main(["detect", str(path), "--no-pictures", "--json", str(tmp_path / "a.json")])
    assert re.search("has damaged frames|lacks frames", capsys.readouterr().err)
    times = [frame["time"] for frame in json.loads((tmp_path / "a.json").read_text())]
    assert len(times) >= 260 and times == sorted(set(times)) and times[-1] == pytest.approx(299 / 30, abs=0.002)


def test_concatenated_transport_streams_have_rising_times(tmp_path):
    path = encode_h264(tmp_path / "a.ts", 20)
    path.write_bytes(path.read_bytes() * 2)
    times = []
    with suppress(UserError):  # The joint may count as damage.
        times.extend(frame.time for frame in Video(path))
    np.testing.assert_allclose(times, np.arange(40) / 30, atol=0.001)


def test_every_nth_frame_of_a_directory_is_tracked_in_natural_order(tmp_path):
    for index, pixels in enumerate(generate_flight_frames()):
        cv2.imwrite(str(tmp_path / f"frame{index}.png"), pixels)
    outputs = ["--json", str(tmp_path / "a.json"), "--mot", str(tmp_path / "a.txt"), "--out", str(tmp_path)]
    assert main(["detect", str(tmp_path), "--every", "3", "--fps", "10", "--imgsz", "256", *outputs]) == 0
    frames = json.loads((tmp_path / "a.json").read_text())
    expected_frames = [(n, n / 10, str(tmp_path / f"frame{n}.png")) for n in range(0, 16, 3)]
    assert [(frame["frame"], frame["time"], frame["source"]) for frame in frames] == expected_frames
    rows = np.loadtxt(tmp_path / "a.txt", delimiter=",")
    assert set(rows[:, 1]) == {1, 2, 3} and set(rows[:, 0]) == {1, 4, 7, 10, 13, 16}
    assert [1, 90, 90, 10, 10] in rows[:, [0, 2, 3, 4, 5]].tolist()
    assert [result.frame for result in Detector().video(tmp_path, every=8)] == [0, 8]


@pytest.mark.parametrize(("selected_class", "row_count"), [("CAR", 10), ("=SUM(A1)", 0)])
def test_track_has_its_final_class_in_all_rows(selected_class, row_count, draw_rectangles, tmp_path):
    frames = [draw_rectangles(128, 64, **{"blue" if index < 3 else "red": [(8, 8, 40, 40)]}) for index in range(10)]
    path = write_video(tmp_path / "a.mp4", frames)
    outputs = ["--no-pictures", "--json", str(tmp_path / "a.json")]
    assert main(["detect", str(path), "--track", "--classes", selected_class, *outputs]) == 0
    rows = [row for frame in json.loads((tmp_path / "a.json").read_text()) for row in frame["detections"]]
    assert [(row["track"], row["label"]) for row in rows] == [(0, "car")] * row_count


@pytest.mark.parametrize(("offset", "factor"), [(7000, 4), (0, 257)])
def test_16_bit_grey_frames_are_scaled_like_images(offset, factor, tmp_path):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    with av.open(str(tmp_path / "thermal.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10, width=16, height=16, pix_fmt="gray16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(offset + grey * factor, format="gray16le")))
        container.mux(stream.encode())
    (frame,) = Video(tmp_path / "thermal.mkv")
    np.testing.assert_array_equal(frame.pixels, np.dstack([grey] * 3))


@pytest.mark.parametrize("suffix", [".avi", ".mkv"])
def test_a_few_lost_frames_in_a_short_video_are_reported(suffix, tmp_path):
    path, generator = tmp_path / f"a{suffix}", np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mjpeg", 10, width=96, height=64, pix_fmt="yuvj420p")
        for _ in range(40):
            pixels = generator.integers(0, 255, (64, 96, 3), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="bgr24")))
    data = bytearray(path.read_bytes())
    frame_start = data.index(b"\xff\xd8\xff", len(data) // 2)
    data[frame_start - 16 : frame_start + 16] = bytes(32)
    path.write_bytes(data)
    video = Video(path)
    assert len(list(video)) < 40 and "lacks frames" in video.warning


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    with pytest.raises(UserError, match="is not a file"):
        Video(tmp_path / "a.mp4")
