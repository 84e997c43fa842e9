"""Follows docs/adding-a-module.md, with the files that it prints."""

import inspect
import re
import shutil

import torch

from uav_yolo.models import layers
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config


def test_one_file_and_one_config_make_a_model(repository, tmp_path, monkeypatch):
    markdown = (repository / "docs" / "adding-a-module.md").read_text()
    files = dict(re.findall(r"Save this as `(.+?)`.*?```python\n(.*?)```", markdown, re.DOTALL))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    module_file, config_file = (tmp_path / name for name in files)
    shutil.copytree(repository / "configs" / "_base_", tmp_path / "configs" / "_base_")

    monkeypatch.setattr(layers, "__path__", [*layers.__path__, str(module_file.parent)])
    exec(inspect.getsource(layers), vars(layers))  # As on start-up; `reload` would reset the path.

    model = build_model(load_config(config_file).model)
    assert type(model.backbone.D3).__name__ == "SpaceToDepth"
    targets = {"bboxes_labels": torch.tensor([[0.0, 3, 8, 8, 40, 40]])}
    sum(model.loss(torch.rand(2, 3, 64, 64), targets).values()).backward()
    assert all(parameter.grad.any() for parameter in model.backbone.D3.parameters())
