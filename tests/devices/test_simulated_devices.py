"""Training, testing and detection with default options on simulated CUDA and MPS devices."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from uav_yolo.cli import main
from uav_yolo.core.configs import DEMO_CONFIG
from uav_yolo.datasets.scenes import write_scenes

CONFIG = f"""
_base_ = {str(DEMO_CONFIG)!r}
imgsz = 192
model = dict(
    size=dict(depth=0.1, width=0.0625),
    backbone=dict(_delete_=True, type="YOLOv8Backbone"),
    neck=dict(_delete_=True, type="PANet", outputs=["O3"]),
    bbox_head=dict(assigner=dict(min_side=9)),
)
train_cfg = dict(max_epochs=1, augmentation=dict(crop=64, rotation=0.5, mixup=0.5))
train_dataloader = dict(batch_size=2)
"""
# A user's layer that reads a value back from the device, which a graph cannot hold.
SYNCHRONISING_CONFIG = """
_base_ = "tiny.py"
custom_imports = dict(imports=["uav_yolo.training", "synchronising_layer"])
model = dict(backbone=dict(attention="SynchronisingLayer"))
"""
SYNCHRONISING_LAYER = """
from mmyolo.registry import MODELS
from torch import nn

@MODELS.register_module()
class SynchronisingLayer(nn.Identity):
    def forward(self, x):
        return x if x.isfinite().all() else x.nan_to_num()
"""
BATCH_COUNT = 5


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    write_scenes(directory / "scenes", {"train": 2 * BATCH_COUNT, "val": 2})
    write_scenes(directory / "oriented_scenes", {"train": 2 * BATCH_COUNT, "val": 1}, oriented=True)
    (directory / "tiny.py").write_text(CONFIG)
    (directory / "synchronising.py").write_text(SYNCHRONISING_CONFIG)
    (directory / "synchronising_layer.py").write_text(SYNCHRONISING_LAYER)
    return directory


def run_simulated(kind, directory, **commands):
    """Returns each command's report by name, and all that was printed."""
    script, report_path = Path(__file__).with_name("run_simulated.py"), directory / f"{kind}.json"
    arguments = [sys.executable, script, kind, report_path, *commands.values()]
    process = subprocess.run(arguments, cwd=directory, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert process.returncode == 0, process.stdout
    return dict(zip(commands, json.loads(report_path.read_text()), strict=True)), process.stdout


def make_train_command(work_dir, options="", config="tiny.py"):
    return f"train {config} --data scenes --work-dir {work_dir} {options}"


def make_detect_command(name):
    return f"detect scenes/images/val --imgsz 320 --conf 0.01 --no-pictures --json {name}.json"


def read_weights_of(work_dir):
    return torch.load(work_dir / "last.pth", map_location="cpu", weights_only=True)["averaged"]


def read_best_scores(path):
    return [image["detections"][0]["score"] for image in json.loads(path.read_text())]


@pytest.fixture(scope="module")
def cpu_scores(directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert main([*shlex.split(make_detect_command("cpu_detections")), "--device", "cpu", "--no-fast"]) == 0
    return read_best_scores(directory / "cpu_detections.json")


@pytest.fixture(scope="module")
def cuda_run(directory):
    return run_simulated(
        "cuda",
        directory,
        default=make_train_command("default"),
        captured=make_train_command("captured", "--epochs 1 --no-amp --recipe if_yolo"),
        eager=make_train_command("eager", "--epochs 1 --no-amp --recipe if_yolo --no-capture"),
        synchronising=make_train_command("synchronising", config="synchronising.py"),
        oriented=make_train_command("oriented", "--oriented --data oriented_scenes"),
        detect=make_detect_command("cuda_detections"),
    )


@pytest.mark.parametrize("run_name", ["default", "oriented"])
def test_by_default_the_whole_cuda_step_is_replayed(cuda_run, run_name):
    reports, output = cuda_run
    assert "(a simulated GPU) in bfloat16" in output
    steady_batch = reports[run_name]["batches"][-2]
    assert steady_batch["replays"] == 3
    assert steady_batch.get("synchronisations", 0) == 0
    assert steady_batch["operators"] < 0.05 * reports["eager"]["batches"][-2]["operators"]


def test_capture_and_its_checks_leave_the_weights_of_the_eager_run(cuda_run, directory):
    reports, _ = cuda_run
    assert reports["captured"]["batches"][-2]["replays"] == 2, "the optimiser is eager while momentum warms up"
    assert "replays" not in reports["eager"]["batches"][-2]
    captured, eager = (read_weights_of(directory / name) for name in ("captured", "eager"))
    torch.testing.assert_close(captured, eager, rtol=1e-3, atol=1e-4)


def test_a_step_that_cannot_be_captured_falls_back_with_one_line(cuda_run, directory):
    _, output = cuda_run
    assert output.count("Training continues with the eager step") == 1
    assert "optimiser continues eagerly" not in output and "Augmentation continues eagerly" not in output
    assert (directory / "synchronising" / "best.safetensors").exists()


def test_cuda_detects_what_the_cpu_does(cuda_run, cpu_scores, directory):
    assert read_best_scores(directory / "cuda_detections.json") == pytest.approx(cpu_scores, abs=0.01)


def test_a_cuda_checkpoint_resumes_on_the_cpu(cuda_run, directory, monkeypatch):
    monkeypatch.chdir(directory)
    assert main(shlex.split(make_train_command("default", "--resume --epochs 2 --device cpu"))) == 0
    groups = torch.load("default/last.pth", weights_only=True)["optimizer"]["optimizer"]["param_groups"]
    assert [(group["fused"], type(group["lr"])) for group in groups] == [(None, float)] * 3


def test_a_gpu_without_bfloat16_captures_in_float16(directory):
    reports, output = run_simulated("cuda-float16", directory, default=make_train_command("float16", "--epochs 2"))
    assert "in float16" in output and "continues" not in output
    assert reports["default"]["batches"][-2]["replays"] == 3


def test_mps_trains_every_family_and_detects(directory, cpu_scores):
    stock_options = "--epochs 1 --imgsz 64 --batch-size 6 --cfg-options train_dataloader.num_workers=0"
    few_proposals = "model.train_cfg.rcnn.sampler.num=4 model.test_cfg.rpn.max_per_img=4"
    run_simulated(
        "mps",
        directory,
        yolo=make_train_command("mps_yolo"),
        ssd=make_train_command("mps_ssd", stock_options, "ssdlite_mobilenetv2"),
        rcnn=make_train_command("mps_rcnn", f"{stock_options} {few_proposals}", "faster_rcnn_r50_fpn"),
        detect=make_detect_command("mps_detections"),
    )
    assert all((directory / name / "best.safetensors").exists() for name in ("mps_yolo", "mps_ssd", "mps_rcnn"))
    assert read_best_scores(directory / "mps_detections.json") == pytest.approx(cpu_scores, abs=0.001)
