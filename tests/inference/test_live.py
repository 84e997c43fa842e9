"""Live sources, from a MediaMTX server and a UDP sender on the loopback address, and from a mock camera."""

import itertools
import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from unittest.mock import Mock

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_yolo import Detector
from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.inference import job
from uav_yolo.inference.outputs.annotated import open_video_writer
from uav_yolo.inference.sources.address import LiveAddress, parse_source
from uav_yolo.inference.sources.live import LiveStream
from uav_yolo.inference.sources.video import Frame, Video

pytestmark = pytest.mark.usefixtures("fake_runtime")

FRAME_RATE = 20
PASSWORD = "s3cretValue"
TIMEOUT = 60


def find_free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The URL of one path of a running MediaMTX for each scheme, with the credentials that it requires."""
    if not (program := shutil.which("mediamtx")):
        pytest.skip("mediamtx is not on PATH")
    ports = {"rtsp": find_free_port(), "rtmp": find_free_port()}
    user = {"user": "pilot", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
    config = dict.fromkeys(("hls", "webrtc", "srt"), False)
    config |= {f"{scheme}Address": f"127.0.0.1:{port}" for scheme, port in ports.items()}
    config |= {"rtspTransports": ["tcp"], "authInternalUsers": [user], "paths": {"all_others": {}}}
    directory = tmp_path_factory.mktemp("mediamtx")
    (directory / "config.yml").write_text(json.dumps(config))
    with subprocess.Popen([program, "config.yml"], cwd=directory) as process:
        try:
            wait_until(lambda: all(map(is_listening, ports.values())))
            yield {
                "rtsp": f"rtsp://pilot:{PASSWORD}@127.0.0.1:{ports['rtsp']}/drone",
                "rtmp": f"rtmp://127.0.0.1:{ports['rtmp']}/drone?user=pilot&pass={PASSWORD}",
            }
        finally:
            process.terminate()


@contextmanager
def publish_video(url, container_format="rtsp"):
    """Send frames of one red rectangle in real time."""
    is_started, is_stopped = threading.Event(), threading.Event()
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[16:32, 16:48, 2] = 255

    def send_frames():
        options = {"rtsp_transport": "tcp"} if container_format == "rtsp" else {}
        with av.open(url, "w", container_format, container_options=options) as container:
            stream = container.add_stream(
                "libx264", FRAME_RATE, {"tune": "zerolatency", "g": "5"}, width=128, height=64
            )
            for index in itertools.count():
                frame = av.VideoFrame.from_ndarray(pixels, format="bgr24")
                frame.pts = index
                container.mux(stream.encode(frame))
                is_started.set()
                if is_stopped.wait(1 / FRAME_RATE):
                    return

    thread = threading.Thread(target=send_frames)
    thread.start()
    try:
        wait_until(is_started.is_set)
        yield
    finally:
        is_stopped.set()
        thread.join()


@pytest.mark.parametrize("scheme", ["rtsp", "rtmp"])
def test_stream_is_tracked_and_its_password_is_in_no_output(scheme, server, tmp_path, capfd):
    outputs = ["--out", str(tmp_path), "--json", str(tmp_path / "a.json"), "--csv", str(tmp_path / "a.csv")]
    with publish_video(server["rtsp"]):
        assert main(["detect", server[scheme], "--track", "--duration", "1", *outputs]) == 0
    printed = "".join(capfd.readouterr())
    assert "1  car" in printed and PASSWORD not in printed
    assert {path.name for path in tmp_path.iterdir()} == {"a.json", "a.csv", "live.detections.mp4"}
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_rejected_password_is_not_printed(server, capfd):
    assert main(["detect", server["rtsp"].replace(PASSWORD, "wrongValue"), "--no-pictures"]) == 1
    errors = capfd.readouterr().err
    assert "No video was received from rtsp://127.0.0.1" in errors and "wrongValue" not in errors


def test_stream_reconnects_and_ends_after_the_timeout(server, caplog):
    stream = LiveStream(LiveAddress(server["rtsp"]), reconnect_timeout=TIMEOUT)
    frames = []
    consumer = threading.Thread(target=lambda: frames.extend(stream))
    with publish_video(server["rtsp"]):
        consumer.start()
        wait_until(lambda: frames)
    wait_until(lambda: "was lost" in caplog.text)
    frame_count = len(frames)
    with publish_video(server["rtsp"]):
        wait_until(lambda: len(frames) > frame_count + 2)
        stream.reconnect_timeout = 0
    consumer.join()
    assert "Reconnected" in caplog.text and "Stopping" in caplog.text and PASSWORD not in caplog.text
    assert all(a.time < b.time and a.index < b.index for a, b in itertools.pairwise(frames))


def test_slow_consumer_of_a_udp_stream_gets_the_newest_frame():
    url = f"udp://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
    with publish_video(url, "mpegts"):
        stream = LiveStream(LiveAddress(f"{url}?localaddr=127.0.0.1"))
        frames = iter(stream)
        first_frame = next(frames)
        wait_until(lambda: stream._newest.frame_index >= first_frame.index + 10)
        assert next(frames).index >= first_frame.index + 10
        frames.close()


@pytest.fixture
def mock_camera(draw_rectangles, monkeypatch):
    """Only camera 2 exists."""

    class MockCapture:
        def __init__(self, number):
            self.pixels = draw_rectangles(128, 64, red=[(8, 8, 24, 24)]) if number == 2 else None

        def read(self):
            time.sleep(1 / FRAME_RATE)
            return self.pixels is not None, self.pixels

        def release(self):
            self.pixels = None

    monkeypatch.setattr(cv2, "VideoCapture", MockCapture)


def test_camera_is_opened_by_number(mock_camera):
    first, second = itertools.islice(Detector().video(2, every=3), 2)
    assert (first.source, first.names) == ("camera 2", ["car"]) and second.frame >= first.frame + 3
    assert main(["detect", "1", "--no-pictures"]) == 1


def test_unwritten_live_results_are_kept_until_resume_writes_them(mock_camera, tmp_path, monkeypatch, capsys):
    command = ["detect", "2", "--duration", "0.3", "--no-pictures", "--json", str(tmp_path / "a.json")]
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(job, "save_results", Mock(side_effect=MemoryError))
        main(command)
    monkeypatch.setattr(cv2, "VideoCapture", None)
    assert main(command) == 1
    assert "results of camera 2 that were never written" in capsys.readouterr().err
    assert main([*command, "--resume"]) == 0
    assert json.loads((tmp_path / "a.json").read_text())[0]["detections"][0]["label"] == "car"
    assert main([*command, "--resume"]) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


@given(st.text("@:/?#&=%x", max_size=6))
def test_password_with_any_characters_is_redacted(symbols):
    address = parse_source(f"rtsp://pilot:AAA{symbols}BBB@camera.invalid:8554/live")
    assert str(address) == "rtsp://camera.invalid:8554/live" and "AAA" not in repr(address)


@pytest.mark.parametrize(
    "path",
    [
        "live?user=a&pass=AAA",
        "user=admin&password=AAA&channel=1",
        "live?pwd=x@AAA",
        "live?user=a@b.invalid&sig=AAA",
        "live?p=x@AAA",
        "?user=a@b.invalid&sig=AAA",
        "user=admin&pw=AAA",
    ],
)
def test_password_in_the_path_or_query_is_redacted(path):
    assert "AAA" not in str(parse_source(f"RTSP://camera.invalid/{path}"))


def test_rtmp_stream_key_is_redacted():
    assert str(parse_source("rtmps://server.invalid:443/live/AAA/BBB")) == "rtmps://server.invalid:443/live/***"
    assert str(parse_source("rtmp://server.invalid/drone")) == "rtmp://server.invalid/drone"


@pytest.mark.parametrize(
    "source",
    [
        "pilot:AAA@camera.invalid/live",
        "rtsp:/pilot:AAA@camera.invalid/live",
        "rtsp//pilot:AAA@camera.invalid/live",
        "'rtsp://pilot:AAA@camera.invalid/live'",
        " rtmp://camera.invalid/live?pass=AAA",
        "camera.invalid/live?pass=AAA",
        Path("rtsp://pilot:AAA@camera.invalid/live"),
    ],
)
def test_malformed_address_is_not_quoted(source, capsys):
    assert main(["detect", "missing.jpg", f"{source}"]) == 1
    assert "resembles an address" in (errors := capsys.readouterr().err) and "AAA" not in errors
    for function in (Detector().video, Detector()):
        with pytest.raises(UserError, match="resembles an address"):
            function(source)


@pytest.mark.parametrize("arguments", ["{}", "detect a.mp4 --track {}", "detect --line {}", "detect a.mp4 --fps={}"])
def test_usage_error_does_not_quote_a_password(arguments, capsys):
    with pytest.raises(SystemExit):
        main(arguments.format("rtsp://pilot:A'\\AAA@camera.invalid/live").split())
    assert "rtsp://camera.invalid/live" in (errors := capsys.readouterr().err) and "AAA" not in errors


@pytest.mark.parametrize(
    "options", ["--no-pictures --json a.json", "--no-pictures --csv a.csv", "--out ."], ids=["json", "csv", "video"]
)
def test_finished_live_results_are_not_replaced(options, mock_camera, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["detect", "2", "--duration", "0.2", *options.split()]
    assert main(command) == 0
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    assert main(command) == 1
    assert f"{path.name} exists" in capsys.readouterr().err
    assert path.read_bytes() == content


def test_live_video_is_playable_before_it_is_closed(tmp_path):
    times = [index / 2 for index in range(200)]
    with open_video_writer(tmp_path / "live.mp4", Fraction(10), is_live=True) as write_frame:
        for seconds in times:
            write_frame(Frame(np.zeros((32, 32, 3), np.uint8), seconds))
        shutil.copy(tmp_path / "live.mp4", tmp_path / "crashed.mp4")
    assert [frame.time for frame in Video(tmp_path / "live.mp4")] == times
    recovered_times = [frame.time for frame in Video(tmp_path / "crashed.mp4")]
    assert len(recovered_times) > 100 and recovered_times == times[: len(recovered_times)]
