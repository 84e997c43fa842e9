import errno
import os
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from filelock import FileLock

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image
from uav_yolo.core.letterbox import resize_long_side
from uav_yolo.datasets import store
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.scenes import write_scenes


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_YOLO_CACHE", str(tmp_path / "cache"))
    write_scenes(tmp_path / "scenes", {"train": 3, "val": 1})
    return open_dataset(tmp_path / "scenes").read("train")


@pytest.fixture
def on_disk(monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BUDGET", 0)


@pytest.mark.parametrize("budget", [0, 1 << 30])
def test_the_store_holds_each_image_as_inference_scales_it(table, monkeypatch, budget):
    monkeypatch.setattr(store, "MEMORY_BUDGET", budget)
    images = store.ImageStore(table, 96)
    assert isinstance(images.pixels, np.memmap) == (budget == 0)
    for index, file in enumerate(table.images):
        assert np.array_equal(images[index], resize_long_side(read_image(file), 96))


def test_a_second_run_decodes_nothing(table, on_disk, monkeypatch):
    first = store.ImageStore(table, 96)
    monkeypatch.setattr(store, "read_image", None)
    assert np.array_equal(store.ImageStore(table, 96).pixels, first.pixels)


def test_a_changed_image_is_never_served_stale(table, on_disk):
    file = table.images[1]
    cv2.imencode(".bmp", np.zeros((256, 320, 3), np.uint8))[1].tofile(file)
    open_store = store.ImageStore(table, 96)
    # The same length and date, as `cp -p` and `rsync` leave them.
    status = file.stat()
    cv2.imencode(".bmp", np.full((256, 320, 3), 200, np.uint8))[1].tofile(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (store.ImageStore(table, 96)[1] == 200).all()
    assert (open_store[1] == 0).all()
    assert len(list(store.get_cache_directory().rglob("*.bgr"))) == 1


def test_a_corrupt_image_is_named_and_leaves_no_cache(table, on_disk):
    table.images[2].write_bytes(table.images[2].read_bytes()[:2000])
    with pytest.raises(UserError, match=table.images[2].name):
        store.ImageStore(table, 96)
    assert [file.name for file in store.get_cache_directory().rglob("*.*")] == []


def test_a_complete_read_only_cache_is_used(table, on_disk, monkeypatch):
    expected = np.array(store.ImageStore(table, 96).pixels)

    def raise_read_only_error(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    # Permissions would not restrict a superuser.
    monkeypatch.setattr(store, "FileLock", raise_read_only_error)
    monkeypatch.setattr(store, "atomic_write", raise_read_only_error)
    assert np.array_equal(store.ImageStore(table, 96).pixels, expected)
    with pytest.raises(UserError, match="UAV_YOLO_CACHE"):
        store.ImageStore(table, 128)


@pytest.fixture
def set_disk_size(monkeypatch):
    """Simulate a disk that holds only the cache."""

    def patch_disk_usage(size):
        def get_disk_usage(_):
            cached_size = sum(path.stat().st_size for path in store.get_cache_directory().rglob("*.bgr"))
            return SimpleNamespace(free=size - cached_size)

        monkeypatch.setattr(store.shutil, "disk_usage", get_disk_usage)

    return patch_disk_usage


def create_old_cache_files(table):
    """Two files, of which the first was used earlier."""
    paths = [Path(store.ImageStore(table, imgsz).pixels.filename) for imgsz in (94, 95)]
    for timestamp, path in enumerate(paths):
        os.utime(path, (timestamp, timestamp))
    return paths


@pytest.mark.parametrize(("file_capacity", "expected"), [(7, [True, True]), (5, [True, False]), (1.5, [False, False])])
def test_the_least_recently_used_files_are_evicted(table, on_disk, set_disk_size, file_capacity, expected):
    paths = create_old_cache_files(table)
    set_disk_size(file_capacity * store.ImageStore(table, 94).nbytes)
    assert Path(store.ImageStore(table, 96).pixels.filename).is_file()
    assert [path.exists() for path in paths] == expected


def test_the_stores_of_one_run_do_not_evict_each_other(table, on_disk, set_disk_size):
    training_store = store.ImageStore(table, 96)
    set_disk_size(1.5 * training_store.nbytes)
    validation_store = store.ImageStore(table, 32)
    assert all(Path(each.pixels.filename).is_file() for each in (training_store, validation_store))


def test_eviction_keeps_locked_and_unrelated_files(table, on_disk, set_disk_size):
    paths = create_old_cache_files(table)
    paths.append(paths[0].with_name("photo.bgr"))
    paths[-1].write_bytes(b"pixels")
    set_disk_size(3 * paths[0].stat().st_size)
    with FileLock(paths[0].with_name("lock")):
        store.ImageStore(table, 96)
    assert [path.exists() for path in paths] == [True, False, True]


def test_a_store_larger_than_the_disk_evicts_nothing(table, on_disk, set_disk_size):
    paths = create_old_cache_files(table)
    set_disk_size(3 * paths[0].stat().st_size)
    with pytest.raises(UserError, match="larger disk"):
        store.ImageStore(table, 320)
    assert all(path.exists() for path in paths)
