"""The boxes of a batch, transformed on the host as its pixels are on the device."""

import numpy as np

from uav_yolo.core.geometry import clip_boxes, compute_areas, compute_centers, enclose_oriented_boxes
from uav_yolo.core.oriented import (
    clip_oriented_boxes,
    compute_oriented_areas,
    compute_oriented_iou,
    convert_xyxy_to_oriented,
    rotate_vectors,
)
from uav_yolo.datasets.augmentation.layout import Layout, compute_windows
from uav_yolo.datasets.table import IGNORED_REGION, BoxTable

MIN_SIDE = 2
MIN_VISIBLE_FRACTION = 0.1
MAX_ASPECT_RATIO = 100
MIN_ORIENTED_VISIBLE_FRACTION = 0.25


def transform_boxes(layout: Layout, side: int, table: BoxTable, ignore_below: float = 0) -> np.ndarray:
    """The boxes that stay visible, as float32 rows of `image, label, x1, y1, x2, y2` in order of image.

    `table` is in the pixels of the resized images. A box whose visible fraction is under `ignore_below` becomes an
    ignored region.
    """
    rows, tile_indices = _list_rows(table.offsets, layout.sources.ravel())
    image_indices, labels = tile_indices // 4, table.labels[rows]
    corner, window_start, window_end = (
        np.tile(points.reshape(-1, 2)[tile_indices], 2)
        for points in (layout.corner, *compute_windows(layout.seam, side))
    )
    unclipped = table.boxes[rows] * layout.scale[image_indices, None] + corner
    boxes = unclipped.clip(window_start, window_end)
    visible_areas, whole_areas = compute_areas(boxes), compute_areas(unclipped)
    is_kept = _find_usable_boxes(boxes, visible_areas > MIN_VISIBLE_FRACTION * whole_areas, labels)
    labels = np.where(visible_areas < ignore_below * whole_areas, IGNORED_REGION, labels)
    boxes = _orient_boxes(boxes, layout.flips[image_indices], layout.transposed[image_indices], side)
    targets = np.column_stack([image_indices, labels, boxes])[is_kept].astype(np.float32)
    return _add_mixup_rows(targets, layout.mixup_weights > 0)


def transform_oriented_boxes(layout: Layout, side: int, table: BoxTable) -> np.ndarray:
    """As `transform_boxes`, with five more columns: the oriented box that `x1, y1, x2, y2` encloses.

    A clipped box keeps its angle. A mostly hidden one becomes an ignored region.
    """
    rows, tile_indices = _list_rows(table.offsets, layout.sources.ravel())
    image_indices = tile_indices // 4
    windows = np.concatenate(compute_windows(layout.seam, side), axis=-1).reshape(-1, 4)[tile_indices]
    pivots, angles = compute_centers(windows), layout.angles[image_indices]
    oriented_boxes = table.oriented_boxes[rows]
    oriented_boxes[:, :4] *= layout.scale[image_indices, None]
    offsets = oriented_boxes[:, :2] + layout.corner.reshape(-1, 2)[tile_indices] - pivots
    oriented_boxes[:, :2] = pivots + np.column_stack(rotate_vectors(offsets[:, 0], offsets[:, 1], angles))
    oriented_boxes[:, 4] += angles

    visible_fractions = compute_oriented_iou(oriented_boxes, convert_xyxy_to_oriented(windows), crowd=True)
    oriented_boxes = clip_oriented_boxes(oriented_boxes, windows)
    is_large_enough = oriented_boxes[:, 2:4].min(axis=1) > MIN_SIDE
    is_learnable = is_large_enough & (visible_fractions >= MIN_ORIENTED_VISIBLE_FRACTION)
    labels = np.where(is_learnable, table.labels[rows], IGNORED_REGION)
    boxes = enclose_oriented_boxes(oriented_boxes)
    boxes = np.where(labels[:, None] == IGNORED_REGION, clip_boxes(boxes, windows), boxes)

    flips, transposed = layout.flips[image_indices], layout.transposed[image_indices]
    boxes = _orient_boxes(boxes, flips, transposed, side)
    angles = np.where(flips[:, 0] ^ flips[:, 1], -oriented_boxes[:, 4], oriented_boxes[:, 4])
    angles = np.where(transposed, np.pi / 2 - angles, angles)
    targets = np.column_stack([image_indices, labels, boxes, compute_centers(boxes), oriented_boxes[:, 2:4], angles])
    is_visible = visible_fractions > MIN_VISIBLE_FRACTION * (table.labels[rows] != IGNORED_REGION)
    is_visible &= compute_oriented_areas(oriented_boxes) > 0
    return _add_mixup_rows(targets[is_visible].astype(np.float32), layout.mixup_weights > 0)


def _list_rows(offsets: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table's rows of all `sources`, and for each the index of its source."""
    counts = offsets[sources + 1] - offsets[sources]
    source_indices = np.repeat(np.arange(len(sources)), counts)
    shifts = offsets[sources] - (counts.cumsum() - counts)
    return np.arange(len(source_indices)) + shifts[source_indices], source_indices


def _find_usable_boxes(boxes: np.ndarray, is_visible: np.ndarray, labels: np.ndarray) -> np.ndarray:
    size = boxes[:, 2:] - boxes[:, :2]
    is_learnable = is_visible & (size.max(axis=1) < MAX_ASPECT_RATIO * size.min(axis=1))
    return (size.min(axis=1) > MIN_SIDE) & (is_learnable | (labels == IGNORED_REGION))


def _orient_boxes(boxes: np.ndarray, flips: np.ndarray, transposed: np.ndarray, side: int) -> np.ndarray:
    boxes = np.where(np.tile(flips, 2), side - boxes[:, [2, 3, 0, 1]], boxes)
    return np.where(transposed[:, None], boxes[:, [1, 0, 3, 2]], boxes)


def _add_mixup_rows(targets: np.ndarray, is_mixed: np.ndarray) -> np.ndarray:
    """Give each mixed output the boxes of the previous one too."""
    copies = targets.copy()
    copies[:, 0] = (copies[:, 0] + 1) % len(is_mixed)
    joined = np.concatenate([targets, copies[is_mixed[copies[:, 0].astype(int)]]])
    return joined[np.argsort(joined[:, 0], kind="stable")]
