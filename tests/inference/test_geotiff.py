import json
import sys
import tracemalloc

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio.transform import Affine

from uav_yolo import Detector
from uav_yolo.cli import main
from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import enclose_oriented_boxes
from uav_yolo.core.images import read_image
from uav_yolo.core.oriented import scale_oriented_boxes
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.base import View
from uav_yolo.inference.sources.geotiff import GeoTIFF
from uav_yolo.inference.sources.images import open_image

pytestmark = pytest.mark.usefixtures("fake_runtime")

# Ten metres a pixel, with the equator and the zone's meridian, 15 degrees east, meeting at pixel (40, 60).
NORTH_UP = Affine(10, 0, 500_000 - 400, 0, -10, 600)
METRES_PER_DEGREE = np.array([111_319.49, 110_574.27]) * 0.9996


def write_geotiff(path, bgr, transform=NORTH_UP, crs="EPSG:32633", **options):
    height, width, count = bgr.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, bgr.dtype, **options) as file:
        file.write(bgr.transpose(2, 0, 1)[::-1])
    return path


@pytest.mark.parametrize(("transform", "north"), [(NORTH_UP, 100), (Affine(10, 0, 499_600, 0, 10, -600), -100)])
def test_boxes_become_anticlockwise_wgs84_polygons(transform, north, draw_rectangles, tmp_path):
    path = write_geotiff(tmp_path / "field.TIF", draw_rectangles(128, 100, red=[(40, 50, 60, 60)]), transform)
    assert main(["detect", str(path), "--out", str(tmp_path / "out")]) == 0
    (feature,) = json.loads((tmp_path / "out" / "field.TIF.detections.geojson").read_text())["features"]
    ring = (np.array(feature["geometry"]["coordinates"][0]) - (15, 0)) * METRES_PER_DEGREE
    np.testing.assert_allclose(
        [ring.min(axis=0), ring.max(axis=0)], [[0, min(north, 0)], [200, max(north, 0)]], atol=0.01
    )
    assert (ring[0] == ring[-1]).all() and (ring[:-1, 0] * ring[1:, 1] - ring[1:, 0] * ring[:-1, 1]).sum() > 0
    assert feature["properties"]["label"] == "car"


def test_missing_rasterio_gives_one_error(draw_rectangles, tmp_path, monkeypatch, capsys):
    for name in ("north.tif", "south.tif"):
        write_geotiff(tmp_path / name, draw_rectangles(128, 100))
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert main(["detect", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    stderr = capsys.readouterr().err
    assert stderr.count("error:") == 1 and "uav_yolo[maps]" in stderr


@pytest.mark.parametrize(("scale", "options"), [(np.uint8(1), {"BIGTIFF": "YES"}), (np.uint16(257), {"tiled": True})])
def test_windowed_reading_matches_the_array(scale, options, draw_rectangles, assert_detections_close, tmp_path):
    image = draw_rectangles(400, 300, red=[(100, 90, 300, 140)], blue=[(350, 250, 360, 262)])
    detector = Detector(tile=True)
    assert_detections_close(detector(write_geotiff(tmp_path / "field.tif", image * scale, **options)), detector(image))


def test_large_mosaic_is_read_in_windows_and_empty_tiles_are_skipped(fake_runtime, tmp_path):
    path = tmp_path / "wide.tif"
    shape = 16_000, 2000, 3
    with rasterio.open(
        path, "w", "GTiff", *shape, "EPSG:32633", NORTH_UP, "uint8", 0, tiled=True, sparse_ok=True
    ) as file:
        file.write(np.full((1, 10, 20), 255, np.uint8), [1], window=((1500, 1510), (15_000, 15_020)))
    tracemalloc.start()
    result = Detector(imgsz=512)(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.boxes.tolist() == [[15_000, 1500, 15_020, 1510]]
    assert peak < np.prod(shape) / 10
    # Up to four tiles contain the object. The probe adds the overview and one sample at each of five scales.
    assert result.scale.tile_count > 50 and sum(fake_runtime.batch_sizes) <= 4 + 6


@pytest.mark.parametrize("value", [0, 255])
def test_blank_mosaic_is_not_run(value, fake_runtime, tmp_path):
    path = write_geotiff(tmp_path / "blank.tif", np.full((300, 900, 3), value, np.uint8))
    assert len(Detector()(path)) == 0 and not fake_runtime.batch_sizes


def test_oriented_box_is_a_rectangle_on_the_ground_in_non_square_pixels(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", np.zeros((100, 100, 3), np.uint8), Affine(2, 0, 500_000, 0, -1, 0))
    oriented_boxes = scale_oriented_boxes(np.array([[100, 50, 40, 10, np.pi / 4]]), (0.5, 1))
    detections = Detections(enclose_oriented_boxes(oriented_boxes), np.ones(1), np.zeros(1, np.int64), oriented_boxes)
    (feature,) = GeoTIFF(path).iter_features(Result(detections, ["car"], 100, 100))
    sides = np.diff(np.array(feature["geometry"]["coordinates"][0]) * METRES_PER_DEGREE, axis=0)
    np.testing.assert_allclose(sorted(np.hypot(*sides.T)), [10, 10, 40, 40], atol=0.1)
    assert abs(sides[0] @ sides[1]) / 400 < 0.02


def test_sidecar_files_are_ignored(draw_rectangles, tmp_path):
    image = draw_rectangles(128, 100, red=[(40, 50, 60, 60)])
    path = write_geotiff(tmp_path / "field.tif", image)
    (tmp_path / "field.tif.aux.xml").write_text(
        "<PAMDataset>"
        + "".join(
            f'<PAMRasterBand band="{n}"><ColorInterp>{c}</ColorInterp></PAMRasterBand>'
            for n, c in [(1, "Blue"), (3, "Red")]
        )
        + "</PAMDataset>"
    )
    assert Detector()(path).names == ["car"]


@pytest.mark.parametrize(
    ("pixels", "message"),
    [(np.zeros((9, 9, 1), np.complex64), "complex64"), (np.zeros((9, 9, 5), np.uint16), "which bands")],
)
def test_ambiguous_bands_are_rejected(pixels, message, tmp_path):
    with pytest.raises(UserError, match=message):
        Detector()(write_geotiff(tmp_path / "field.tif", pixels))


def test_truncated_mosaic_is_reported(draw_rectangles, tmp_path):
    path = write_geotiff(tmp_path / "field.tif", draw_rectangles(300, 300, red=[(0, 0, 300, 300)]))
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(UserError, match="truncated"):
        Detector()(path)


def test_declared_bit_depth_is_applied_and_an_undeclared_one_is_stretched(
    draw_rectangles, assert_detections_close, tmp_path
):
    image = draw_rectangles(128, 100, red=[(40, 50, 60, 60)])
    samples_12_bit = image.astype(np.uint16) * 16
    assert_detections_close(Detector()(write_geotiff(tmp_path / "a.tif", samples_12_bit, NBITS=12)), Detector()(image))
    with rasterio.open(tmp_path / "no_crs.tif", "w", "GTiff", 128, 100, 1, None, NORTH_UP, "uint16", NBITS=12) as file:
        file.write(samples_12_bit[..., 2], 1)
    assert Detector()(tmp_path / "no_crs.tif").boxes[0].tolist() == [40, 50, 60, 60]
    bordered = np.pad(samples_12_bit, ((2, 2), (2, 2), (0, 0)), constant_values=65535)
    assert_detections_close(Detector()(samples_12_bit), Detector()(image))
    result = Detector()(write_geotiff(tmp_path / "b.tif", bordered, nodata=65535))
    np.testing.assert_allclose(result.boxes, [[42, 52, 62, 62]], atol=1)


@pytest.mark.parametrize(("dtype", "fill_value"), [(np.uint16, 0), (np.int16, -9999), (np.float32, np.nan)])
def test_narrow_range_is_stretched_over_the_whole_mosaic(dtype, fill_value, tmp_path):
    samples = np.tile(np.linspace(7000, 8020, 1021), (600, 1)).astype(dtype)[..., None]
    samples[:400] = fill_value
    mosaic = GeoTIFF(write_geotiff(tmp_path / "thermal.tif", samples))
    left, right = (mosaic.read_view(View((x, 500, x + 100, 600), (100, 100), 0.5)) for x in (0, 921))
    assert (left.min(), left.max(), right.min(), right.max()) == (0, 25, 230, 255)


@pytest.mark.parametrize(("dtype", "options"), [(np.uint8, {}), (np.uint8, {"nodata": 7}), (np.uint16, {})])
def test_transparent_pixels_are_masked(dtype, options, draw_rectangles, tmp_path):
    image = draw_rectangles(128, 100, red=[(10, 10, 30, 20), (90, 50, 110, 60)])
    alpha = np.zeros((100, 128, 1), np.uint8)
    alpha[:, :64] = 255
    samples = np.dstack([alpha, image]).astype(dtype) * (np.iinfo(dtype).max // 255)
    path = write_geotiff(tmp_path / "a.tif", samples, photometric="RGB", alpha="YES", **options)
    assert Detector(imgsz=128)(path).boxes.tolist() == [[10, 10, 30, 20]]


@pytest.mark.parametrize(
    ("crs", "transform", "expected_ranges"),
    [
        ("EPSG:4326", Affine(1e-4, 0, 200 - 50e-4, 0, -1e-4, 0), [(-160.001, -159.999)]),
        ("EPSG:4326", Affine(1e-4, 0, 180 - 50e-4, 0, -1e-4, 0), [(179.999, 180), (-180, -179.999)]),
        ("EPSG:4326", Affine(1e-4, 0, -180 - 50e-4, 0, 1e-4, 0), [(179.999, 180), (-180, -179.999)]),
        ("EPSG:32660", Affine(11.143, 0, 833_978.56 - 557.15, 0, -11, 0), [(179.999, 180), (-180, -179.999)]),
    ],
)
def test_longitudes_are_wrapped_and_cut_at_the_antimeridian(crs, transform, expected_ranges, draw_rectangles, tmp_path):
    path = write_geotiff(tmp_path / "a.tif", draw_rectangles(100, 100, red=[(40, 50, 60, 60)]), transform, crs)
    mosaic = GeoTIFF(path)
    (feature,) = mosaic.iter_features(Detector(imgsz=100)(path))
    parts = shapely.get_parts(shapely.geometry.shape(feature["geometry"]))
    np.testing.assert_allclose([part.bounds[::2] for part in parts], expected_ranges, atol=1e-5)
    assert all(part.is_valid and part.exterior.is_ccw for part in parts)
    assert mosaic.ground_resolution == pytest.approx((11.1, 11.1), abs=0.2)


@pytest.mark.parametrize("endianness", ["LITTLE", "BIG"])
@pytest.mark.parametrize(
    ("dtype", "offset", "factor"), [("uint8", 0, 1), ("uint16", 0, 257), ("uint16", 7000, 4), ("float32", -5, 0.5)]
)
def test_white_is_zero_samples_are_inverted(dtype, offset, factor, endianness, tmp_path):
    grey = np.arange(256).reshape(16, 16, 1)
    samples = (offset + (255 - grey) * factor).astype(dtype)
    path = write_geotiff(tmp_path / "a.tif", samples, photometric="MINISWHITE", endianness=endianness)
    expected = grey.repeat(3, axis=2)
    np.testing.assert_array_equal(GeoTIFF(path).read_view(View((0, 0, 16, 16), (16, 16), 0)), expected)
    np.testing.assert_array_equal(read_image(path), expected)
    with Image.open(path) as image:
        np.testing.assert_array_equal(open_image(image).pixels, expected)
