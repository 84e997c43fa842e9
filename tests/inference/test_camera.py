import math

import numpy as np
import pytest
from PIL import Image

from uav_yolo import Detector
from uav_yolo.core.geometry import compute_iou
from uav_yolo.inference.sources.camera import Camera, read_camera

PIXELS = np.zeros((300, 400, 3), np.uint8)
RECORDED_SIZE = {"ExifImageWidth": 800, "ExifImageHeight": 600}


@pytest.mark.parametrize(
    "xmp",
    [
        '<rdf:Description drone-dji:RelativeAltitude="+40.50" drone-dji:GimbalPitchDegree="-80.0"/>',
        "<drone:RelativeAltitude>40.5</drone:RelativeAltitude><drone:GimbalPitchDegree>-80</drone:GimbalPitchDegree>",
        "<rdf:Description Camera:AboveGroundAltitude='81/2' drone-parrot:CameraPitchDegree='-80'/>",
    ],
)
def test_xmp_attributes_elements_and_fractions_are_read(xmp, write_photo, tmp_path):
    assert read_camera(write_photo(tmp_path / "a.jpg", PIXELS, xmp=xmp)) == Camera(40.5, -80, 400)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (RECORDED_SIZE, 400),
        ({"ExifImageWidth": 800, "ExifImageHeight": 450}, 800),
        ({"DigitalZoomRatio": 2.0}, 800),
        ({"focal_length": 0, "FocalLength": 5.0, "FocalPlaneXResolution": 900.0, "FocalPlaneResolutionUnit": 3}, 450),
    ],
    ids=["resized", "cropped", "zoomed", "sensor resolution"],
)
def test_focal_length_is_in_the_pixels_of_the_file(tags, expected, write_photo, tmp_path):
    assert read_camera(write_photo(tmp_path / "a.jpg", PIXELS, **tags)).focal_length == pytest.approx(expected)


def test_oblique_view_is_coarser():
    assert Camera(40, -90, 2000).compute_ground_resolution(4000) == (0.02, 0.02)
    assert Camera(40, -45, 2000).compute_ground_resolution(4000)[0] == pytest.approx(0.02 * math.sqrt(2))


@pytest.mark.parametrize(
    "metadata",
    [{"altitude": value} for value in (0, "nan", "inf", "1/0", "high")]
    + [{"pitch": 90}, {"pitch": -20}, {"focal_length": 0}, {"focal_length": 1}, {"xmp": "<"}],
)
def test_missing_or_invalid_values_give_no_resolution(metadata, write_photo, tmp_path):
    assert read_camera(write_photo(tmp_path / "a.jpg", PIXELS, **metadata)).compute_ground_resolution(400) is None


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_corrupt_exif_and_other_formats_give_no_resolution(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f", xmp=b"<x/>")
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    for name in ("a.jpg", "a.png"):
        assert read_camera(tmp_path / name).compute_ground_resolution(400) is None


def test_default_weights_find_the_cars_of_a_survey_photo(shared):
    result = Detector(device="cpu")(shared / "data/survey-sample/DJI_0031.JPG")
    assert result.scale.reason == "camera" and result.scale.metres_per_pixel == pytest.approx(0.018, rel=0.02)
    # Model-labelled.
    cars = np.array([[2470, 400, 2735, 600], [2410, 565, 2670, 750], [2570, 770, 2840, 945]])
    vehicles = result.boxes[np.isin(result.names, ["car", "van"])]
    assert (compute_iou(cars[:, None], vehicles) > 0.5).sum(axis=1).tolist() == [1, 1, 1]
