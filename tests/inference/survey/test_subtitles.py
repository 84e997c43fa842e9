import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Geod

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.inference.result import Result
from uav_yolo.inference.survey import subtitles
from uav_yolo.inference.survey.subtitles import read_flight_log

NAN = math.nan
CUE = (
    '<font size="28">FrameCnt: 1, DiffTime: 33ms\n2024-05-01 10:00:00.000\n[iso: 100] [focal_len: 18.00] '
    "[dzoom_ratio: 1.00], [latitude: {latitude}] [longitude: {longitude}] [rel_alt: 50.000 abs_alt: 450.0] "
    "[gb_yaw: {yaw} gb_pitch: -45.0 gb_roll: 0.0] </font>"
)


def format_cue(latitude=47.5, longitude=8.25, yaw=90.0):
    return CUE.format(latitude=latitude, longitude=longitude, yaw=yaw)


def format_subtitles(*cues):
    return "".join(f"{i + 1}\n00:00:{i:02},000 --> 00:00:{i + 1:02},000\n{cue}\n\n" for i, cue in enumerate(cues))


@pytest.fixture(scope="module")
def read_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("subtitles") / "DJI_0001.SRT"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_flight_log(path.with_suffix(".MP4"))

    return read


@pytest.mark.parametrize(
    ("cue", "expected"),
    [
        (format_cue(), (50, 90, -45, 0, 0.5)),
        ("[focal_len : 180] [dzoom_ratio: 20000, delta:0] [latitude : 47.5] [longtitude : 8.25] [altitude: 450.0]",
         (NAN, NAN, NAN, NAN, 1)),
        ("HOME(8.2,47.4) 2017.08.05 14:11:51\nGPS(8.25,47.5,16) BAROMETER:50.0", (50, NAN, NAN, NAN, NAN)),
        ("GPS(47.5,8.25,0.0M) BAROMETER:50.0M", (50, NAN, NAN, NAN, NAN)),
        ("GPS (8.25, 47.5, 15), HOME (8.2, 47.4, 7.6m), D 9.5m, H 50.00m, H.S 1.8m/s, F.PRY (1.0°, 2.0°, 3.0°), "
         "G.PRY (-45.0°, 0.0°, 90.0°)", (50, 90, -45, 0, NAN)),
    ],
    ids=["Mavic 3 Enterprise", "Mavic 2", "Mavic Pro", "Matrice 300", "Phantom 4 RTK"],
)  # fmt: skip
def test_formats_of_several_models_are_read(cue, expected, read_log):
    pose = read_log(format_subtitles(cue)).get_pose(0.5)
    assert list(vars(pose).values())[:7] == pytest.approx([47.5, 8.25, *expected], nan_ok=True)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")])
def test_encodings_and_line_ends_change_nothing(encoding, newline, read_log):
    text = format_subtitles(format_cue(), format_cue(yaw=100))
    assert read_log(text.replace("\n", newline).encode(encoding)).poses == read_log(text).poses


def test_interpolation_crosses_south_and_the_antimeridian(read_log):
    log = read_log(format_subtitles(format_cue(10, 179.9999, 170), format_cue(10.0004, -179.9997, -170)))
    pose = log.get_pose(0.5)
    assert (pose.latitude, pose.longitude, pose.yaw) == pytest.approx((10.0002, -179.9999, 180), abs=1e-9)


def test_time_without_a_fix_has_no_pose(read_log):
    log = read_log(format_subtitles(format_cue(), *[format_cue(0, 0)] * 8, format_cue()))
    assert [log.get_pose(time) is not None for time in (0.5, 4.5, 9.5, 20)] == [True, False, True, False]


def test_detections_are_located_below_the_horizon_only(read_log):
    boxes = np.array([[490.0, 490, 510, 510], [490, 0, 510, 20]])
    result = Result(Detections(boxes, np.ones(2), np.zeros(2, int)), ["car"], 1000, 1000, time=0.2)
    coordinates = read_log(format_subtitles(format_cue())).locate_detections(result)
    azimuth, _, distance = Geod(ellps="WGS84").inv(8.25, 47.5, *coordinates[0])
    assert (azimuth, distance) == pytest.approx((90, 50), abs=0.01) and np.isnan(coordinates[1]).all()
    assert read_log(format_subtitles("GPS(8.25,47.5,16) BAROMETER:50.0")).locate_detections(result) is None


def test_file_without_positions_gives_no_log(read_log, tmp_path):
    assert read_flight_log(tmp_path / "a.mp4") is read_log("") is read_log(format_subtitles("Hello")) is None


def test_unusable_file_is_named(read_log, monkeypatch):
    with pytest.raises(UserError, match=r"DJI_0001\.SRT has positions but no subtitle times"):
        read_log(format_cue())
    monkeypatch.setattr(subtitles, "MAX_FILE_BYTES", 10)
    with pytest.raises(UserError, match=r"DJI_0001\.SRT is larger than"):
        read_log(format_subtitles(format_cue()))


def test_truncation_never_gives_a_wrong_value(read_log):
    text = format_subtitles(format_cue(), format_cue())
    expected = list(vars(read_log(text).poses[0]).values())
    for length in range(len(text) // 2, len(text)):
        values = vars(read_log(text[:length]).poses[-1]).values()
        assert all(math.isnan(value) or value == other for value, other in zip(values, expected, strict=True))


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 500), st.binary(max_size=4) | st.sampled_from([b"9" * 400, b"-", b"\n\n"]))))
def test_corrupt_file_gives_a_log_or_one_message(read_log, edits):
    data = bytearray(format_subtitles(format_cue(), format_cue(yaw=100)).encode())
    for offset, replacement in edits:
        data[offset : offset + 1] = replacement
    try:
        log = read_log(bytes(data))
    except UserError as error:
        assert "DJI_0001.SRT" in str(error)
    else:
        assert log is None or all(log.get_pose(time).has_position for time in log.times)


def test_too_many_cues_are_rejected(tmp_path, monkeypatch):
    (tmp_path / "a.SRT").write_text(format_subtitles(format_cue(), format_cue()))
    monkeypatch.setattr(subtitles, "MAX_CUES", 1)
    with pytest.raises(UserError, match="more than 1 subtitles"):
        read_flight_log(tmp_path / "a.mp4")
