import pytest

from uav_yolo.cli import main
from uav_yolo.core.configs import DEMO_CONFIG
from uav_yolo.datasets.scenes import write_scenes

TINY_CONFIG = f"""
_base_ = {str(DEMO_CONFIG)!r}
name = "tiny"
imgsz = 160
train_cfg = dict(max_epochs=3, val_interval=1, augmentation=dict(crop=64, mosaic_off_epochs=1, filter_chance=0.1))
train_dataloader = dict(batch_size=4)
optim_wrapper = dict(images_per_step=8)
"""


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, {"train": 12, "val": 5, "test": 2})
    return root


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("configs") / "tiny.py"
    path.write_text(TINY_CONFIG)
    return path


@pytest.fixture(scope="session")
def train(tiny_config, scenes):
    """Runs `uav-yolo train` on the tiny model and the scenes, by default on the CPU, and returns the exit status."""

    def run_training(work_dir, *options, config=tiny_config, data=scenes):
        return main(["train", *map(str, [config, "--data", data, "--work-dir", work_dir, "--device", "cpu", *options])])

    return run_training


@pytest.fixture(scope="session")
def finished_run(train, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("finished")
    assert train(work_dir) == 0
    return work_dir
