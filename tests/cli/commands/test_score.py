import json
import shutil

import pytest
from PIL import Image

from uav_yolo.cli import main

CASES = ["val40", "perfect150", "ignored_region", "others", "empty_images", "absent_class", "over500"]
TRUE_POSITIVE = "10,10,20,20,0.9,4,-1,-1\n"
FALSE_POSITIVE = "50,50,20,20,0.1,4,-1,-1\n"


@pytest.fixture
def split_directory(tmp_path):
    """Two images, each with one car that is detected."""
    for directory in ("annotations", "results", "images"):
        (tmp_path / directory).mkdir()
    for stem in "ab":
        (tmp_path / "annotations" / f"{stem}.txt").write_text("10,10,20,20,1,4,0,0\n")
        (tmp_path / "results" / f"{stem}.txt").write_text(TRUE_POSITIVE + FALSE_POSITIVE)
        Image.new("RGB", (100, 80)).save(tmp_path / "images" / f"{stem}.png")
    return tmp_path


@pytest.fixture
def run_score(tmp_path, capsys):
    """Returns the scores, or None if the command failed, and its terminal output."""

    def run_score(directory, *options):
        output = tmp_path / "scores.json"
        output.unlink(missing_ok=True)
        directory_options = ["--annotations", directory / "annotations", "--results", directory / "results"]
        status = main(["score", *map(str, [*directory_options, "--json", output, *options])])
        assert output.exists() == (status == 0)
        return None if status else json.loads(output.read_text()), "".join(capsys.readouterr())

    return run_score


@pytest.mark.parametrize("name", CASES)
def test_scores_match_the_reference_evaluators(shared, run_score, name):
    case = shared / "evaluation" / "cases" / name
    scores, _ = run_score(case, "--sizes", case / "sizes.json")
    expected = json.loads((case / "expected.json").read_text())
    assert scores.keys() == expected.keys()
    for protocol, metrics in expected.items():
        per_class = metrics.pop("per_class_mAP50")
        assert scores[protocol].pop("per_class_mAP50") == pytest.approx(per_class, abs=1e-4)
        assert scores[protocol] == pytest.approx(metrics, abs=1e-4)


def test_sizes_come_from_the_images_beside_the_annotations(split_directory, run_score):
    # Clipped to the image's width of 100, this box is a true positive for the one protocol that clips.
    (split_directory / "annotations/a.txt").write_text("80,10,20,20,1,4,0,0\n")
    (split_directory / "results/a.txt").write_text("80,10,90,20,0.5,4,-1,-1\n")
    scores, terminal_output = run_score(split_directory)
    assert (scores["visdrone"]["mAP50"], scores["ultralytics_8_1"]["mAP50_95"]) == pytest.approx((0.5, 0.995))
    assert "Images: 2  Objects: 2  Detections: 3" in terminal_output
    assert "note" not in terminal_output


def test_windows_and_macos_file_conventions_are_accepted(split_directory, run_score):
    expected, _ = run_score(split_directory)
    (split_directory / "results/a.txt").write_bytes(
        ("\ufeff" + TRUE_POSITIVE + "\n" + FALSE_POSITIVE).replace("\n", "\r\n").encode()
    )
    (split_directory / "results/a.txt").rename(split_directory / "results/a.TXT")
    (split_directory / "annotations/._a.txt").write_bytes(b"\0\5\26\7")
    assert run_score(split_directory)[0] == expected


def test_cap_option_is_applied_and_reported(split_directory, run_score):
    scores, terminal_output = run_score(split_directory, "--cap", 750)
    assert scores["coco"]["AR750"] == 1
    assert "Detection cap 750 750 750 750" in " ".join(terminal_output.split())


def test_missing_result_file_is_rejected_unless_allowed(split_directory, run_score):
    (split_directory / "results/b.txt").unlink()
    scores, terminal_output = run_score(split_directory)
    assert scores is None
    assert "no result file for b." in terminal_output and "--allow-missing" in terminal_output
    scores, terminal_output = run_score(split_directory, "--allow-missing")
    assert scores["visdrone"]["mAP50"] == 0.5
    assert "note: There is no result file for b" in terminal_output


@pytest.mark.parametrize(
    ("stem", "text", "ar1", "note"),
    [
        ("c", TRUE_POSITIVE, 1, "no annotation file for c"),
        ("a", FALSE_POSITIVE + TRUE_POSITIVE, 0.5, "rows for a are not in descending score"),
        ("a", TRUE_POSITIVE + "1,1,5,5,0.1,0,-1,-1", 1, "add 1 to every category"),
        ("a", TRUE_POSITIVE.replace("0.9", "90"), 1, "outside 0 to 1"),
    ],
)
def test_suspicious_results_produce_a_note(split_directory, run_score, stem, text, ar1, note):
    (split_directory / "results" / f"{stem}.txt").write_text(text)
    scores, terminal_output = run_score(split_directory)
    assert (scores["visdrone"]["AR1"], scores["coco"]["AR1"], scores["visdrone"]["mAP50"]) == (ar1, 1, 1)
    assert note in terminal_output


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda split_directory: shutil.rmtree(split_directory / "results"), "results is not a directory"),
        (
            lambda split_directory: [file.unlink() for file in split_directory.glob("annotations/*")],
            "contains no .txt file",
        ),
        (
            lambda split_directory: [file.rename(f"{file}.txt") for file in sorted(split_directory.glob("results/*"))],
            "same split",
        ),
        (lambda split_directory: shutil.rmtree(split_directory / "images"), "Specify --sizes"),
        (lambda split_directory: (split_directory / "images/b.png").unlink(), "no image for b"),
        (
            lambda split_directory: Image.new("RGB", (8, 8)).save(split_directory / "images/b.png"),
            "b is 8 wide and 8 high",
        ),
        (lambda split_directory: (split_directory / "annotations/a.txt").write_text(TRUE_POSITIVE), "not swapped"),
        (
            lambda split_directory: (split_directory / "results/a.txt").write_text("3 0.5 0.5 0.1 0.1 0.9"),
            "a.txt, line 1",
        ),
        (
            lambda split_directory: (split_directory / "results/a.txt").write_text(TRUE_POSITIVE + "1,1,nan,5,0.1,4"),
            "a.txt, line 2",
        ),
        (
            lambda split_directory: (split_directory / "results/a.txt").write_text("30,30,-20,-20,0.9,4"),
            "negative size",
        ),
    ],
)
def test_invalid_input_is_rejected(split_directory, run_score, corrupt, message):
    corrupt(split_directory)
    scores, terminal_output = run_score(split_directory)
    assert scores is None
    assert message in terminal_output


@pytest.mark.parametrize(
    "sizes",
    ["{", pytest.param("[" * 200_000, id="nested"), "[]", '{"a": [100, 80]}', '{"a": [100, 80], "b": [0, "80"]}'],
)
def test_invalid_sizes_file_is_rejected(split_directory, run_score, sizes):
    (split_directory / "sizes.json").write_text(sizes)
    scores, terminal_output = run_score(split_directory, "--sizes", split_directory / "sizes.json")
    assert scores is None
    assert "sizes.json" in terminal_output and "[width, height]" in terminal_output


@pytest.mark.parametrize(
    ("result_row", "is_scored", "message"),
    [
        ("{left},10,2,20,0.9,5\n", False, "it detects car as van"),
        ("{left},50,2,20,0.9,4\n", True, "original images' pixels"),
        ("", True, "no detections in 1 of 2 images"),
    ],
)
def test_results_that_disagree_with_the_annotations_are_reported(
    split_directory, run_score, result_row, is_scored, message
):
    lefts = range(0, 100, 2)
    (split_directory / "annotations/a.txt").write_text("".join(f"{left},10,2,20,1,4,0,0\n" for left in lefts))
    (split_directory / "results/a.txt").write_text("".join(result_row.format(left=left) for left in lefts))
    scores, terminal_output = run_score(split_directory)
    assert (scores is not None) == is_scored
    assert message in " ".join(terminal_output.split())
