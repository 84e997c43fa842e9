"""From two tiny configs through a real `table --run` to their report."""

import csv
import html
import json
import re
import shutil
from pathlib import Path

import pytest

from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.reports import cost, report
from uav_yolo.reports.model_sources import read_model_sources
from uav_yolo.reports.report import write_report
from uav_yolo.reports.study import run_study
from uav_yolo.weights.paths import DEFAULT_WEIGHTS

CLASSES = ("<script>alert(1)</script>", r"_$\nope{$")


@pytest.fixture(scope="module")
def table_directory(tmp_path_factory, write_dataset):
    table_directory = tmp_path_factory.mktemp("table")
    data = write_dataset(table_directory / "generated_scenes", CLASSES, ("train", "val"))
    options = [f"--data={data}", f"--work-dir={table_directory / 'runs'}", f"--out={table_directory / 'table.csv'}"]
    assert (
        main(["table", "yolov8_n", "aero_yolo_n", "--run", "--epochs=2", "--imgsz=64", "--device=cpu", *options]) == 0
    )
    return table_directory


@pytest.fixture
def runs(table_directory, monkeypatch):
    monkeypatch.setattr(cost, "_MIN_SECONDS", 0)
    return sorted((table_directory / "runs").iterdir(), reverse=True)


def test_table_contains_the_measured_values(table_directory, runs):
    with (table_directory / "table.csv").open() as file:
        records = list(csv.DictReader(file))
    for record, run in zip(records, runs, strict=True):
        scores = json.loads((run / "metrics.json").read_text())["ultralytics"]
        assert float(record["val_mAP50"]) == pytest.approx(100 * scores["mAP50"], abs=1e-4)
        assert float(record["ms"]) * float(record["fps"]) == pytest.approx(1000, rel=1e-3)
    # YOLOv8-n for two classes, and for a hundredth of the pixels of 640 x 640.
    assert (records[0]["params_m"], round(float(records[0]["gflops"]), 3)) == ("3.0112", 0.081)


def test_page_is_self_contained_and_every_figure_is_a_file(runs):
    assert main(["report", *map(str, runs), "--out", "out"]) == 0
    page = Path("out/report.html").read_text("utf-8")
    files = re.findall(r'<figcaption>.*<a href="(.*?)"', page)
    assert sorted(files) == sorted(f"figures/{file.name}" for file in Path("out/figures").iterdir())
    assert {re.sub(r"-\d.*(?=\.)", "", Path(file).name) for file in files} == {
        *(f"{name}.pdf" for name in ("training-curves", "curves", "confusion", "accuracy-against-cost")),
        *("data-statistics.pdf", "grad-cam.jpg", "side-by-side.jpg", "worst.jpg"),
    }
    assert all(Path("out", file).read_bytes().startswith((b"%PDF", b"\xff\xd8")) for file in files)
    assert re.findall(r'src="(.{11})', page) == ["data:image/"] * len(files)
    assert "These scenes are generated" in page
    assert "same data" not in page
    assert "<script" not in page and "<i>" not in page
    assert all(name in html.unescape(page) for name in CLASSES)


def test_weights_file_needs_data_and_has_no_training_curves(table_directory, runs):
    weights = runs[0] / "best.safetensors"
    with pytest.raises(UserError, match="--data"):
        write_report([weights], Path("out"))
    page = write_report([weights], Path("out"), table_directory / "generated_scenes").read_text("utf-8")
    assert "training-curves" not in page and "grad-cam-1.jpg" in page


def test_runs_on_different_data_are_not_compared_silently(table_directory, runs, write_dataset):
    other, data = shutil.copytree(runs[0], Path("other")), write_dataset(Path("flights"), CLASSES)
    record = json.loads((other / "run.json").read_text())
    (other / "run.json").write_text(json.dumps({**record, "data_root": str(data.absolute()), "epochs": 9}))
    with pytest.raises(UserError, match="different data"):
        write_report([runs[0], other], Path("out"))
    study = run_study([runs[0], other], data)
    assert [model.label for model in study.models] == [runs[0].name, "other"]
    generated, different, unfinished = study.list_warnings()
    assert "generated" in generated and "same data" in different
    assert unfinished == "other is unfinished: 2 of 9 epochs."


def test_invalid_input_creates_no_output(runs, write_dataset):
    with pytest.raises(UserError, match="same classes"):
        write_report(runs, Path("out"), write_dataset(Path("flights")))
    with pytest.raises(UserError, match="neither a weights file nor a work dir"):
        write_report([Path("nowhere")], Path("out"))
    assert not Path("out").exists()


def test_import_failure_names_the_module(capsys):
    assert main(["report", "run", "--import", "my_absent_layers"]) == 1
    assert "--import my_absent_layers failed" in capsys.readouterr().err


def test_onnx_file_is_rejected(capsys):
    assert main(["report", "m.onnx"]) == 1
    assert "need PyTorch weights" in capsys.readouterr().err


def test_each_comparison_gets_a_new_directory(monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda runs, directory, data, **_: directory.mkdir(parents=True))
    assert main(["report", "a", "b"]) == main(["report", "a", "c"]) == 0
    assert {directory.name for directory in Path("work_dirs").iterdir()} == {"report", "report-2"}


def test_default_names_the_shipped_weights(capsys):
    assert main(["report", "default"]) == 1
    assert "--data" in capsys.readouterr().err
    assert [source.weights for source in read_model_sources([Path("default"), DEFAULT_WEIGHTS])] == [DEFAULT_WEIGHTS]


def test_unusable_device_is_reported(capsys):
    assert main(["report", "default", "--device", "abacus"]) == 1
    assert "device 'abacus'" in capsys.readouterr().err
