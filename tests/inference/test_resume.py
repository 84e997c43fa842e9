"""Long `detect` jobs: interruptions, full disks, resuming, and directories that cannot be listed."""

import errno
import io
import json
import os
import signal
import sys
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import cv2
import pytest
import rasterio

from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image
from uav_yolo.inference.journal import Journal
from uav_yolo.inference.outputs import annotated
from uav_yolo.inference.sources import sequence
from uav_yolo.inference.sources.video import Frame, Video

IMAGE_COUNT = 60


@pytest.fixture(autouse=True)
def photos(fake_runtime, draw_rectangles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for index in range(IMAGE_COUNT):
        cv2.imwrite(f"in/{index:02}.png", draw_rectangles(128, 64, red=[(index, 8, index + 30, 40)]))


@pytest.fixture
def interrupt_at(fake_runtime):
    """Sends a signal to this process when the network receives its `count`-th image."""

    def install(count, signal_number=signal.SIGINT):
        fake_runtime.batch_sizes.clear()
        countdown = iter(range(count - 1, -10_000, -1))

        def detect_components(image):
            if next(countdown) == 0:
                os.kill(os.getpid(), signal_number)
            return type(fake_runtime).detect_components(fake_runtime, image)

        fake_runtime.detect_components = detect_components

    # A background shell's children inherit an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield install
    signal.signal(signal.SIGINT, previous_handler)


def run_detect(arguments):
    return main(["detect", *arguments.split()])


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_json(name):
    return json.loads(Path(name).read_bytes())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_resumed_directory_equals_an_uninterrupted_one(signal_number, interrupt_at, fake_runtime):
    command = "in --out {0} --json {0}/a.json --csv {0}/a.csv --coco {0}/coco.json --yolo {0}/labels"
    assert run_detect(command.format("expected")) == 0
    interrupt_at(20, signal_number)
    assert run_detect(command.format("actual")) == 128 + signal_number
    kept_count = len(read_json("actual/a.json"))
    assert 0 < kept_count < IMAGE_COUNT and len(read_json("actual/coco.json")["images"]) == kept_count
    assert not list(Path("actual").rglob(".*"))
    fake_runtime.batch_sizes.clear()
    assert run_detect(command.format("actual") + " --resume") == 0
    assert sum(fake_runtime.batch_sizes) == IMAGE_COUNT - kept_count
    assert read_files("actual") == read_files("expected")


def test_resumed_video_equals_an_uninterrupted_one(interrupt_at, fake_runtime):
    with annotated.open_video_writer(Path("a.mp4"), Fraction(10)) as write_frame:
        for index, path in enumerate(sorted(Path("in").iterdir())):
            write_frame(Frame(cv2.imread(str(path)), index / 10))
    command = "a.mp4 --line 50,0,50,64 --out {0} --json {0}/a.json --mot {0}/a.txt"
    assert run_detect(command.format("expected")) == 0
    interrupt_at(20)
    assert run_detect(command.format("actual")) == 130
    kept_count = len(read_json("actual/a.json"))
    assert 0 < kept_count == len(list(Video(Path("actual/a.mp4.detections.mp4")))) < IMAGE_COUNT
    fake_runtime.batch_sizes.clear()
    assert run_detect(command.format("actual") + " --resume") == 0
    assert sum(fake_runtime.batch_sizes) == IMAGE_COUNT - kept_count + 1, "the first frame is run again"
    assert read_files("actual") == read_files("expected")


def test_resumed_mosaic_runs_only_the_remaining_tiles(interrupt_at, fake_runtime, draw_rectangles):
    image = draw_rectangles(4000, 128, red=[(x, 50, x + 20, 60) for x in range(0, 4000, 50)])
    transform = rasterio.Affine(1, 0, 500_000, 0, -1, 0)
    with rasterio.open("a.tif", "w", "GTiff", 4000, 128, 3, "EPSG:32633", transform, "uint8") as file:
        file.write(image.transpose(2, 0, 1))
    assert run_detect("a.tif --tile --out expected") == 0
    total_count = sum(fake_runtime.batch_sizes)
    interrupt_at(total_count - 20)
    assert run_detect("a.tif --tile --out actual") == 130
    assert len(read_json("actual/a.tif.detections.geojson")["features"]) > 0
    fake_runtime.batch_sizes.clear()
    assert run_detect("a.tif --tile --out actual --resume") == 0
    assert sum(fake_runtime.batch_sizes) < total_count - 10
    assert read_files("actual") == read_files("expected")


@pytest.mark.parametrize("options", ["", "--json a.json"])
def test_resume_finds_the_default_directory(options, interrupt_at):
    Path("work_dirs/detect").mkdir(parents=True)
    interrupt_at(20)
    assert run_detect(f"in {options}") == 130
    assert run_detect(f"in {options} --resume") == 0
    assert len(read_files("work_dirs/detect-2")) == len(read_files("work_dirs")) == IMAGE_COUNT


def test_same_command_starts_again_but_never_replaces_edited_labels(interrupt_at, capsys):
    command = "in --no-pictures --coco coco.json --yolo labels"
    for _ in range(2):
        interrupt_at(20)
        assert run_detect(command) == 130
    Path("labels/00.txt").write_text("edited")
    assert run_detect(command) == 1
    assert "would overwrite labels/00.txt" in capsys.readouterr().err
    assert run_detect(f"{command} --resume") == 0
    assert Path("labels/00.txt").read_text() == "edited" and len(read_files("labels")) == IMAGE_COUNT + 1


def test_resume_rejects_other_options_and_repeats_changed_files(interrupt_at, draw_rectangles, capsys):
    interrupt_at(20)
    assert run_detect("in --no-pictures --json a.json") == 130
    assert run_detect("in --no-pictures --json a.json --resume --conf 0.5") == 1
    assert "another --conf" in capsys.readouterr().err
    cv2.imwrite("in/00.png", draw_rectangles(128, 64))
    assert run_detect("in --no-pictures --json a.json --resume") == 0
    assert [len(entry["detections"]) for entry in read_json("a.json")] == [0] + [1] * (IMAGE_COUNT - 1)


def test_other_sources_neither_resume_a_job_nor_replace_its_labels(interrupt_at, capsys):
    interrupt_at(20)
    assert run_detect("in --no-pictures --coco coco.json") == 130
    labels = Path("coco.json").read_bytes()
    assert run_detect("in/59.png --no-pictures --coco coco.json --resume") == 1
    assert "had the source in." in capsys.readouterr().err
    assert run_detect("in/59.png --no-pictures --coco coco.json") == 1
    assert Path("coco.json").read_bytes() == labels


@pytest.mark.parametrize("change", ["renamed", "readable", "unreadable"])
def test_resumed_frames_never_get_the_results_of_others(change, interrupt_at, monkeypatch):
    def read_all_but_one(path):
        if path.name == "05.png":
            raise UserError(f"{path} cannot be read.")
        return read_image(path)

    command = "in --every 1 --no-pictures --json "
    monkeypatch.setattr(sequence, "read_image", read_all_but_one if change == "readable" else read_image)
    interrupt_at(20)
    assert run_detect(command + "actual.json") == 130
    monkeypatch.setattr(sequence, "read_image", read_all_but_one if change == "unreadable" else read_image)
    if change == "renamed":
        Path("in/00.png").rename("in/99.png")
    assert run_detect(command + "actual.json --resume") == run_detect(command + "expected.json")
    assert read_json("actual.json") == read_json("expected.json")


def test_photo_that_is_removed_before_its_picture_is_saved_loses_no_results(monkeypatch):
    read_metadata_segments = annotated.read_metadata_segments

    def remove_and_read(path):
        if path.name == "10.png":
            path.unlink()
        return read_metadata_segments(path)

    monkeypatch.setattr(annotated, "read_metadata_segments", remove_and_read)
    assert run_detect("in --out out --json a.json") == 1
    assert len(read_json("a.json")) >= 10


def test_full_picture_disk_keeps_the_results(monkeypatch, capsys):
    save_jpeg = annotated.save_jpeg

    def save_until_full(path, *arguments):
        if path.name > "10":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        save_jpeg(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(annotated, "save_jpeg", save_until_full)
        assert run_detect("in --out out --json a.json") == 1
    assert "No space left" in capsys.readouterr().err and len(read_json("a.json")) >= 10
    assert run_detect("in --out out --json a.json --resume") == 0
    assert len(read_json("a.json")) == len(read_files("out")) == IMAGE_COUNT


def test_two_jobs_do_not_share_a_journal(capsys):
    with closing(Journal(Path("a.json.resume"), [])):
        assert run_detect("in --json a.json") == 1
    assert "Another `detect` is writing" in capsys.readouterr().err


def test_foreign_file_is_not_used_as_a_journal(capsys):
    Path("a.json.resume").write_text("notes")
    assert run_detect("in --json a.json") == 1
    assert "not a valid journal" in capsys.readouterr().err and Path("a.json.resume").read_text() == "notes"


def test_inaccessible_paths_are_reported_and_links_count_once(monkeypatch, capsys):
    Path("in/locked").mkdir()
    for name, target in {"loop": "loop", "self": ".", "parent": "..", "link.png": "00.png"}.items():
        Path("in", name).symlink_to(target)
    Path("in/hard.png").hardlink_to("in/01.png")
    iterdir = Path.iterdir

    def deny_locked_directory(path):  # Permissions do not stop the root user.
        if path.name == "locked":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", deny_locked_directory)
    assert run_detect("in --no-pictures --json a.json") == 1
    errors = capsys.readouterr().err
    assert "in/locked cannot be read" in errors and "in/loop cannot be read" in errors
    assert len(read_json("a.json")) == IMAGE_COUNT


def test_class_names_outside_the_output_encoding_are_escaped(fake_runtime, monkeypatch):
    fake_runtime.card = replace(fake_runtime.card, classes=["汽车", "人"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run_detect("in/00.png --no-pictures") == 0
    assert rb"1  \u6c7d\u8f66" in sys.stdout.buffer.getvalue()
