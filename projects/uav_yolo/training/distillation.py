"""A trained model whose outputs are soft targets for a new one."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from uav_yolo.core.errors import UserError
from uav_yolo.models.adapters import DetectorAdapter, create_adapter
from uav_yolo.models.preprocessor import to_network_input
from uav_yolo.weights.files import read_weights
from uav_yolo.weights.loading import fold_batch_norm, load_model


class Teacher:
    """Called on a batch of BGR bytes, it returns the raw outputs of its head."""

    def __init__(self, path: Path, student: DetectorAdapter, classes: Sequence[str]) -> None:
        weights = read_weights(path)
        adapter = create_adapter(fold_batch_norm(load_model(weights)))
        layouts = [_get_output_layout(each) for each in (adapter, student) if each.supports_capture]
        if len(layouts) != 2 or layouts[0] != layouts[1] or weights.card.classes != list(classes):
            raise UserError(
                f"{path} cannot be this model's teacher. Both need SparseYOLOv8Head, the same strides, distance bins "
                "and classes, and both upright or both oriented boxes."
            )
        self._model = adapter.model.to(next(student.model.parameters()).device)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self._model.bbox_head(self._model.extract_feat(to_network_input(images)))


def _get_output_layout(adapter: DetectorAdapter) -> tuple[list[int], int, bool]:
    head = adapter.model.bbox_head
    return list(head.featmap_strides), head.reg_preds[0][-1].out_channels, head.oriented
