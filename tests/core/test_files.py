import errno
import os

import pytest

from uav_yolo.core.errors import UserError
from uav_yolo.core.files import atomic_write, check_output_paths, escape_csv_cell, write_text


def test_failed_write_keeps_the_previous_file_and_names_it(tmp_path):
    path = tmp_path / "results" / "scores.json"
    write_text(path, "previous")
    with pytest.raises(OSError) as error_info, atomic_write(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert error_info.value.filename == str(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "previous"


@pytest.mark.parametrize(
    ("output_names", "message"),
    [
        (["hard_link.txt"], "would overwrite the input"),
        (["."], "is a directory"),
        (["input.txt/nested/output.txt"], "input.txt is not a directory"),
        (["output.txt", "OUTPUT.txt"], "Two results"),
    ],
)
def test_conflicting_output_paths_are_rejected(tmp_path, output_names, message):
    input_path = tmp_path / "input.txt"
    input_path.touch()
    os.link(input_path, tmp_path / "hard_link.txt")
    check_output_paths([tmp_path / "new" / "output.txt", None], [input_path, None])
    with pytest.raises(UserError, match=message):
        check_output_paths([tmp_path / name for name in output_names], [input_path])


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_only_formulas_are_escaped(formula):
    assert escape_csv_cell(formula) == f"'{formula}"
    assert escape_csv_cell(f"car {formula}") == f"car {formula}"
