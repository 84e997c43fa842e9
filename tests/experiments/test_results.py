import shutil
from pathlib import Path

import pytest

from uav_yolo.cli import main
from uav_yolo.core.zoo import read_zoo
from uav_yolo.reports.tables import papers


@pytest.fixture
def benchmark_data(monkeypatch):
    """Patches the benchmark to match the test data set."""
    images, objects = (dict.fromkeys(("train", "val", "test"), count) for count in (3, 6))
    benchmark = papers.VISDRONE._replace(classes=("car", "van"), image_counts=images, object_counts=objects)
    title, paper, _, caveats = papers._TABLES["if-yolo-5"]
    monkeypatch.setitem(papers._TABLES, "if-yolo-5", (title, paper, benchmark, caveats))


def test_without_runs_scores_are_blank_and_sizes_come_from_the_zoo(table):
    measured, paper = table("if-yolo-5")[-2:]
    assert (measured["val_mAP50"], measured["ms"], measured["comparable"], measured["sizes_from"]) == (
        "",
        "",
        "",
        "zoo",
    )
    assert float(measured["params_m"]) == pytest.approx(read_zoo()["if_yolo_s"].params / 1e6, abs=1e-4)
    assert (paper["source"], paper["val_mAP50"], paper["params_m"]) == ("quoted", "47.3", "11.83")
    assert (measured["source"], measured["caveats"]) == ("not run", "") and "0.85M parameters too large" in paper[
        "caveats"
    ]
    assert table.calls == []


@pytest.mark.parametrize(("name", "label"), [("if-yolo-4", "Li et al."), ("aero-yolo-5", "TS4Net")])
def test_every_row_is_run_and_reconstructions_are_labelled(table, capsys, name, label):
    records = table.get_measured(name, "--run", "--out", "t.md", "t.tex")
    assert {record["source"] for record in records} == {"measured"}
    assert len(records) == len(papers.get_paper_table(name).rows)
    assert [record["model"] for record in records if "reconstruction" in record["qualifiers"]] == [label]
    for text in (Path("t.md").read_text("utf-8"), Path("t.tex").read_text("utf-8")):
        assert f"{label} (reconstruction" in text
    assert "is a reconstruction" in capsys.readouterr().out


def test_table_prints_without_data(capsys):
    assert main(["table", "aero-yolo-5"]) == 0
    assert "Nothing is measured" in capsys.readouterr().out


def test_paper_settings_are_comparable(table, benchmark_data):
    assert {record["comparable"] for record in table.get_measured("if-yolo-5", "--run")} == {"yes"}


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        (("--epochs", 299), "epochs 299 (paper: 300)"),
        (("--imgsz", 1024), "image size 1024 (paper: 640)"),
        (("--batch-size", 16), "batch size 16 (paper: 8)"),
        (("--cfg-options", "load_from=w.safetensors"), "changed by --cfg-options"),
    ],
)
def test_other_settings_are_not_comparable(table, benchmark_data, options, difference):
    record = table.get_measured("if-yolo-5", "--run", *options)[0]
    assert (record["comparable"], record["differences"]) == ("no", difference)


def test_the_same_images_with_other_labels_are_not_comparable(table, benchmark_data):
    next((table.data / "labels" / "val").iterdir()).write_text("")
    record = table.get_measured("if-yolo-5", "--run")[0]
    assert (record["source"], record["differences"]) == ("measured", "val objects 4 (paper: 6)")


def test_other_data_is_not_comparable(table, capsys):
    assert table.get_measured("if-yolo-5", "--run")[0]["differences"] == (
        "train images 3 (paper: 6471); train objects 6 (paper: 343205); "
        "val images 3 (paper: 548); val objects 6 (paper: 38759); other classes than those of VisDrone2019"
    )
    assert "ours†" in capsys.readouterr().out


def test_mean_and_std_are_over_the_finished_seeds(table):
    table("yolov8_s", "--run", "--seeds", 3)
    record = table("yolov8_s", "--seeds", 5)[0]
    assert (record["runs"], record["val_mAP50"], record["val_mAP50_std"]) == ("3", "50.0000", "10.0000")
    assert (record["params_m"], record["sizes_from"]) == ("2.0000", "run")


def test_quoted_scores_appear_only_under_the_papers_protocol(table):
    measured, paper = table("if-yolo-5", "--run", "--protocol", "coco")[:2]
    assert (measured["val_mAP50"], paper["val_mAP50"], paper["gflops"]) == ("37.0000", "", "28.7")


def test_scores_are_never_shown_under_a_split_that_the_data_lacks(table, write_dataset):
    shutil.rmtree(table.data)
    write_dataset(table.data, splits=("train", "test"))
    record = table.get_measured("if-yolo-5", "--run")[0]
    assert (record["val_mAP50"], record["test_mAP50"]) == ("", "40.0000")


def test_widest_table_fits_100_columns_without_truncation(table, capsys):
    table("if-yolo-5", "--run", "--seeds", 2)
    capsys.readouterr()
    table("if-yolo-3", "--seeds", 2)
    table("aero-yolo-6", "--seeds", 2)
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= 100
    assert output.count("45.0±7.1") == 5
    assert "…" not in output


def test_names_are_escaped_in_every_format(table, write_config, capsys):
    name = write_config("=a_b|[red]$%&<i>.py")
    assert table(name, "--out", "t.md", "t.tex")[0]["model"] == "'=a_b|[red]$%&<i>"
    assert "=a_b|[red]$%&<i>" in capsys.readouterr().out
    assert r"| =a\_b\|\[red\]\$%\&\<i\> |" in Path("t.md").read_text("utf-8")
    assert r"=a\_b\textbar{}{[}red{]}\$\%\&\textless{}i\textgreater{} &" in Path("t.tex").read_text("utf-8")


def test_markdown_and_latex_have_val_and_test_columns(table):
    table("if-yolo-1", "--run", "--out", "t.md", "t.tex")
    measured = ["YOLOv5-s", "ours†", *["40.0"] * 5, *["25.0"] * 5, "2.00", "3.0", "8.0", "125.0"]
    assert f"| {' | '.join(measured)} |" in Path("t.md").read_text("utf-8")
    assert " & ".join(measured).replace("†", r"$\dagger$") in Path("t.tex").read_text("utf-8")


def test_every_format_states_how_latency_was_measured(table):
    record = table("yolov8_s", "--run", "--out", "t.md", "t.tex")[0]
    assert (record["timed_on"], record["ms"]) == ("GPU A", "8.0000")
    for text in (record["latency_method"], Path("t.md").read_text("utf-8"), Path("t.tex").read_text("utf-8")):
        assert "eager float32 PyTorch" in text


def test_score_is_blank_unless_all_finished_seeds_have_it(table):
    table("yolov8_s", "--run", "--seeds", 2)
    Path(table.calls[-1]["json"]).unlink()
    record = table("yolov8_s", "--seeds", 2)[0]
    assert (record["runs"], record["val_mAP50"], record["test_mAP50"]) == ("2", "45.0000", "")
