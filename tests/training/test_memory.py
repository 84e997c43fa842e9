"""Memory does not grow with the number of boxes, or with the number of epochs."""

import gc
import os
import sys
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import uav_yolo
from uav_yolo.models.heads import SparseYOLOv8Head
from uav_yolo.models.heads.grid import make_square_levels
from uav_yolo.models.heads.targets import Targets


class LargestTensor(TorchDispatchMode):
    nbytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        sizes = [leaf.untyped_storage().nbytes() for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
        self.nbytes = max([self.nbytes, *sizes])
        return result


def test_1000_boxes_an_image_all_count_and_need_no_tensor_larger_than_the_heads_output():
    torch.manual_seed(0)
    strides = [4, 8, 16, 32]
    head = SparseYOLOv8Head([8] * 4, strides, num_classes=10, assigner={"_scope_": "mmyolo"})
    levels = make_square_levels(640, strides)
    start = torch.cartesian_prod(torch.arange(40) * 16.0, torch.arange(25) * 24.0).repeat(2, 1)
    targets = Targets(torch.column_stack([torch.arange(2000) // 1000, torch.zeros(2000), start, start + 15]))
    logits, distances = torch.zeros(2, 34_000, 10), torch.randn(2, 34_000, 64).requires_grad_()
    with LargestTensor() as largest:
        sum(head.compute_losses(logits, distances, levels, targets).values()).backward()
    assert largest.nbytes <= distances.nbytes

    has_gradient = distances.grad[:, : 160 * 160].abs().sum(dim=2).view(2, 160, 160) > 0
    boxes_with_a_positive = has_gradient[:, :150].view(2, 25, 6, 40, 4).any(dim=(2, 4))
    assert boxes_with_a_positive.all()


def read_proportional_memory(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own = next(line for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines() if line.startswith("Pss:"))
    return int(own.split()[1]) + sum(map(read_proportional_memory, children))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("config", ["tiny", "ssdlite_mobilenetv2"])
def test_memory_stops_growing(config, tiny_config, scenes, tmp_path):
    class MemoryMonitor(Hook):
        def before_train(self, runner):
            self.memory, self.tensors = [], []

        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            # Mid-epoch, while a stock pipeline's two workers are alive.
            if batch_idx == 0:
                self.memory.append(read_proportional_memory(os.getpid()))

        def after_epoch(self, runner, metrics):
            gc.collect()
            self.tensors.append(sum(type(value) is torch.Tensor for value in gc.get_objects()))

    options = dict(data=scenes, epochs=5, imgsz=64, batch_size=4, work_dir=tmp_path)
    uav_yolo.train(tiny_config if config == "tiny" else config, hooks=[monitor := MemoryMonitor()], **options)
    assert monitor.memory[4] <= 1.1 * monitor.memory[1]
    assert monitor.tensors[4] == monitor.tensors[1]
