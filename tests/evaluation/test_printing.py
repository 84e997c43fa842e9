import pytest

from uav_yolo.core.terminal import console
from uav_yolo.evaluation.printing import print_scores
from uav_yolo.evaluation.protocols import PER_CLASS, PROTOCOLS


@pytest.fixture
def format_scores(capsys, monkeypatch):
    """Prints on 80 columns and returns the lines, with runs of spaces reduced to one."""
    monkeypatch.setattr(console, "_width", 80)

    def print_and_capture(*arguments):
        print_scores(*arguments)
        lines = capsys.readouterr().out.splitlines()
        assert max(map(len, lines)) <= 80
        return [" ".join(line.split()) for line in lines]

    return print_and_capture


def test_protocols_are_columns_with_their_caps(format_scores):
    scores = {name: {"mAP50_95": 0.25, PER_CLASS: {"car": 1.0}} for name in PROTOCOLS}
    scores["coco"] |= {"AR1": 0.5, "mAP_s": 0.125}
    assert {
        "Score (%) visdrone coco ultralytics ultralytics_8_1",
        "mAP50-95 25.00 25.00 25.00 25.00",
        "AR1 - 50.00 - -",
        "Detection cap 500 500 300 300",
        "car 100.00 100.00 100.00 100.00",
        "small, to 32x32 12.50",
    } <= set(format_scores(scores))


def test_one_protocol_with_its_own_cap(format_scores):
    lines = format_scores({"coco": {"mAP50": 0.5, PER_CLASS: {"car": 0.5}}}, 1000)
    assert {"Score (%) coco", "Detection cap 1000", "car 50.00"} <= set(lines)
    assert not any("size" in line or "visdrone" in line for line in lines)


def test_class_names_are_neither_truncated_nor_parsed_as_markup(format_scores):
    names = ["[bold]van[/x] :car:", "z" * 90]
    lines = format_scores({name: {"mAP50": 0.5, PER_CLASS: dict.fromkeys(names, 0.5)} for name in PROTOCOLS})
    assert "[bold]van[/x] :car: 50.00 50.00 50.00 50.00" in lines
    assert "".join(lines[lines.index("mAP50 by class " + " ".join(PROTOCOLS)) :]).count("z") == 90


def test_a_split_without_objects_has_no_scores(format_scores):
    assert "no object" in format_scores({"coco": {PER_CLASS: {}}})[0]
