import json
import subprocess
import sys
from dataclasses import replace

from uav_yolo.cli import main
from uav_yolo.core.zoo import read_zoo
from uav_yolo.weights.files import read_weights, write_weights
from uav_yolo.weights.paths import DEFAULT_WEIGHTS


def test_lists_counted_figures_beside_quoted_ones(tmp_path, capsys):
    assert main(["models", "--json", str(tmp_path / "zoo.json")]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["if_yolo_s", "10,973,593", "46.5", "11.83", "47.5"] in rows
    assert ["yolov5_n", "1,777,447", "4.2", "-", "-"] in rows

    records = json.loads((tmp_path / "zoo.json").read_text())
    assert [model["name"] for model in records] == list(read_zoo())
    assert records[0] == {"name": "if_yolo_s", "params": 10_973_593, "gflops": 46.52}


def test_text_argument_filters_the_list(capsys):
    assert main(["models", "RCNN"]) == 0
    output = capsys.readouterr().out
    assert "cascade_rcnn_r50_fpn is counted with 2,000 proposals" in output
    assert "if_yolo" not in output

    assert main(["models", "detr"]) == 1
    assert "'detr'" in capsys.readouterr().err


def test_reconstructions_are_labelled(tmp_path, capsys):
    assert main(["models", "ts4net", "--json", str(tmp_path / "zoo.json")]) == 0
    assert "ts4net_r50 is a reconstruction" in capsys.readouterr().out
    assert "reconstruction" in json.loads((tmp_path / "zoo.json").read_text())[0]["note"]


def test_commands_that_open_a_reconstructions_weights_label_it(visdrone_sample, tmp_path, capsys, monkeypatch):
    card, tensors, *_ = read_weights(DEFAULT_WEIGHTS)
    monkeypatch.chdir(tmp_path)
    write_weights(tmp_path / "li.safetensors", replace(card, name="li_yolov8_s_visdrone"), tensors)
    for command, *options in ("test", f"--data={visdrone_sample}", "--imgsz=128"), ("export", "--out=li.onnx"):
        assert main([command, "li.safetensors", *options]) == 0
        assert "li_yolov8_s is a reconstruction" in capsys.readouterr().out


def test_listing_does_not_load_torch():
    script = "import sys; from uav_yolo.cli import main; main(['models']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
