import importlib
import json
import shutil
from pathlib import Path

import cv2
import pytest
from torch import nn

from uav_yolo.cli import main
from uav_yolo.training.module_sources import list_changed_sources, record_module_sources


def test_tables_share_identical_runs_and_test_only_new_splits(table):
    table("if-yolo-5", "--run")
    assert [call["command"] for call in table.calls] == ["train"] * 5
    records = table.get_measured("yolov8_s", "--run", "--epochs", 300, "--recipe", "if_yolo")
    assert [(call["command"], call["split"]) for call in table.calls[5:]] == [("test", "test")]
    assert (records[0]["val_mAP50"], records[0]["test_mAP50"]) == ("40.0000", "25.0000")
    table("if-yolo-5", "--run")
    assert len(table.calls) == 6


@pytest.mark.parametrize(
    "options",
    [
        ("--epochs", 2),
        ("--imgsz", 64),
        ("--batch-size", 2),
        ("--recipe", "aero_yolo"),
        ("--cfg-options", "model.size=n"),
    ],
    ids=lambda options: options[0],
)
def test_other_settings_create_another_run(table, options):
    table("yolov8_s", "--run")
    assert table("yolov8_s", *options)[0]["val_mAP50"] == ""
    assert table("yolov8_s", *options, "--run")[0]["val_mAP50"] == "40.0000"
    assert table.calls[2][options[0][2:]] == str(options[1])
    assert table.calls[2]["work-dir"] != table.calls[0]["work-dir"]


def test_cfg_options_are_passed_to_both_commands_and_not_overridden(table):
    table("yolov8_s", "--run", "--cfg-options", "train_cfg.max_epochs=7")
    assert [call["cfg-options"] for call in table.calls] == ["train_cfg.max_epochs=7"] * 2
    assert table.calls[0]["epochs"] == "7"


def test_data_is_identified_by_its_content(table, tmp_path):
    table("yolov8_s", "--run")
    table.data = shutil.move(table.data, tmp_path / "moved")
    assert table("yolov8_s")[0]["test_mAP50"] == "25.0000"
    next((table.data / "labels" / "test").iterdir()).write_text("")
    assert [table("yolov8_s")[0][key] for key in ("val_mAP50", "test_mAP50")] == ["40.0000", ""]
    next((table.data / "labels" / "train").iterdir()).write_text("")
    assert table("yolov8_s")[0]["val_mAP50"] == ""


def test_a_copy_is_the_same_data_until_a_pixel_changes(table, tmp_path):
    image = next((table.data / "images" / "train").iterdir())
    pixels = cv2.imread(str(image))
    image.write_bytes(cv2.imencode(".bmp", pixels)[1])
    table("yolov8_s", "--run")
    image = tmp_path / "copy" / image.relative_to(table.data)
    table.data = shutil.copytree(table.data, tmp_path / "copy", copy_function=shutil.copyfile)
    assert table("yolov8_s")[0]["runs"] == "1"
    pixels[30, 30] += 1
    image.write_bytes(cv2.imencode(".bmp", pixels)[1])
    assert table("yolov8_s")[0]["runs"] == "0"


def test_edited_config_creates_another_run(table, write_config):
    table(write_config("mine.py"), "--run")
    assert table(write_config("mine.py", "# A comment."))[0]["runs"] == "1"
    assert table(write_config("mine.py", "model = dict(size='n')"))[0]["runs"] == "0"


def test_an_interrupted_run_is_blank_and_then_resumed(table):
    table("yolov8_s", "--run")
    Path(table.calls[0]["work-dir"], "run.json").write_text(json.dumps({"epochs": 300, "history": [{}]}))
    assert table("yolov8_s")[0]["val_mAP50"] == ""
    table("yolov8_s", "--run")
    assert table.calls[2:] == table.calls[:2]
    assert "resume" in table.calls[2]


def test_work_dir_of_another_run_is_neither_read_nor_overwritten(table, capsys):
    table("yolov8_s", "--run")
    table("yolov8_s", "--run", "--epochs", 2)
    shutil.copytree(table.calls[2]["work-dir"], table.calls[0]["work-dir"], dirs_exist_ok=True)
    assert table("yolov8_s", "--run", expected_status=1)[0]["val_mAP50"] == ""
    assert len(table.calls) == 4
    assert "contains a run with epochs = 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("if-yolo-9", "The tables are if-yolo-1"),
        ("--run", "Specify one table"),
        ("if-yolo-5 yolov8_s", "Specify one table"),
        ("if-yolo-5 --run", "uav-yolo data get visdrone"),
        ("if-yolo-5 --data nowhere", "nowhere does not exist"),
        ("if-yolo-5 --out table.xlsx", "must end in"),
        ("if-yolo-5 --protocol voc", "no protocol"),
        ("if-yolo-5 --recipe aero_yolo", "that paper's recipe"),
        ("yolov8_s --recipe slow --data flights", "--recipe slow is unknown"),
        ("yolov8_s yolov8_s_uav_rod", "different data"),
        ("yolov8_s --run --data flights --device abacus", "device 'abacus'"),
        ("yolov8_s --slurm --data flights --device cuda:1", "cannot be used with --slurm"),
        ("yolov8_s --run --data flights --cfg-options randomness.seed=3", "set by --seeds"),
        ("yolov8_s --run --data flights --cfg-options train_cfg.max_epochs=many", "max_epochs"),
        ("broken.py", "cannot be read"),
    ],
)
def test_invalid_arguments_are_reported_before_anything_runs(table, write_config, capsys, arguments, message):
    write_config("broken.py", "1 / 0")
    assert main(["table", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not Path("work_dirs").exists()


def test_other_initial_weights_at_the_same_path_create_another_run(table):
    Path("start.safetensors").write_text("first")
    assert table("yolov8_s", "--run", "--cfg-options", "load_from=start.safetensors")[0]["runs"] == "1"
    Path("start.safetensors").write_text("second")
    assert table("yolov8_s", "--cfg-options", "load_from=start.safetensors")[0]["runs"] == "0"


def test_device_is_passed_to_every_step_but_does_not_identify_a_run(table):
    table("yolov8_s", "--run", "--device", "cpu:0")
    assert [(call["command"], call["device"]) for call in table.calls] == [("train", "cpu:0"), ("test", "cpu:0")]
    assert table.timed_devices == ["cpu"]
    assert table("yolov8_s", "--run")[0]["runs"] == "1"
    assert len(table.calls) == 2


def test_a_run_is_left_out_once_the_code_of_its_module_changes(table, monkeypatch, capsys):
    source = Path("edited_block.py")
    source.write_text("from torch import nn\nclass Block(nn.Module):\n    gain = 1\n")
    monkeypatch.syspath_prepend(Path.cwd())
    table("yolov8_s", "--run")
    (work_dir,) = Path("work_dirs/tables").iterdir()
    (work_dir / "last.pth").touch()
    record_module_sources(importlib.import_module("edited_block").Block(), work_dir)

    source.write_text(source.read_text() + "# A comment.\nclass Unused(nn.Module): pass\n")
    assert table("yolov8_s")[0]["runs"] == "1"
    source.write_text(source.read_text().replace("gain = 1", "gain = 2"))
    assert table("yolov8_s", "--run", expected_status=1)[0]["runs"] == "0"
    assert "was trained with an earlier version of" in capsys.readouterr().err


@pytest.mark.parametrize("attribute", ["topk", "gain"])
def test_an_edit_to_an_assigner_or_a_helper_class_is_noticed(attribute, tmp_path, monkeypatch):
    source = tmp_path / f"edited_{attribute}.py"
    source.write_text("class Helper:\n    gain = 1\nclass Assigner:\n    topk = 1\n    helper = Helper\n")
    monkeypatch.syspath_prepend(tmp_path)
    head = nn.Module()
    head.assigner = importlib.import_module(source.stem).Assigner()
    record_module_sources(head, tmp_path)
    assert list_changed_sources(tmp_path) == []
    source.write_text(source.read_text().replace(f"{attribute} = 1", f"{attribute} = 2"))
    assert list_changed_sources(tmp_path) == [source.resolve()]
