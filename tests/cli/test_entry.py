import json
import os
import subprocess
import sys

import pytest

from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.core.zoo import read_zoo


def test_results_are_saved_when_stdout_is_a_closed_pipe(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "uav_yolo", "models", "--json", tmp_path / "models.json"]
    assert subprocess.run(command, stdout=writer).returncode == 0
    os.close(writer)
    assert len(json.loads((tmp_path / "models.json").read_text())) == len(read_zoo())


def test_a_user_error_has_a_traceback_only_on_request(capsys):
    assert main(["models", "unknown-model"]) == 1
    assert capsys.readouterr().err.count("\n") == 1
    with pytest.raises(UserError):
        main(["--traceback", "models", "unknown-model"])
