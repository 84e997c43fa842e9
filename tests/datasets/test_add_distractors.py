"""tools/add_distractors.py."""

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

GROUND_BRIGHTNESS = 120
ANNOTATION = "100,50,300,200,1,11,0,0\n800,300,300,200,0,0,0,0\n"


@pytest.fixture
def split(tmp_path):
    for name in ("images", "annotations"):
        (tmp_path / "split" / name).mkdir(parents=True)
    Image.new("RGB", (1280, 720), (GROUND_BRIGHTNESS,) * 3).save(tmp_path / "split/images/a.png")
    (tmp_path / "split/annotations/a.txt").write_text(ANNOTATION)
    return tmp_path / "split"


@pytest.fixture
def run_tool(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository / "tools")

    def run_with_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", ["add_distractors.py", *map(str, arguments)])
        runpy.run_path(str(repository / "tools/add_distractors.py"), run_name="__main__")

    return run_with_arguments


def test_distractors_are_outside_every_box_and_only_in_the_copy(run_tool, split, tmp_path):
    run_tool(split, tmp_path / "copy", "--count", 200)
    is_changed = (read_image(tmp_path / "copy/images/a.png") != GROUND_BRIGHTNESS).any(axis=2)
    assert is_changed.mean() > 0.02
    assert not is_changed[50:250, 100:400].any()
    assert not is_changed[300:500, 800:1100].any()
    assert (tmp_path / "copy/annotations/a.txt").read_text() == ANNOTATION
    assert (read_image(split / "images/a.png") == GROUND_BRIGHTNESS).all()


def test_a_blob_from_the_tiles_is_pasted_without_its_ground(run_tool, split, tmp_path):
    tile = np.full((512, 512, 3), GROUND_BRIGHTNESS + 20, np.uint8)
    tile[200:240, 300:340] = 255, 0, 255
    (tmp_path / "tiles/beach").mkdir(parents=True)
    Image.fromarray(tile).save(tmp_path / "tiles/beach/a.png")
    run_tool(split, tmp_path / "copy", "--count", 20, "--tiles", tmp_path / "tiles")
    pixels = read_image(tmp_path / "copy/images/a.png")
    is_magenta = (pixels[..., 1] == 0) & (pixels[..., 0] > 200)
    rows, columns = np.nonzero(is_magenta)
    assert len(rows) > 500
    assert not is_magenta[50:250, 100:400].any()
    # Three pixels above the topmost blob lie in its cutout's margin.
    assert (pixels[rows[0] - 3, columns[0]] == GROUND_BRIGHTNESS).all()


def test_with_weights_only_the_detected_distractors_are_used(run_tool, split, tmp_path, monkeypatch):
    def detect_magenta(pixels):
        is_magenta = (pixels[..., 1] == 0) & (pixels[..., 0] > 200)
        statistics = cv2.connectedComponentsWithStats(is_magenta.view(np.uint8))[2][1:]
        return SimpleNamespace(boxes=convert_xywh_to_xyxy(statistics[:, :4]))

    monkeypatch.setattr(uav_yolo, "Detector", lambda *_, **__: detect_magenta)
    tile = np.full((512, 512, 3), GROUND_BRIGHTNESS, np.uint8)
    tile[200:240, 300:340], tile[400:440, 100:140] = (255, 0, 255), (0, 255, 0)
    (tmp_path / "tiles/beach").mkdir(parents=True)
    Image.fromarray(tile).save(tmp_path / "tiles/beach/a.png")
    run_tool(split, tmp_path / "copy", "--count", 20, "--tiles", tmp_path / "tiles", "--weights", "magenta")
    pixels = read_image(tmp_path / "copy/images/a.png")
    assert len(detect_magenta(pixels).boxes) >= 18
    assert pixels[..., 1].max() == pixels[..., 0].min() == GROUND_BRIGHTNESS


def test_weights_that_detect_no_distractor_are_rejected(run_tool, split, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(uav_yolo, "Detector", lambda *_, **__: lambda _: SimpleNamespace(boxes=np.zeros((0, 4))))
    with pytest.raises(SystemExit):
        run_tool(split, tmp_path / "copy", "--weights", "empty")
    assert "detects no distractor" in capsys.readouterr().err
    assert not (tmp_path / "copy").exists()


def test_a_pasted_shadow_keeps_its_shape_and_is_darker_than_its_new_ground(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository / "tools")
    tool = runpy.run_path(str(repository / "tools/add_distractors.py"))
    is_shadow = np.zeros((20, 20, 1), bool)
    is_shadow[2:16, 2:6] = is_shadow[12:16, 2:12] = True
    pixels = np.where(is_shadow, 45, 240).repeat(3, axis=2).astype(np.uint8)
    cutout = tool["Cutout"](pixels, is_shadow.astype(float), np.array([2, 2, 12, 16]), np.full(3, 240))
    for colour_exponent in (0.2, 0.6, 1):
        pasted = tool["paste_blob"](cutout, np.full((20, 20, 3), 40, np.uint8), colour_exponent)
        assert pasted.max() == 40
        assert (pasted[..., 0] < 40).sum() == is_shadow.sum()


@pytest.mark.parametrize(
    ("name", "is_corrupt", "expected"),
    [
        ("beach/b.png", False, "has a blob"),
        ("b.png", False, "must be in a subdirectory"),
        ("beach/b.png", True, "b.png"),
    ],
)
def test_unusable_tiles_are_rejected_before_any_output(run_tool, split, tmp_path, capsys, name, is_corrupt, expected):
    (tmp_path / "tiles/beach").mkdir(parents=True)
    for path in ("beach/a.png", name):
        Image.new("RGB", (64, 64)).save(tmp_path / "tiles" / path)
    if is_corrupt:
        (tmp_path / "tiles" / name).write_text("not an image")
    with pytest.raises(SystemExit) as raised:
        run_tool(split, tmp_path / "copy", "--tiles", tmp_path / "tiles")
    assert expected in f"{capsys.readouterr().err} {raised.value}"
    assert not (tmp_path / "copy").exists()


def test_tiles_without_a_subdirectory_of_images_are_rejected(run_tool, split, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run_tool(split, tmp_path / "copy", "--tiles", split / "images")
    assert "has no subdirectory with images" in capsys.readouterr().err


def test_an_image_without_an_annotation_file_is_skipped(run_tool, split, tmp_path):
    Image.new("RGB", (64, 64)).save(split / "images/b.png")
    run_tool(split, tmp_path / "copy", "--count", 1)
    assert [path.name for path in (tmp_path / "copy/images").iterdir()] == ["a.png"]


def test_the_seed_determines_the_images(run_tool, split, tmp_path):
    contents = []
    for index, seed in enumerate([0, 0, 1]):
        run_tool(split, tmp_path / str(index), "--seed", seed, "--count", 5)
        contents.append((tmp_path / str(index) / "images/a.png").read_bytes())
    assert contents[0] == contents[1] != contents[2]


def test_an_existing_output_directory_is_rejected(run_tool, split, capsys):
    with pytest.raises(SystemExit):
        run_tool(split, split)
    assert "already exists" in capsys.readouterr().err


def test_a_shadow_lies_opposite_the_sun_and_its_length_follows_the_slope(repository):
    compute_shadow = runpy.run_path(str(repository / "tools/reliefs.py"))["compute_shadow"]
    heights = np.zeros((40, 40), np.float32)
    heights[18:22, 20:24] = 5.25
    rows, columns = np.nonzero(compute_shadow(heights, np.array([1.0, 0.0]), slope=0.5))
    assert set(rows) == {18, 19, 20, 21}
    assert columns.max() == 19
    assert columns.min() == pytest.approx(20 - 5.25 / 0.5, abs=1.5)
