"""Runs the files and commands that docs/new-block.md prints."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from uav_yolo.datasets.scenes import write_scenes

# The function shortens the table's runs, since a later option overrides an earlier one.
SHELL_PREAMBLE = f"""
set -e
uav-yolo() {{
    if [ "$1" = table ]; then set -- "$@" --epochs 1 --imgsz 64 --batch-size 2 --device cpu; fi
    {shlex.quote(sys.executable)} -m uav_yolo "$@"
}}
"""


@pytest.mark.skipif(os.name != "posix", reason="runs a shell script")
def test_the_page_ends_in_a_table_of_three_seeds(repository):
    markdown = (repository / "docs" / "new-block.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"Save this as `(.+?)`.*?```python\n(.*?)```", markdown, re.DOTALL):
        Path(name).write_text(text)
    write_scenes(Path("data/visdrone"), {"train": 2, "val": 1})
    script = SHELL_PREAMBLE + "".join(re.findall(r"```sh\n(.*?)```", markdown, re.DOTALL))
    process = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr

    lines = [line for line in Path("table.md").read_text(encoding="utf-8").splitlines() if line.startswith("|")]
    header, _separator, *cells_by_row = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in lines)
    rows = [dict(zip(header, cells, strict=True)) for cells in cells_by_row]
    labels = [cells[0] for cells in cells_by_row]
    assert labels == ["YOLOv8-n", "YOLO11-n", "RTMDet-tiny (NMS IoU 0.65, AdamW at lr 0.002)", "Ours"]
    assert [row["n"] for row in rows] == ["3"] * 4
    assert all(all(cells) for cells in cells_by_row[1:])
    assert "RTMDet-tiny" in Path("table.tex").read_text(encoding="utf-8")
    assert Path("chart.pdf").read_bytes().startswith(b"%PDF")
