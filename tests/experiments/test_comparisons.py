"""What makes a table's rows comparable, and the columns, labels and charts for a paper."""

import json
import math
from pathlib import Path

import pytest

from uav_yolo.cli import main

CAR = {"category_id": 1, "bbox": [12, 24, 24, 16], "score": 0.9}
VAN = {"category_id": 2, "bbox": [60, 24, 24, 16], "score": 0.3}


def write_results(name, *records, split="val"):
    results = [record | {"image_id": f"{split}{index}"} for index in range(3) for record in records]
    Path(name).write_text(json.dumps(results))
    return name


def read_markdown_rows():
    return [line for line in Path("t.md").read_text("utf-8").splitlines() if line.startswith("|")]


@pytest.mark.parametrize(
    ("test_cfg", "override", "qualifier"),
    [
        ("score_thr=0.3", "model.test_cfg.score_thr=0.001", "score floor 0.3"),
        ("max_per_img=5", "model.test_cfg.max_per_img=1000", "detection cap 5"),
    ],
)
def test_other_limits_are_rescored_and_named_until_then(table, write_config, test_cfg, override, qualifier):
    config = write_config("mine.py", f"model = dict(test_cfg=dict({test_cfg}))")
    record = table("yolov8_s", config, "--run")[1]
    test_calls = [call for call in table.calls if (call["config"], call["command"]) == ("mine", "test")]
    assert [(call["split"], call["cfg-options"]) for call in test_calls] == [("val", override), ("test", override)]
    assert (record["val_mAP50"], record["qualifiers"]) == ("25.0000", "")
    Path(test_calls[0]["json"]).unlink()
    record = table("yolov8_s", config)[1]
    assert (record["val_mAP50"], record["qualifiers"]) == ("40.0000", qualifier)


@pytest.mark.parametrize(
    ("body", "qualifier"),
    [
        ("train_cfg = dict(max_epochs=7)", "epochs 7"),
        ("optim_wrapper = dict(optimizer=dict(lr=0.1))", "lr 0.1"),
        ("train_cfg = dict(augmentation=dict(mosaic=False))", "mosaic False"),
        ("model = dict(test_cfg=dict(iou_threshold=0.3))", "NMS IoU 0.3"),
        ("load_from = 'coco.safetensors'", "from coco.safetensors"),
        ("model = dict(backbone=dict(_delete_=True, type='TimmBackbone', model_name='resnet18'))", "pretrained"),
    ],
)
def test_other_settings_are_named_beside_the_model(table, write_config, body, qualifier):
    records = table("yolov8_s", write_config("mine.py", body), "--run", "--out", "t.md")
    assert [record["qualifiers"] for record in records] == ["", qualifier]
    assert read_markdown_rows()[3].startswith(f"| mine ({qualifier}) |")


def test_oriented_rows_are_marked_and_never_compared_with_upright_ones(table, write_config):
    config = write_config("oriented.py", "model = dict(bbox_head=dict(oriented=True))")
    records = table("yolov8_s", config, "--run", "--baseline", "yolov8_s", "--out", "t.md")
    assert [(record["boxes"], record["protocol"]) for record in records] == [("upright", "coco"), ("oriented", "coco")]
    assert (records[1]["val_mAP50"], records[1]["val_gain_mAP50"]) == ("37.0000", "")
    assert "Do not compare the two" in Path("t.md").read_text("utf-8")


def test_results_file_is_a_row_on_the_split_of_its_images(table):
    names = write_results("both.json", CAR, VAN), write_results("cars.json", CAR, split="test")
    both, cars = table(*names, "--protocol", "coco")
    assert (both["val_mAP50"], both["test_mAP50"], cars["val_mAP50"]) == ("100.0000", "", "")
    assert cars["test_mAP50"] == "50.0000"
    assert both["qualifiers"] == "results file; lowest score 0.3; detection cap 2"


def test_results_for_only_some_images_say_so_beside_their_scores(table):
    Path("part.json").write_text(json.dumps([CAR | {"image_id": "val0", "score": 0.002}]))
    assert table("part.json")[0]["qualifiers"] == "results file; no detections in 2 of 3 images"


def test_chart_names_the_rows_that_it_cannot_show(table):
    table("yolov8_s", write_results("rtmdet.json", CAR), "--run", "--out", "chart.svg")
    assert "on this split: rtmdet." in Path("chart.svg").read_text("utf-8")


def test_greek_letters_and_mathematical_symbols_become_latex_commands(table):
    table(write_results("results.json", CAR), "--labels", "Δ≥0.5 ✓ λ", "--out", "t.tex")
    text = Path("t.tex").read_text("utf-8")
    assert text.isascii() and r"$\Delta$$\geq$0.5 $\surd$ $\lambda$" in text


def test_invalid_results_are_reported_before_training(table, capsys):
    name = write_results("results.json", CAR | {"category_id": 0})
    assert main(["table", "yolov8_s", name, "--run", "--data", str(table.data)]) == 1
    assert "category_id 0" in capsys.readouterr().err
    assert table.calls == []


def test_requested_columns_and_tiny_objects(table):
    table("yolov8_s", "--run")
    options = "--columns", "AP75", "class", "size", "tiny", "params", "--out", "t.md"
    record = table("yolov8_s", *options)[0]
    assert [record[f"val_{key}"] for key in ("mAP75", "AP50_car", "mAP_s")] == ["20.0000", "50.0000", "20.0000"]
    assert record["val_mAP_8_16"] == "" and "val_mAP50" not in record
    assert read_markdown_rows()[0].startswith("| Model | val mAP75 | val car | val van | val APs |")
    assert table("yolov8_s", *options, "--run")[0]["val_mAP_8_16"] == "10.0000"
    assert [call["command"] for call in table.calls[2:]] == ["test", "test"]


def test_gain_has_the_standard_error_of_the_difference(table):
    arguments = "yolov8_s", "if_yolo_s", "--seeds", 3, "--labels", "Base", "Ours", "--baseline", "Base"
    table(*arguments, "--run")
    for call, value in zip(
        [call for call in table.calls if call["command"] == "train"][1::2], (0.5, 0.7, 0.9), strict=True
    ):
        Path(call["work-dir"], "metrics.json").write_text(json.dumps({"ultralytics": {"mAP50": value}}))
    baseline, ours = table(*arguments, "--columns", "mAP50", "--out", "t.md", "t.tex")
    assert (baseline["val_gain_mAP50"], ours["val_gain_mAP50"]) == ("", "20.0000")
    assert float(ours["val_gain_mAP50_std"]) == pytest.approx(math.sqrt((10**2 + 20**2) / 3), abs=1e-4)
    assert read_markdown_rows()[2:] == [
        "| Base | 3 | 50.0±10.0 |  | 25.0±0.0 |  |",
        "| Ours | 3 | **70.0±20.0** | +20.0±12.9 | 25.0±0.0 | +0.0±0.0 |",
    ]
    assert r"\textbf{70.0$\pm$20.0}" in Path("t.tex").read_text("utf-8")


def test_many_columns_are_split_to_fit_the_terminal(table, capsys):
    table("yolov8_s", "--seeds", 2, "--run", "--columns", "default", "mAP75", "class", "size", "tiny")
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= 100
    assert output.count("(val split)") == 2 and "…" not in output


def test_chart_has_a_series_for_each_family_and_says_what_is_quoted():
    assert main(["table", "aero-yolo-figures", "--columns", "mAP50", "params", "--out", "chart.svg", "chart.pdf"]) == 0
    assert Path("chart.pdf").read_bytes().startswith(b"%PDF")
    texts = Path("chart.svg").read_text("utf-8")
    assert all(f"<!-- {text} -->" in texts for text in ("Aero-YOLO", "YOLOv8", "hollow: quoted from the paper"))


def test_imported_modules_are_passed_to_every_command(table):
    table("yolov8_s", "--run", "--import", "colorsys")
    assert [call["import"] for call in table.calls] == ["colorsys"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("yolov8_s --columns speed", "--columns speed is unknown"),
        ("yolov8_s --labels a b", "needs 1 different labels"),
        ("yolov8_s --baseline yolov8_m", "is not a row"),
        ("yolov8_s absent.json", "There is no file absent.json"),
        ("default", "Specify it with --data"),
        ("if-yolo-5 --oriented", "--oriented is for a list of configs"),
        ("yolov8_s --out chart.pdf", "A chart needs"),
    ],
)
def test_invalid_options_are_reported(capsys, arguments, message):
    assert main(["table", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
