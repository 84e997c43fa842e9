"""The wheel works outside the source tree."""

import os
import shutil
import subprocess
import sys
import zipfile

from uav_yolo.core.configs import list_shipped_configs

SCRIPT = """
import uav_yolo.training
from mmyolo.registry import MODELS
from uav_yolo.openmmlab.configs import load_config

config = load_config("configs/if_yolo_s_visdrone.py")
print(config.filename, sum(parameter.numel() for parameter in MODELS.build(config.model).parameters()))
"""


def test_wheel_contains_every_file_and_builds_a_model(repository, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    ignore_build_artifacts = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for directory in ("projects", "configs"):
        shutil.copytree(repository / directory, source / directory, ignore=ignore_build_artifacts)
    for file in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(repository / file, source)
    package_files = {path.relative_to(source / "projects") for path in source.glob("projects/**/*.*")}
    build_script = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
    subprocess.run([sys.executable, "-c", build_script, tmp_path], cwd=source, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)

    assert [path for path in package_files if not (site / path).exists()] == []
    assert set(list_shipped_configs()) <= {path.stem for path in site.glob("uav_yolo/configs/**/*.py")}
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True)
    assert output.split() == [str(site / "uav_yolo" / "configs" / "if_yolo_s_visdrone.py"), "10973593"]
