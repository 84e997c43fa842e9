"""The VisDrone toolkit's test for boxes in ignored regions."""

import numpy as np

from uav_yolo.datasets.table import IGNORED_REGION
from uav_yolo.evaluation.boxes import FlatBoxes

BOX_BATCH_SIZE = 1024


def find_ignored_boxes(
    annotations: FlatBoxes, detections: FlatBoxes, image_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The masks of the annotations and of the detections with at least half of their pixels in ignored regions.

    The toolkit rasterises a mask of each image. A grid with a line at each region edge gives the same counts.
    """
    is_region = annotations.labels == IGNORED_REGION
    image_indices = np.concatenate([annotations.image_indices, detections.image_indices])
    rows = np.flatnonzero(np.isin(image_indices, annotations.image_indices[is_region], kind="table"))
    rows = rows[image_indices[rows].argsort(kind="stable")]
    # These three arrays are (x or y, n).
    starts = _round_to_pixels(np.hstack([annotations.boxes.T[:2], detections.boxes.T[:2]]).take(rows, axis=1))
    sizes = _round_to_pixels(np.hstack([annotations.sizes.T, detections.sizes.T]).take(rows, axis=1))
    ends = starts + sizes
    is_region = np.pad(is_region, (0, len(detections)))[rows]

    covered_areas = np.zeros(len(rows))
    offsets = image_indices[rows].searchsorted(np.arange(len(image_sizes) + 1))
    for image_index in np.flatnonzero(np.diff(offsets)):
        start, stop = offsets[image_index : image_index + 2]
        regions = start + np.flatnonzero(is_region[start:stop])
        # The toolkit reads a region's corner as 1-based, which extends it by a pixel to the left and top.
        edges = np.minimum([starts[:, regions] - 1, ends[:, regions]], image_sizes[image_index, :, None])
        for batch_start in range(start, stop, BOX_BATCH_SIZE):
            batch = slice(batch_start, min(batch_start + BOX_BATCH_SIZE, stop))
            covered_areas[batch] = _compute_covered_areas(starts[:, batch], ends[:, batch], edges)

    is_ignored = np.zeros(len(image_indices), bool)
    is_ignored[rows] = 2 * covered_areas >= sizes[0] * sizes[1]
    return is_ignored[: len(annotations)], is_ignored[len(annotations) :]


def _round_to_pixels(values: np.ndarray) -> np.ndarray:
    """Round halves up, as MATLAB does for positive numbers, to at least 1."""
    return np.maximum(np.floor(values + 0.5), 1)


def _compute_covered_areas(starts: np.ndarray, ends: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The area of each box within the union of the regions, whose `edges` are (start or end, x or y, n)."""
    box_lengths, is_in_region = [], []
    for axis in range(2):
        grid_lines = np.sort(edges[:, axis], axis=None)[:, None]
        cell_starts, cell_ends = grid_lines[:-1], grid_lines[1:]
        # Both are (grid intervals, boxes or regions).
        box_lengths.append(np.maximum(np.minimum(ends[axis], cell_ends) - np.maximum(starts[axis], cell_starts), 0))
        is_in_region.append((edges[0, axis] <= cell_starts) & (cell_ends <= edges[1, axis]))
    cell_mask = np.minimum(np.matmul(is_in_region[0], is_in_region[1].T, dtype=np.float64), 1)
    box_widths, box_heights = box_lengths
    return (cell_mask @ box_heights * box_widths).sum(axis=0)
