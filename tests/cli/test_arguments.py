import sys
from pathlib import Path

import pytest

from uav_yolo.cli import main
from uav_yolo.cli.arguments import import_modules
from uav_yolo.core.errors import UserError

COMMANDS = [
    *(f"detect b.jpg --{option}" for option in ("json", "csv")),
    *(f"test yolov8_n w.pth --{option}" for option in ("json", "coco-results")),
    "score --annotations a --results r --json",
    "models --json",
    "data check flights --json",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_result_replaces_an_input_file(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = dict.fromkeys(
        ("a.JPG", "a.mp4", "a.dng", "a.safetensors", "a.py", "data.yaml", "a.txt", "a.xml"), "original"
    )
    for name, content in (files | {"instances.json": '{"annotations": []}'}).items():
        Path(name).write_text(content)
        with pytest.raises(SystemExit):
            main([*command.split(), name])
        assert f": {name} " in capsys.readouterr().err
        assert Path(name).read_text() == content


@pytest.mark.parametrize("option", ["--coco", "--mot"])
def test_label_outputs_replace_no_existing_file(option, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("b.jpg", "c.mp4", "a.txt", "a.xml", "instances.json"):
        Path(name).write_text("original")
    for name in ("a.txt", "a.xml", "instances.json"):
        assert main(["detect", "b.jpg", "c.mp4", option, name]) == 1
        assert f"{option} would overwrite {name}" in capsys.readouterr().err
        assert Path(name).read_text() == "original"
    with pytest.raises(SystemExit):
        main(["detect", "b.jpg", "c.mp4", option, "d.jpg"])


def test_scores_do_not_replace_the_sizes(tmp_path, capsys):
    sizes = str(tmp_path / "sizes.json")
    assert main(["score", "--annotations", "a", "--results", "r", "--sizes", sizes, "--json", sizes]) == 1
    assert "overwrite the input" in capsys.readouterr().err


@pytest.mark.parametrize("argument", ["my_blocks", "my_blocks.py", "./my_blocks.py"])
def test_import_takes_a_module_name_or_a_path(argument, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_blocks.py").write_text("with open('imports.txt', 'a') as file:\n    file.write('1')")
    import_modules([argument, "my_blocks", str(tmp_path / "my_blocks.py")])
    del sys.modules["my_blocks"]
    assert Path("imports.txt").read_text() == "1"


@pytest.mark.parametrize(
    ("argument", "message"),
    [("missing.py", "no file"), ("json.py", "another module is named json"), ("broken.py", "invalid syntax")],
)
def test_failed_import_names_the_cause(argument, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("json.py").touch()
    Path("broken.py").write_text("class")
    with pytest.raises(UserError, match=message):
        import_modules([argument])
