"""`requirements-edge.txt` lists every dependency that `detect` imports for an ONNX file."""

import importlib.metadata
import subprocess
import sys
import tomllib

import av
import numpy as np
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from uav_yolo.core.extras import is_installed

SCRIPT = """
import sys
blocked_modules, arguments = sys.argv[1].split(","), sys.argv[2:]
sys.modules.update(dict.fromkeys(blocked_modules))
from uav_yolo.cli import main
sys.exit(main(arguments))
"""


def parse_names(requirements):
    return {canonicalize_name(Requirement(requirement).name).removesuffix("-headless") for requirement in requirements}


def list_omitted_modules(repository):
    """The top-level modules of the package's dependencies and extras that an edge device lacks."""
    project = tomllib.loads((repository / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [requirement for group in project["optional-dependencies"].values() for requirement in group]
    lines = (repository / "requirements-edge.txt").read_text("utf-8").splitlines()
    edge_names = parse_names(line for line in lines if not line.startswith("#"))
    omitted_names = parse_names(project["dependencies"] + extras) - edge_names - {"uav-yolo"}
    if is_installed("onnxruntime"):
        omitted_names.add("openvino")
    distributions = importlib.metadata.packages_distributions()
    return [module for module, names in distributions.items() if parse_names(names) <= omitted_names]


def test_detect_writes_every_result_with_the_edge_requirements(repository, tmp_path):
    omitted_modules = list_omitted_modules(repository)
    assert {"torch", "yaml"} <= set(omitted_modules)
    pixels = np.zeros((64, 64, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.jpg")
    with av.open(tmp_path / "flight.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, width=64, height=64)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)) + stream.encode())
    weights = next(repository.glob("tests/inference/version_1/*.onnx"))
    outputs = dict(json="a.json", csv="a.csv", geojson="a.geojson", html="a.html", coco="b.json", yolo="labels")

    command = [sys.executable, "-c", SCRIPT, ",".join(omitted_modules), "detect", "--weights", weights]
    options = [f"--{name}={path}" for name, path in outputs.items()]
    for arguments in (["photo.jpg", *options], ["flight.mp4"]):
        process = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stderr
    assert [path for path in outputs.values() if not (tmp_path / path).exists()] == []


def test_another_command_names_the_full_install(repository, tmp_path):
    command = [sys.executable, "-c", SCRIPT, ",".join(list_omitted_modules(repository)), "train", "uav_yolo_n"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert process.stderr.startswith("error: This command needs")
