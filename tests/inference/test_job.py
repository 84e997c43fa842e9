"""`uav-yolo detect` and `test --tile`, with a fake runtime."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from PIL import ExifTags, Image

from uav_yolo.cli import main
from uav_yolo.core.detections import Detections
from uav_yolo.core.images import read_image
from uav_yolo.inference.survey.pose import read_pose

CAR, OTHER = [8, 16, 40, 32], [64, 32, 96, 48]


@pytest.fixture(autouse=True)
def save_image(fake_runtime, draw_rectangles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, image=None):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(
            cv2.imencode(".png", draw_rectangles(128, 64, [CAR], blue=[OTHER]) if image is None else image)[1]
        )

    return save


def run_detect(arguments):
    return main(["detect", *arguments.split()])


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()}


def test_all_formats_hold_the_same_boxes(save_image, capsys):
    save_image("=ünï.png")
    assert run_detect("=ünï.png --out out --json a.json --csv a.csv --coco coco.json --yolo labels") == 0
    assert "1  car" in capsys.readouterr().out

    (entry,) = json.loads(Path("a.json").read_bytes())
    assert list(entry) == ["source", "width", "height", "detections", "scale"]
    assert (entry["source"], entry["width"], entry["height"]) == ("=ünï.png", 128, 64)
    assert {row["label"]: row["box"] for row in entry["detections"]} == {"car": CAR, "=SUM(A1)": OTHER}
    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8").splitlines()))
    assert {(r["source"], r["label"], r["x2"]) for r in rows} == {
        ("'=ünï.png", "car", "40.0"),
        ("'=ünï.png", "'=SUM(A1)", "96.0"),
    }
    coco = json.loads(Path("coco.json").read_bytes())
    assert {row["category_id"]: row["bbox"] for row in coco["annotations"]} == {1: [8, 16, 32, 16], 2: [64, 32, 32, 16]}
    assert coco["images"] == [{"id": 1, "file_name": "=ünï.png", "width": 128, "height": 64}]
    assert sorted(np.loadtxt("labels/=ünï.txt").tolist()) == [
        [0, 0.1875, 0.375, 0.25, 0.25],
        [1, 0.625, 0.625, 0.25, 0.25],
    ]
    assert Path("labels/classes.txt").read_text() == "car\n=SUM(A1)\n"
    assert read_image("out/=ünï.png.detections.jpg")[16, 20, 1] > 100, "the car has a yellow outline"


def test_unreadable_files_are_reported_and_the_others_are_processed(save_image, capsys):
    save_image("in/a.png")
    save_image("in/z.png")
    for name in ("b.jpg", "c.mp4", "d.tif", "._a.png", "notes.txt"):
        Path("in", name).write_text("invalid")
    assert run_detect("in missing.jpg --json a.json --no-pictures") == 1
    assert [Path(entry["source"]).name for entry in json.loads(Path("a.json").read_text())] == ["a.png", "z.png"]
    errors = capsys.readouterr().err
    assert all(name in errors for name in ("b.jpg", "c.mp4", "d.tif", "missing.jpg", "4 of 6 files"))
    assert not Path("work_dirs").exists()


def test_equal_file_names_and_later_runs_get_separate_outputs(save_image):
    for name in ("in/monday/a.png", "in/friday/a.png", "in/friday/a.JPG"):
        save_image(name)
    assert run_detect("in in/monday/a.png") == run_detect("in") == 0
    expected_names = {f"{name}.detections.jpg" for name in ("monday/a.png", "friday/a.png", "friday/a.JPG")}
    assert list_files("work_dirs/detect") == list_files("work_dirs/detect-2") == expected_names
    assert run_detect("in --out in") == run_detect("in --out in") == 0
    assert len(list_files("in")) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png --coco link.csv", "--coco would overwrite"),
        ("a.png --csv link.csv", "overwrite the input"),
        ("a.png a.png.detections.jpg --out .", "overwrite the input"),
        ("a.png --weights w --json w", "overwrite the input"),
        ("a.png --json b --csv ./B", "Two results"),
        ("a.png a.jpg --yolo labels", "Two results"),
        ("a.png --yolo .", "would overwrite a.txt"),
        ("a.png --out a.jpg", "not a directory"),
        ("a.png --json .", "is a directory"),
        ("a.png --track", "no source is one"),
        ("missing.png", "no file or directory missing.png"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_write(arguments, message, save_image, capsys):
    for name in ("a.png", "a.jpg", "a.png.detections.jpg", "a.txt"):
        save_image(name)
    Path("link.csv").hardlink_to("a.png")
    before = {name: Path(name).read_bytes() for name in list_files(".")}
    assert run_detect(arguments) == 1
    assert message in capsys.readouterr().err
    assert {name: Path(name).read_bytes() for name in list_files(".")} == before


def test_tiled_evaluation_scores_the_tiles(save_image, draw_rectangles, capsys):
    for split in ("train", "val"):
        save_image(f"data/images/{split}/{split}_1.png", draw_rectangles(1024, 128, red=[(512, 64, 515, 67)]))
        Path(f"data/labels/{split}").mkdir(parents=True)
        Path(f"data/labels/{split}/{split}_1.txt").write_text(f"0 {513.5 / 1024} {65.5 / 128} {3 / 1024} {3 / 128}")
    Path("data/data.yaml").write_text("train: images/train\nval: images/val\nnames: [car, '=SUM(A1)']")
    assert main(["test", "fake.onnx", "--data", "data", "--tile", "--json", "a.json"]) == 0
    assert json.loads(Path("a.json").read_text())["coco"]["mAP50_95"] == pytest.approx(1)
    counting = json.loads(Path("a.json").read_text())["counting"]
    assert (counting["threshold"], counting["f1"], counting["counting_error"]) == (0.25, 1, 0)
    assert "precision 100.0%, recall 100.0%, F1 100.0%, counting error 0.0%" in capsys.readouterr().out


def test_existing_results_are_kept_if_no_source_is_readable():
    for name in ("a.jpg", "a.json", "a.csv"):
        Path(name).write_text("old")
    assert run_detect("a.jpg --json a.json --csv a.csv --coco coco.json --yolo labels") == 1
    assert {name: Path(name).read_text() for name in list_files(".")} == dict.fromkeys(
        ("a.jpg", "a.json", "a.csv"), "old"
    )


def test_unsupported_files_are_reported(save_image, capsys):
    for name in ("a.HEIC", "b.DNG", "c.jpg", "c.dng", "d.mxf", "e.tif", "e.tfw"):
        save_image(f"in/{name}")
    assert run_detect("in --no-pictures") == 1
    errors = capsys.readouterr().err
    assert all(text in errors for text in ("a.HEIC", "b.DNG", "Convert it to JPEG", "Convert it to MP4", "3 of 5"))
    assert "e.tif gets no GeoJSON, since e.tfw" in errors


def test_each_annotated_image_shows_its_own_source(save_image, draw_rectangles):
    for index in range(12):
        save_image(f"in/{index:02}.png", draw_rectangles(128, 64, red=[(8 * index, 8, 8 * index + 16, 40)]))
    Path("in/03.png").write_text("invalid")
    assert run_detect("in --out out") == 1
    assert len(list_files("out")) == 11
    for index in set(range(12)) - {3}:
        annotated = read_image(f"out/{index:02}.png.detections.jpg")
        outline, interior = annotated[8, 8 * index + 8], annotated[24, 8 * index + 8]
        assert outline[1] > 150 and interior[2] > 200 and interior[1] < 50


def test_classes_selects_detections(save_image, capsys):
    save_image("a.png")
    assert run_detect("a.png --classes car --json a.json --no-pictures") == 0
    assert [row["label"] for row in json.loads(Path("a.json").read_text())[0]["detections"]] == ["car"]
    assert run_detect("a.png --classes car,cat") == 1
    assert "no class 'cat'" in capsys.readouterr().err


def test_all_formats_hold_the_oriented_box(fake_runtime, save_image):
    oriented_box = np.array([[64, 32, 40, 10, np.radians(30)]], np.float32)
    detections = Detections.from_boxes(oriented_box, np.float32([0.9]), np.int64([0]))
    fake_runtime.card = replace(fake_runtime.card, oriented=True)
    fake_runtime.detect_components = lambda _: detections
    save_image("a.png")
    save_image("b.png")
    transform = rasterio.Affine(1e-5, 0, 10, 0, -1e-5, 0)
    with rasterio.open("a.tif", "w", "GTiff", 128, 64, 1, "EPSG:4326", transform, "uint8") as file:
        file.write(np.full((1, 64, 128), 99, np.uint8))
    assert run_detect("a.png --json a.json --csv a.csv --coco coco.json --yolo labels") == 0
    assert run_detect("a.tif --imgsz 128 --out maps") == run_detect("a.png b.png --track --json tracks.json") == 0

    (row,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    (annotation,) = json.loads(Path("coco.json").read_text())["annotations"]
    polygons = [
        json.loads(Path("a.json").read_text())[0]["detections"][0]["polygon"],
        json.loads(Path("tracks.json").read_text())[1]["detections"][0]["polygon"],
        [[float(row[f"polygon_{axis}{corner}"]) for axis in "xy"] for corner in range(1, 5)],
        np.reshape(annotation["segmentation"], (4, 2)),
        np.loadtxt("labels/a.txt")[1:].reshape(4, 2) * (128, 64),
    ]
    np.testing.assert_allclose(polygons, np.repeat(detections.polygons, 5, axis=0), atol=0.01)
    assert (float(row["angle"]), annotation["area"]) == (30, 400)
    (feature,) = json.loads(Path("maps/a.tif.detections.geojson").read_text())["features"]
    ring = (np.array(feature["geometry"]["coordinates"][0][:4]) - (10, 0)) * (1e5, -1e5)
    np.testing.assert_allclose(sorted(ring.tolist()), sorted(detections.polygons[0].tolist()), atol=0.01)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_annotated_image_keeps_the_metadata_and_is_upright(name):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "DJI"})
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (46.0, 50.0, 32.5)}
    xmp = b'<x tiff:Orientation="6" drone-dji:RelativeAltitude="40"/>'
    Image.new("RGB", (200, 64)).save(name, exif=exif.tobytes(), **{"xmp": xmp} if name == "a.jpg" else {})
    assert run_detect(f"{name} --out out") == 0
    with Image.open(f"out/{name}.detections.jpg") as image:
        assert image.width == 64 and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        assert image.getexif()[ExifTags.Base.Make] == "DJI"
        assert image.getexif().get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] == (46, 50, 32.5)
        assert name != "a.jpg" or image.info["xmp"] == xmp.replace(b'"6"', b'"1"')


def test_a_name_too_long_for_its_picture_does_not_stop_the_job(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = ["a" * 240 + ".png", "b.png"]
    for name in names:
        cv2.imwrite(name, np.zeros((64, 64, 3), np.uint8))
    assert main(["detect", *names, "--out", "out"]) == 1
    assert "Shorten it" in " ".join(capsys.readouterr().err.split())
    assert [path.name for path in Path("out").iterdir()] == ["b.png.detections.jpg"]


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_photo_beyond_pillows_pixel_limit_is_processed_and_located(suffix, monkeypatch):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (47, 30, 0), 3: "E", 4: (8, 15, 0)}
    # A mid-grey last pixel makes the check for truncation open a JPEG again.
    Image.new("RGB", (800, 600), (128, 128, 128)).save(f"a{suffix}", exif=exif.tobytes())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    assert main(["detect", f"a{suffix}", "--csv", "a.csv"]) == 0
    assert read_pose(Path(f"a{suffix}")).latitude == 47.5
