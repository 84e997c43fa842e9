import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from uav_yolo.inference.sources.camera import parse_angles
from uav_yolo.inference.survey.pose import Pose, read_pose
from uav_yolo.inference.survey.projection import Cameras

DJI = """<rdf:Description drone-dji:AbsoluteAltitude="+198.41" drone-dji:RelativeAltitude="+40.50"
 drone-dji:FlightYawDegree="+10.0" drone-dji:GimbalRollDegree="+0.00" drone-dji:GimbalYawDegree="-140.00"
 drone-dji:GimbalPitchDegree="-60.00"/>"""
MAKERS = {
    "DJI": DJI,
    "Autel": DJI.replace("drone-dji", "drone"),
    "early Autel": """<Camera:Pitch>30.0</Camera:Pitch><Camera:Yaw>-140</Camera:Yaw><Camera:Roll>0</Camera:Roll>
        <Camera:AboveGroundAltitude>40.5</Camera:AboveGroundAltitude>""",
    "Parrot": """<Camera:Pitch>30</Camera:Pitch><Camera:AboveGroundAltitude>81/2</Camera:AboveGroundAltitude>
        <drone-parrot:CameraRollDegree>0</drone-parrot:CameraRollDegree>
        <drone-parrot:CameraPitchDegree>-60</drone-parrot:CameraPitchDegree>
        <drone-parrot:CameraYawDegree>-140</drone-parrot:CameraYawDegree>""",
    "Skydio": """<rdf:Description drone-skydio:RelativeAltitude="40.5">
        <drone-skydio:CameraOrientationFLU drone-skydio:Roll="1" drone-skydio:Pitch="60" drone-skydio:Yaw="2"/>
        <drone-skydio:CameraOrientationNED drone-skydio:Roll="0" drone-skydio:Pitch="-60" drone-skydio:Yaw="-140"/>""",
    "rewritten Skydio": """<drone-skydio:RelativeAltitude>40.5</drone-skydio:RelativeAltitude>
        <drone-skydio:VehicleOrientationNED rdf:parseType='Resource'><drone-skydio:Pitch>3</drone-skydio:Pitch>
        </drone-skydio:VehicleOrientationNED>
        <drone-skydio:CameraOrientationNED rdf:parseType='Resource'><drone-skydio:Pitch>-60</drone-skydio:Pitch>
        <drone-skydio:Roll>0</drone-skydio:Roll><drone-skydio:Yaw>-140</drone-skydio:Yaw>
        </drone-skydio:CameraOrientationNED>""",
}


@pytest.fixture(scope="module")
def write_header(simulator, tmp_path_factory):
    directory = tmp_path_factory.mktemp("headers")

    def write(xmp=DJI, name="a.jpg", gps_tags=None, orientation=1, coordinates=(-91.5, -46.25)):
        exif = simulator.create_exif(*coordinates, 27)
        exif[ExifTags.Base.Orientation] = orientation
        exif[ExifTags.IFD.GPSInfo] |= {ExifTags.GPS[tag]: value for tag, value in (gps_tags or {}).items()}
        Image.new("RGB", (40, 30)).save(directory / name, exif=exif.tobytes(), xmp=xmp.encode())
        return directory / name

    return write


@pytest.mark.parametrize("maker", MAKERS)
def test_every_maker_gives_the_same_pose(maker, write_header):
    assert read_pose(write_header(MAKERS[maker])) == Pose(-46.25, -91.5, 40.5, -140, -60, 0, 0.75)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_other_formats_give_a_position(name, write_header):
    pose = read_pose(write_header(name=name))
    assert (pose.latitude, pose.longitude, pose.focal_length) == (-46.25, -91.5, 0.75)


def test_pix4d_angles_match_the_example_in_parrots_documentation():
    angles = parse_angles(b'<x Camera:Roll="-0.041258" Camera:Pitch="38.011101" Camera:Yaw="146.781036"/>')
    assert angles == pytest.approx((146.848038, -51.988888, -0.052789), abs=1e-4)


def test_gimbal_angles_of_zero_are_unknown(write_header):
    pose = read_pose(write_header(DJI.replace("-140.00", "+0.00").replace("-60.00", "+0.00")))
    assert pose.yaw == 10 and pose.list_missing_fields() == ["pitch"]


@pytest.mark.parametrize(
    "options",
    [{"coordinates": (0, 0)}, {"coordinates": (10, 95)}, {"gps_tags": {"GPSLongitudeRef": ""}}],
    ids=["no fix", "out of range", "no hemisphere"],
)
def test_invalid_position_is_unknown(options, write_header):
    assert not read_pose(write_header(**options)).has_position


def test_position_and_accuracy_are_read_from_xmp(write_header):
    xmp = '<x drone-dji:GpsLatitude="+12.5" drone-dji:GpsLongtitude="-3.25" drone-dji:RtkStdLat="0.5"/>'
    pose = read_pose(write_header(xmp, coordinates=(0, 0)))
    assert (pose.latitude, pose.longitude, pose.gps_error) == (12.5, -3.25, 0.5)


@pytest.mark.parametrize(
    ("xmp", "expected"),
    [
        ('<x drone-dji:CalibratedFocalLength="3200" drone-dji:CalibratedOpticalCenterX="2000"/>', 0.8),
        ('<s:CalibratedFocalLength s:X="3200" s:Y="1"/><s:CalibratedOpticalCenter s:X="2000" s:Y="1"/>', 0.8),
        ('<x drone-dji:CalibratedFocalLength="1600" drone-dji:CalibratedOpticalCenterX="2000"/>', 0.75),
    ],
    ids=["DJI", "Skydio", "zoomed since"],
)
def test_calibration_refines_the_focal_length(xmp, expected, write_header):
    assert read_pose(write_header(xmp)).focal_length == expected


@pytest.mark.parametrize(("orientation", "size", "corner"), [(3, (40, 30), 2), (6, (30, 40), 1), (8, (30, 40), 3)])
def test_exif_orientation_keeps_the_footprint(orientation, size, corner, write_header):
    expected = Cameras.from_pose(read_pose(write_header()), (40, 30)).compute_footprints()
    footprint = Cameras.from_pose(read_pose(write_header(orientation=orientation)), size).compute_footprints()
    np.testing.assert_allclose(np.roll(footprint, -corner, axis=0), expected, atol=1e-9)


@given(yaw=st.floats(-180, 180), pitch=st.floats(-90, -30), roll=st.floats(-180, 180))
def test_projection_matches_the_simulators_axes(simulator, yaw, pitch, roll):
    camera = Cameras.from_pose(Pose(yaw=yaw, pitch=pitch, roll=roll, focal_length=1), (400, 300), height=50)
    ray = (1, 0.1, -0.2) @ simulator.compute_axes(yaw, pitch, roll)
    point, pixel = 50 * ray[None, :2] / -ray[2], np.array([[240.0, 70]])
    np.testing.assert_allclose(camera.project_to_ground(pixel), point, atol=1e-6)
    np.testing.assert_allclose(camera.project_to_image(point), pixel, atol=1e-6)


@settings(max_examples=150)
@example(edits=[(44, 1)], length=3000)
@given(edits=st.lists(st.tuples(st.integers(0, 560), st.integers(0, 255)), max_size=6), length=st.integers(0, 3000))
def test_corrupt_header_gives_valid_or_missing_values(write_header, edits, length):
    path = write_header()
    data = bytearray(path.read_bytes())
    for offset, value in edits:
        data[offset] = value
    path.write_bytes(data[:length])
    pose = read_pose(path)
    assert not any(map(math.isinf, vars(pose).values())) and pose.gps_error > 0
    assert pose.has_position == (abs(pose.latitude) <= 90 and abs(pose.longitude) <= 180)


@pytest.mark.parametrize(("text", "expected"), [("1970:01:02 00:00:05", 86_405), ("0000:00:00 00:00:00", 0)])
def test_capture_time_is_read_if_valid(text, expected, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: text}
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", exif=exif)
    assert read_pose(tmp_path / "a.jpg").capture_time == expected
