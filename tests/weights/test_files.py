import os

import pytest
import torch
from torch import nn

from uav_yolo.core.errors import UserError
from uav_yolo.weights.card import METADATA_KEY, ModelCard
from uav_yolo.weights.files import Weights, load_weights_strict, read_weights

CARD = ModelCard("linear", {}, ["car"], 64)


def test_checkpoint_is_read_as_its_ema_weights(tmp_path):
    checkpoint = {"state_dict": {"bias": torch.zeros(1)}, "averaged": {"bias": torch.ones(1)}}
    torch.save({METADATA_KEY: CARD.to_json(), **checkpoint}, tmp_path / "last.pth")
    weights = read_weights(tmp_path / "last.pth")
    assert (weights.card, weights.tensors["bias"].item()) == (CARD, 1)


def test_checkpoint_executes_no_code(tmp_path):
    class CreatesDirectoryWhenUnpickled:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    torch.save({METADATA_KEY: CARD.to_json(), "averaged": CreatesDirectoryWhenUnpickled()}, tmp_path / "last.pth")
    with pytest.raises(UserError, match="unsafe to load"):
        read_weights(tmp_path / "last.pth")
    assert not (tmp_path / "executed").exists()


def test_one_mismatched_shape_loads_no_tensor(tmp_path):
    model = nn.Linear(2, 1)
    original_bias = model.bias.item()
    weights = Weights(CARD, {"weight": torch.zeros(1, 3), "bias": torch.tensor([7.0])}, tmp_path)
    with pytest.raises(UserError, match="such as weight"):
        load_weights_strict(model, weights)
    assert model.bias.item() == original_bias
