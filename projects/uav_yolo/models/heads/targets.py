"""The target boxes of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor


class Capacity(NamedTuple):
    """Upper bounds that give the assigner fixed tensor shapes, so that it never waits for the device."""

    pairs: int
    boxes_per_image: int


class Targets(NamedTuple):
    """All boxes of a batch.

    Attributes:
        rows: (n, 6) floats, `image, label, x1, y1, x2, y2`, in order of image. With a capacity, the rows may
            end in padding: empty boxes whose image is the batch size. A negative label marks an ignored region.
            For an oriented model five more columns hold the oriented box that `x1, y1, x2, y2` encloses.
        capacity: If None, the assigner reads the sizes it needs from the tensors.
        teacher: Another model's raw outputs for the batch, as soft targets.
    """

    rows: Tensor
    capacity: Capacity | None = None
    teacher: tuple[Tensor, Tensor] | None = None

    @classmethod
    def from_data_samples(cls, data_samples: dict | Sequence[DetDataSample]) -> Targets:
        """From a batch in MMYOLO's collated form, or in MMDetection's form of one sample for each image."""
        if isinstance(data_samples, dict):
            return cls(data_samples["bboxes_labels"], data_samples.get("capacity"), data_samples.get("teacher"))
        rows = []
        for image, sample in enumerate(data_samples):
            labels = sample.gt_instances.labels.float()[:, None]
            boxes = get_box_tensor(sample.gt_instances.bboxes)
            rows.append(torch.cat([torch.full_like(labels, image), labels, boxes], dim=1))
        return cls(torch.cat(rows))

    @property
    def images(self) -> Tensor:
        return self.rows[:, 0].long()

    @property
    def is_object(self) -> Tensor:
        return self.rows[:, 1] >= 0

    @property
    def labels(self) -> Tensor:
        return self.rows[:, 1].long().clamp(min=0)

    @property
    def boxes(self) -> Tensor:
        """The objects' boxes. An ignored region reads as padding."""
        return self.rows[:, 2:6] * self.is_object[:, None]

    @property
    def oriented_boxes(self) -> Tensor:
        """The objects' (n, 5) oriented boxes, in any equivalent form. An ignored region reads as padding."""
        return self.rows[:, 6:] * self.is_object[:, None]

    @property
    def ignored_regions(self) -> Tensor:
        """The boxes of the ignored regions. An object reads as padding."""
        return self.rows[:, 2:6] * ~self.is_object[:, None]
