"""`detect --geojson`, `--html` and the coordinates of `--csv`, for photos, mosaics and videos with flight logs."""

import csv
import json
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio

from uav_yolo.cli import main
from uav_yolo.inference.outputs.annotated import open_video_writer
from uav_yolo.inference.sources.video import Frame


@pytest.fixture
def pixels(fake_runtime, draw_rectangles, tmp_path, monkeypatch):
    """An image with one object at its centre."""
    monkeypatch.chdir(tmp_path)
    return draw_rectangles(128, 64, red=[(56, 28, 72, 36)])


def read_outputs():
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    return json.loads(Path("a.geojson").read_text())["features"], rows


def test_mosaic_is_located_and_a_photo_without_a_position_is_named(pixels, capsys):
    cv2.imwrite("photo.png", pixels)
    transform = rasterio.Affine(1e-6, 0, 10 - 64e-6, 0, -1e-6, 20 + 32e-6)
    with rasterio.open("a.tif", "w", "GTiff", 128, 64, 3, "EPSG:4326", transform, "uint8") as file:
        file.write(pixels.transpose(2, 0, 1)[::-1])
    options = "--imgsz 128 --geojson a.geojson --csv a.csv --html a.html"
    assert main(["detect", "a.tif", "photo.png", *options.split()]) == 0
    assert "photo.png is not on the map" in capsys.readouterr().err and Path("a.html").stat().st_size
    (feature,), rows = read_outputs()
    assert (feature["properties"]["label"], feature["properties"]["sightings"]) == ("car", 1)
    assert [(row["longitude"], row["latitude"]) for row in rows] == [("10.0000000", "20.0000000"), ("", "")]


def test_csv_has_no_coordinate_columns_without_positions(pixels):
    cv2.imwrite("photo.png", pixels)
    assert main(["detect", "photo.png", "--csv", "a.csv"]) == 0
    assert Path("a.csv").read_text().startswith("source,frame,time,track,label,score,x1,y1,x2,y2\n")


def test_video_is_located_from_its_flight_log(pixels):
    with open_video_writer(Path("a.mp4"), Fraction(10)) as write_frame:
        for index in range(5):
            write_frame(Frame(pixels, index / 10))
    Path("a.SRT").write_text(
        "1\n00:00:00,000 --> 00:00:01,000\n[focal_len: 24.00] [latitude: 46.5] [longitude: -91.5] "
        "[rel_alt: 40.000 abs_alt: 240.000] [gb_yaw: 0.0 gb_pitch: -90.0 gb_roll: 0.0]\n"
    )
    assert main(["detect", "a.mp4", "--geojson", "a.geojson", "--csv", "a.csv"]) == 0
    (feature,), rows = read_outputs()
    positions = [feature["geometry"]["coordinates"], *([float(r["longitude"]), float(r["latitude"])] for r in rows)]
    np.testing.assert_allclose(positions, [(-91.5, 46.5)] * 6, rtol=0, atol=1e-5)
    assert feature["properties"]["sightings"] == 5
