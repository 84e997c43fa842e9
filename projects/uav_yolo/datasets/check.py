"""Validating a data set: its counts, and every error or warning that affects training or scoring."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image
from uav_yolo.core.terminal import track_progress
from uav_yolo.datasets.findings import CORRUPT_IMAGE, Finding, Findings
from uav_yolo.datasets.formats.splits import CHALLENGE_SPLIT
from uav_yolo.datasets.plausibility import find_misspelt_classes
from uav_yolo.datasets.reading import DataSet, split_holdout
from uav_yolo.datasets.table import BoxTable, clip_table_boxes, find_invalid_objects, trainable

_BORDER_TOLERANCE = 1.0
"""Pixels by which a box may cross the border without a warning, for rounding and one-based coordinates."""


@dataclass(frozen=True)
class CheckReport:
    """The valid part of each split on disk, and the findings of all splits."""

    classes: tuple[str, ...]
    tables: dict[str, BoxTable]
    findings: Findings

    def compute_counts(self) -> dict:
        """`{classes, splits: {split: {images, boxes, boxes_per_class}}}`; boxes are objects as annotated."""
        splits = {}
        for split, table in self.tables.items():
            class_counts = np.bincount(table.labels[table.is_object], minlength=len(self.classes)).tolist()
            splits[split] = {
                "images": len(table),
                "boxes": sum(class_counts),
                "boxes_per_class": dict(zip(self.classes, class_counts, strict=True)),
            }
        return {"classes": list(self.classes), "splits": splits}


def check_dataset(dataset: DataSet) -> CheckReport:
    """Read every label and decode every image."""
    tables, findings = {}, Findings()
    for split in (*dataset.source.splits, *([CHALLENGE_SPLIT] if dataset.challenge_directory else [])):
        tables[split], split_findings = dataset.inspect_split(split)
        findings += split_findings
        _check_boxes(tables[split], findings)
    _check_images(tables, findings)
    _check_objects(dataset, tables, findings)
    _check_classes(tables, findings)
    if dataset.uses_holdout and len(tables["train"]) > 1:
        findings += find_misspelt_classes(*split_holdout(tables["train"]), "val")
    return CheckReport(dataset.classes, tables, findings)


def _check_boxes(table: BoxTable, findings: Findings) -> None:
    invalid_masks = find_invalid_objects(table)
    is_valid_object = table.is_object & ~np.any(list(invalid_masks.values()), axis=0)
    clipped_distances = np.abs(clip_table_boxes(table) - table.boxes).max(axis=1, initial=0)
    masks_by_kind = {f"boxes excluded from training as {reason}": mask for reason, mask in invalid_masks.items()}
    crosses_border = clipped_distances > _BORDER_TOLERANCE
    masks_by_kind["boxes partly outside the image (clipped for training)"] = is_valid_object & crosses_border
    image_indices = table.image_indices
    for kind, mask in masks_by_kind.items():
        for row in np.flatnonzero(mask):
            image_index, class_name = image_indices[row], table.classes[table.labels[row]]
            coordinates = ", ".join(f"{value:g}" for value in table.boxes[row].round(1))
            box_number = row - table.offsets[image_index] + 1
            detail = f"{table.images[image_index]}: box {box_number}, {class_name} at [{coordinates}]"
            findings.add_warning(kind, detail)


def _check_images(tables: dict[str, BoxTable], findings: Findings) -> None:
    split_images = [(split, image) for split, table in tables.items() for image in table.images]
    first_seen: dict[bytes, tuple[str, Path]] = {}
    executor = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        images = [image for _, image in split_images]
        digests = track_progress(executor.map(_hash_pixels, images), "Images", len(split_images))
        for (split, image), digest in zip(split_images, digests, strict=True):
            if isinstance(digest, Finding):
                findings.append(digest)
                continue
            first_split, first_image = first_seen.setdefault(digest, (split, image))
            if first_split != split:
                findings.add_warning(
                    "images shared between splits", f"{first_image} ({first_split}) and {image} ({split})"
                )
    finally:
        executor.shutdown(cancel_futures=True)


def _hash_pixels(image: Path) -> bytes | Finding:
    """Return a digest that is independent of the file's name and metadata."""
    try:
        pixels = read_image(image)
    except UserError as error:
        return Finding(CORRUPT_IMAGE, str(error), fatal=True)
    return hashlib.sha256(pixels.data).digest() + repr(pixels.shape).encode()


def _check_classes(tables: dict[str, BoxTable], findings: Findings) -> None:
    """A class that occurs in `val` or `test` but not in `train` cannot be learnt."""
    if "train" not in tables:
        return
    train_classes = set(tables["train"].list_used_classes())
    for split, table in tables.items():
        findings += find_misspelt_classes(tables["train"], table, split)
        for name in table.list_used_classes():
            if name not in train_classes:
                detail = f"{name} in {split}, as in {table.find_first_image(name)}"
                findings.add_warning("classes unknown to the train split", detail)


def _check_objects(dataset: DataSet, tables: dict[str, BoxTable], findings: Findings) -> None:
    for split, table in tables.items():
        if split != CHALLENGE_SPLIT and len(table) and not len(trainable(table)[0].labels):
            cause = "every label is empty" if not len(table.labels) else "every box is invalid, a crowd or ignored"
            detail = f"The {split} split of {dataset.root} has no objects: {cause}."
            if split in ("train", dataset.validation_split):
                findings.add_error("splits without objects", detail)
            else:
                findings.add_warning("test splits without objects", detail)
