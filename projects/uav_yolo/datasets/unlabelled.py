"""Images without labels, on which only a teacher provides targets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import list_images, read_image_size
from uav_yolo.core.oriented import convert_xyxy_to_oriented
from uav_yolo.datasets.reading import DataSet
from uav_yolo.datasets.table import IGNORED_REGION, BoxTable


def list_unlabelled_images(directory: Path, data: DataSet) -> list[Path]:
    """The images in `directory`, at any depth. None may be a file of the validation split of `data`."""
    images = list_images(directory, recursive=True) if directory.is_dir() else []
    if not images:
        raise UserError(f"train_cfg.unlabelled is {directory}, which is not a directory with images.")
    validation_images = {image.resolve() for image in data.read(data.validation_split).images}
    if leaked := next((image for image in images if image.resolve() in validation_images), None):
        raise UserError(f"train_cfg.unlabelled contains the validation image {leaked}. Give a directory without it.")
    return images


def append_unlabelled_images(table: BoxTable, images: Sequence[Path]) -> BoxTable:
    """Add `images`, each as one ignored region, so that no part of them counts as background."""
    sizes = np.array([read_image_size(image) for image in images])
    regions = np.hstack([np.zeros_like(sizes), sizes]).astype(np.float64)
    return replace(
        table,
        images=(*table.images, *images),
        sizes=np.concatenate([table.sizes, sizes]),
        offsets=np.concatenate([table.offsets, table.offsets[-1] + np.arange(1, len(images) + 1)]),
        boxes=np.concatenate([table.boxes, regions]),
        labels=np.concatenate([table.labels, np.full(len(images), IGNORED_REGION)]),
        crowd=np.concatenate([table.crowd, np.zeros(len(images), bool)]),
        oriented_boxes=np.concatenate([table.oriented_boxes, convert_xyxy_to_oriented(regions)]),
        image_ids=None,
    )
