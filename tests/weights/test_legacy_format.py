"""The reader of PyTorch's legacy format, and corrupt checkpoints in either format."""

import pickle
import random
import tracemalloc

import pytest
import torch

from uav_yolo.core.errors import UserError
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.legacy_format import DTYPE_BY_STORAGE_CLASS, HEADER
from uav_yolo.weights.pickled_models import load_inertly

CONFIG_TEMPLATE = """
model = dict(type='RTMDet', bbox_head=dict(num_classes={class_count}), test_cfg={test_cfg})
test_dataloader = dict(dataset=dict(pipeline={pipeline}))
"""
CONFIG_VALUES = {"class_count": "1", "test_cfg": "dict(score_thr=0.05)", "pipeline": "[dict(type='Resize', scale=64)]"}


def save_checkpoint(path, is_zip, **config_values):
    meta = {"cfg": CONFIG_TEMPLATE.format(**CONFIG_VALUES | config_values), "CLASSES": ["car"]}
    checkpoint = {"meta": meta, "state_dict": {"backbone.weight": torch.ones(2, 3)}}
    torch.save(checkpoint, path, _use_new_zipfile_serialization=is_zip)
    return path


def test_views_of_shared_storages_are_restored_for_every_dtype(tmp_path):
    expected = {"parameter": torch.nn.Parameter(torch.rand(3)), "empty": torch.zeros(0, 4), "scalar": torch.tensor(7)}
    for dtype in DTYPE_BY_STORAGE_CLASS.values():
        base = (torch.arange(24).reshape(4, 6) % 7).to(dtype)
        expected[str(dtype)] = [base[1:, 2::2], base, base.T, base[3, 1:2].expand(2, 5)]
    torch.save(expected, tmp_path / "weights.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(pickle.UnpicklingError, match="weights_only"):  # Otherwise the reader could be deleted.
        torch.load(tmp_path / "weights.pth", weights_only=True)
    torch.testing.assert_close(load_inertly(tmp_path / "weights.pth"), expected, rtol=0, atol=0)


@pytest.mark.parametrize("opcode", [pickle.LONG_BINPUT, pickle.BINUNICODE, pickle.BINBYTES, pickle.BYTEARRAY8])
def test_corrupt_length_allocates_nothing(opcode, tmp_path):
    (tmp_path / "weights.pth").write_bytes(HEADER + pickle.NONE + opcode + (2**24).to_bytes(8, "little") + pickle.STOP)
    tracemalloc.start()
    try:
        with pytest.raises((ValueError, pickle.UnpicklingError)):
            load_inertly(tmp_path / "weights.pth")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**20


@pytest.mark.parametrize("is_zip", [False, True])
def test_mutated_checkpoint_gives_weights_or_a_user_error(is_zip, tmp_path):
    path = save_checkpoint(tmp_path / "weights.pth", is_zip)
    content, generator, is_readable = path.read_bytes(), random.Random(0), set()
    for _ in range(100):
        index = generator.randrange(len(content))
        tail = content[index + 1 :] if generator.random() < 0.8 else b""
        path.write_bytes(content[:index] + generator.randbytes(1) + tail)
        try:
            is_readable.add(len(read_weights(path).card.classes) == 1)
        except UserError:
            is_readable.add(None)
    assert is_readable == {True, None}


@pytest.mark.parametrize(
    "config_values",
    [{"class_count": "[1]"}, {"class_count": "'one'"}, {"pipeline": "[None]"}, {"pipeline": "3"}],
    ids=str,
)
def test_config_value_of_the_wrong_type_is_a_user_error(config_values, tmp_path):
    with pytest.raises(UserError, match=r"weights\.pth"):
        read_weights(save_checkpoint(tmp_path / "weights.pth", is_zip=True, **config_values))
