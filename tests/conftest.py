import os
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

# Its first import after an install writes a cache file, not atomically. This precedes the start of the workers.
import yapf  # noqa: F401
from hypothesis import settings
from PIL import Image

from uav_yolo.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_configure(config):
    # There is a worker for each core, and thread pools that share cores are slower than single threads.
    if config.getoption("numprocesses"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give one worker each file, and one all tests of the demo, so that their fixtures are built once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("demo" if "demo_run" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party data that may not be kept in this repository."""
    directory = os.environ.get("UAV_YOLO_SHARED")
    if not directory or not Path(directory).is_dir():
        pytest.skip("UAV_YOLO_SHARED does not name a directory")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def visdrone_sample(shared):
    return shared / "data" / "visdrone-sample"


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UAV_YOLO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def ultralytics(monkeypatch, tmp_path):
    """The oracle, offline. What importing it patches is restored afterwards."""
    import torch

    monkeypatch.setattr(Image, "open", Image.open)
    monkeypatch.setattr(torch, "save", torch.save)
    with mock.patch.dict(os.environ, YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(tmp_path)):
        yield pytest.importorskip("ultralytics")


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """The work dir of one complete `uav-yolo demo`, with its scores in test.json and its output in printed.txt."""
    work_dir = tmp_path_factory.mktemp("demo")
    options = "--device", "cpu", "--work-dir", work_dir, "--json", work_dir / "test.json"
    with (work_dir / "printed.txt").open("w", encoding="utf-8") as output_file, redirect_stdout(output_file):
        assert main(["demo", *map(str, options)]) == 0
    return work_dir
