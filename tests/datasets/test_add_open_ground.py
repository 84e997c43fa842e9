"""tools/add_open_ground.py."""

import runpy
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

import uav_yolo
from uav_yolo.core.geometry import convert_xywh_to_xyxy
from uav_yolo.core.images import read_image
from uav_yolo.datasets.reading import open_dataset

GROUND_BRIGHTNESS = 90
CAR_ROW = "170,140,60,30,1,4,0,0"


@pytest.fixture
def run_tool(repository, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(repository / "tools")
    (tmp_path / "flight").mkdir()
    Image.new("RGB", (400, 300), (GROUND_BRIGHTNESS,) * 3).save(tmp_path / "flight/a.png")
    (tmp_path / "photos.txt").write_text("flight/a.png\n\n")

    def run_on_split(split, *options):
        arguments = [tmp_path, split, "--list", tmp_path / "photos.txt", "--count", 2, *options]
        monkeypatch.setattr(sys, "argv", ["add_open_ground.py", *map(str, arguments)])
        runpy.run_path(str(repository / "tools/add_open_ground.py"), run_name="__main__")

    return run_on_split


def write_split(directory, annotation, noise_amplitude=1):
    """One dark image, twice as wide as the new ones, with a white rectangle in the box of `CAR_ROW`."""
    split = directory / "data/VisDrone2019-DET-train"
    for name in ("images", "annotations"):
        (split / name).mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(noise_amplitude, size=(300, 2560, 3), dtype=np.uint8)
    pixels[140:170, 170:230] = 255
    Image.fromarray(pixels).save(split / "images/a.png")
    (split / "annotations/a.txt").write_text(annotation)
    return split


@pytest.mark.parametrize(
    ("annotation", "noise_amplitude"),
    [
        pytest.param("", 1, id="no object"),
        pytest.param("170,140,9,9,1,4,0,0", 1, id="cutout too small"),
        pytest.param("1,1,60,30,1,4,0,0", 1, id="cutout outside the image"),
        pytest.param("170,140,60,30,0,0,0,0", 1, id="ignored region"),
        pytest.param("170,140,60,30,1,0,0,0", 1, id="ignored region with a score"),
        pytest.param("170,140,60,30,0,4,0,0", 1, id="car with a score of 0"),
        pytest.param("170,140,60,30,1,11,0,0", 1, id="category 11"),
        pytest.param(f"{CAR_ROW}\n240,140,9,9,1,1,0,0", 1, id="second object in the cutout"),
        pytest.param(f"{CAR_ROW}\n240,140,9,9,1,11,0,0", 1, id="category 11 in the cutout"),
        pytest.param("900,140,60,30,1,4,0,0", 1, id="object in the colour of its ground"),
        pytest.param(CAR_ROW, 200, id="ground not uniform"),
    ],
)
def test_images_stay_empty_without_a_separable_object(run_tool, tmp_path, annotation, noise_amplitude):
    split = write_split(tmp_path, annotation, noise_amplitude)
    run_tool(split)
    table = open_dataset(split.parent).read("train")
    assert [path.stem for path in table.images] == ["a", "open_ground_0000", "open_ground_0001"]
    assert table.image_indices.tolist() == [0] * sum(",11," not in row for row in annotation.splitlines())
    np.testing.assert_allclose(read_image(table.images[1]), GROUND_BRIGHTNESS, atol=1)


def test_a_pasted_object_has_its_box_and_class_but_not_its_ground(run_tool, tmp_path):
    split = write_split(tmp_path, CAR_ROW)
    run_tool(split)
    table = open_dataset(split.parent).read("train")
    assert table.list_used_classes() == ["car"]
    for index in (1, 2):
        ((left, top, right, bottom),) = table.boxes[table.rows(index)].astype(int)
        assert (right - left, bottom - top) == (30, 15)
        expected = np.full((720, 1280, 3), GROUND_BRIGHTNESS)
        expected[top:bottom, left:right] = 255
        np.testing.assert_allclose(read_image(table.images[index]), expected, atol=15)


def test_pasted_objects_do_not_overlap_and_keep_their_colour(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository / "tools")
    tool = runpy.run_path(str(repository / "tools/add_open_ground.py"))
    pixels = np.full((300, 300, 3), (1, 2, 3), np.uint8)
    cutout = tool["Cutout"](pixels, np.ones((300, 300, 1)), np.array([0, 0, 300, 300]), np.zeros(3))
    ground = np.zeros((720, 1280, 3), np.uint8)
    rows = tool["paste_objects"](ground, [(cutout, 4)] * 12, np.random.default_rng(0))
    assert 1 < len(rows) < 12
    assert (ground == (1, 2, 3)).all(axis=2).sum() == len(rows) * 300**2


def test_tiles_form_a_grid_of_every_source(run_tool, tmp_path):
    split = write_split(tmp_path, "")
    for brightness, size in [(30, (500, 500)), (220, (64, 2000))]:
        (tmp_path / f"tiles/{brightness}").mkdir(parents=True)
        Image.new("RGB", size, (brightness,) * 3).save(tmp_path / f"tiles/{brightness}/a.png")
    run_tool(split, "--tiles", tmp_path / "tiles", "--count", 12)
    cell_centres = [read_image(path)[180::360, 160::320] for path in split.glob("images/open_ground_*")]
    assert {frozenset(np.unique(centres)) for centres in cell_centres} == {
        frozenset({GROUND_BRIGHTNESS}),
        frozenset({30, 220}),
    }


def test_weights_add_grids_of_their_false_detections(run_tool, tmp_path, monkeypatch):
    def detect_dots(pixels):
        statistics = cv2.connectedComponentsWithStats((pixels[..., 0] > 200).view(np.uint8))[2][1:]
        return SimpleNamespace(boxes=convert_xywh_to_xyxy(statistics[:, :4]))

    monkeypatch.setattr(uav_yolo, "Detector", lambda *_, **__: detect_dots)
    photo = np.full((300, 400, 3), GROUND_BRIGHTNESS, np.uint8)
    photo[40::90, 40::90] = 255
    Image.fromarray(photo).save(tmp_path / "flight/a.png")
    split = write_split(tmp_path, "")
    run_tool(split, "--weights", "dots")
    dot_counts = [len(detect_dots(read_image(path)).boxes) for path in sorted(split.glob("images/open_ground_*"))]
    assert max(dot_counts[:2]) <= 12
    assert dot_counts[2:] == [32, 32]


def test_no_objects_adds_no_boxes(run_tool, tmp_path):
    split = write_split(tmp_path, CAR_ROW)
    run_tool(split, "--no-objects")
    assert open_dataset(split.parent).read("train").image_indices.tolist() == [0]


def test_a_second_run_writes_the_same_images(run_tool, tmp_path):
    split = write_split(tmp_path, CAR_ROW)
    contents = []
    for _ in range(2):
        run_tool(split)
        contents.append({path: path.read_bytes() for path in split.glob("*/*")})
    assert contents[0] == contents[1]


def test_a_corrupt_tile_leaves_the_previous_images(run_tool, tmp_path):
    split = write_split(tmp_path, CAR_ROW)
    run_tool(split)
    paths = set(split.rglob("*"))
    (tmp_path / "tiles/beach").mkdir(parents=True)
    (tmp_path / "tiles/beach/corrupt.png").write_bytes(b"text")
    with pytest.raises(SystemExit, match="corrupt"):
        run_tool(split, "--tiles", tmp_path / "tiles", "--count", 12)
    assert set(split.rglob("*")) == paths


def test_a_directory_that_is_not_a_split_is_rejected(run_tool, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run_tool(tmp_path / "flight")
    assert "must have the subdirectories images and annotations" in capsys.readouterr().err
