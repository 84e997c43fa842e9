"""Any supported data set as an MMEngine data set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path

import uav_yolo.openmmlab  # noqa: F401

# isort: split
import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.dataset import BaseDataset, DefaultSampler
from mmengine.structures import InstanceData
from mmyolo.registry import DATA_SAMPLERS, DATASETS

from uav_yolo.core.errors import UserError
from uav_yolo.core.letterbox import pad_to_stride, round_up_to_stride
from uav_yolo.datasets.reading import DataSet, open_dataset
from uav_yolo.datasets.store import ImageStore
from uav_yolo.datasets.table import BoxTable, trainable

_shared_dataset: ContextVar[tuple[Path, DataSet] | None] = ContextVar("shared_dataset", default=None)


@contextmanager
def share_dataset(data_root: Path, dataset: DataSet) -> Iterator[None]:
    """In this context each `DroneDataset` of `data_root` uses `dataset`, so a split is parsed and warned of once."""
    token = _shared_dataset.set((data_root, dataset))
    try:
        yield
    finally:
        _shared_dataset.reset(token)


@DATASETS.register_module()
class DroneDataset(BaseDataset):
    """One split, read as its makers ship it.

    With a `pipeline`, stock transforms get the usual `img_path` and `instances`. Without one, an item is the
    image from the store, scaled to `imgsz` and padded.

    Args:
        max_images: Use at most this many images, evenly spaced.

    Attributes:
        table: For "train" the boxes that can be learnt, otherwise all boxes as annotated.
        left_out: How many boxes "train" lost, by reason.
    """

    def __init__(
        self, data_root: str, split: str, imgsz: int, pipeline: Sequence[dict] = (), max_images: int | None = None
    ) -> None:
        shared = _shared_dataset.get()
        self.source = shared[1] if shared and shared[0] == Path(data_root) else open_dataset(Path(data_root))
        self.split = self.source.validation_split if split == "val" else split
        self.imgsz = imgsz
        self.table = self.source.read(self.split)
        if max_images:
            self.table = _sample_images(self.table, max_images)
        self.left_out: dict[str, int] = {}
        metainfo: dict[str, object] = {"classes": self.table.classes}
        if split == "train":
            self.table, self.left_out = trainable(self.table)
        else:
            metainfo["table"] = self.table
        if not self.table.is_object.any():
            raise UserError(f"The {self.split} split of {data_root} has no boxes. See: uav-yolo data check {data_root}")
        super().__init__(metainfo=metainfo, pipeline=list(pipeline), serialize_data=False, test_mode=split != "train")

    @cached_property
    def store(self) -> ImageStore:
        return ImageStore(self.table, self.imgsz)

    def load_data_list(self) -> list[dict]:
        sizes = self.table.sizes.tolist()
        return [
            {"img_id": index, "img_path": str(file), "width": width, "height": height}
            for index, (file, (width, height)) in enumerate(zip(self.table.images, sizes, strict=True))
        ]

    def get_data_info(self, idx: int) -> dict:
        info = super().get_data_info(idx)
        boxes, labels = self._get_objects(info["img_id"])
        info["instances"] = [
            {"bbox": box, "bbox_label": label, "ignore_flag": 0}
            for box, label in zip(boxes.tolist(), labels.tolist(), strict=True)
        ]
        return info

    def prepare_data(self, idx: int) -> dict:
        if self.pipeline.transforms:
            # mmyolo's Mosaic and MixUp draw further images from `dataset`.
            return self.pipeline({**self.get_data_info(idx), "dataset": self})
        info = self.data_list[idx]
        sample = pack_image(self.store[idx], (info["height"], info["width"]))
        boxes, labels = self._get_objects(idx)
        sample["data_samples"].set_metainfo({"img_id": idx, "img_path": info["img_path"]})
        sample["data_samples"].gt_instances = InstanceData(
            bboxes=torch.tensor(boxes, dtype=torch.float32), labels=torch.tensor(labels)
        )
        return sample

    def get_input_shape(self, index: int) -> tuple[int, ...]:
        return tuple(map(round_up_to_stride, self.store.sizes[index].tolist()))

    def _get_objects(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self.table.rows(index)
        is_object = self._is_object[rows]
        return self.table.boxes[rows][is_object], self.table.labels[rows][is_object]

    @cached_property
    def _is_object(self) -> np.ndarray:
        return self.table.is_object


def _sample_images(table: BoxTable, max_count: int) -> BoxTable:
    """Evenly spaced images, of which at least one has an object if `table` has any."""
    indices = np.linspace(0, len(table) - 1, min(max_count, len(table))).round().astype(int)
    labelled_indices = table.image_indices[table.is_object]
    if len(labelled_indices) and not np.isin(indices, labelled_indices).any():
        indices[0] = labelled_indices[0]
    return table.select_images(indices)


def pack_image(resized: np.ndarray, original_shape: tuple[int, int]) -> dict:
    """A scaled BGR image as the item that any MMDetection model predicts on."""
    height, width = resized.shape[:2]
    scale_factor = width / original_shape[1], height / original_shape[0]
    metainfo = {"ori_shape": original_shape, "img_shape": (height, width), "scale_factor": scale_factor}
    return {
        "inputs": torch.from_numpy(pad_to_stride(resized)).permute(2, 0, 1),
        "data_samples": DetDataSample(metainfo=metainfo),
    }


@DATA_SAMPLERS.register_module()
class SameShapeBatchSampler:
    """Batches images of one padded shape, so that no image's result depends on the others in its batch."""

    def __init__(self, sampler: DefaultSampler, batch_size: int) -> None:
        self.sampler = sampler
        self.batch_size = batch_size

    def __iter__(self) -> Iterator[list[int]]:
        by_shape = defaultdict(list)
        for index in self.sampler:
            by_shape[self.sampler.dataset.get_input_shape(index)].append(index)
        for indices in by_shape.values():
            for start in range(0, len(indices), self.batch_size):
                yield indices[start : start + self.batch_size]

    def __len__(self) -> int:
        return sum(1 for _ in self)
