"""Splitting an image into overlapping tiles, and merging the detections of several views."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import (
    clip_boxes,
    compute_areas,
    compute_iou,
    compute_oriented_corners,
    compute_sizes,
    enclose_polygons,
    has_area,
)
from uav_yolo.core.letterbox import STRIDE
from uav_yolo.core.oriented import (
    align_oriented_boxes,
    compute_oriented_intersection_areas,
    convert_xyxy_to_oriented,
    fit_oriented_boxes,
)
from uav_yolo.core.suppression import find_overlapping_pairs
from uav_yolo.inference.sources.base import View, Window

# Large enough that overlap wastes little, and small enough for a tile's activations and its limit on detections.
TILE_SIDE = 1536
DUPLICATE_IOU = 0.4
# A box within this distance of its tile's edge, in input pixels or as a fraction of its own side, is truncated.
EDGE_MARGIN_PIXELS = 4
EDGE_MARGIN_FRACTION = 0.1
# A duplicate contributes to an object's box and score only if it has this fraction of the best one's score.
MIN_SCORE_FRACTION = 0.25
# A box below this size in input pixels, which full-resolution tiles showed larger but did not detect, is rarely right.
UNCONFIRMED_SIZE, UNCONFIRMED_SCORE_FACTOR = 16, 0.5


class ViewDetections(NamedTuple):
    """`detections` is in the pixels of the view's window."""

    view: View
    detections: Detections


def compute_max_input_side(imgsz: int) -> int:
    """The longest side of any input that the network gets, for weights of `imgsz`."""
    return max(TILE_SIDE, imgsz)


def compute_view_conf(conf: float) -> float:
    """The score below which a view's detections have no effect on the merged detections above `conf`."""
    # Two passes can at most double the best score.
    return MIN_SCORE_FRACTION * conf / 2


def compute_tile_views(
    window: Window, factors: tuple[float, float], max_side: int, overlap: int, min_bilinear_factor: float
) -> list[View]:
    """The fewest tiles, row by row, that show `window` resized by `factors`. They have one padded shape.

    `max_side` and `overlap` are in input pixels.
    """
    columns = _compute_intervals(window[0], window[2], factors[0], max_side, overlap)
    rows = _compute_intervals(window[1], window[3], factors[1], max_side, overlap)
    return [
        View((left, top, right, bottom), (width, height), min_bilinear_factor, overlap)
        for top, bottom, height in rows
        for left, right, width in columns
    ]


def _compute_intervals(start: int, stop: int, factor: float, max_side: int, overlap: int) -> list[tuple[int, int, int]]:
    """Each tile's start and stop in image pixels, and its length in input pixels.

    Tiles start at multiples of the stride. An object then has the same position on the network's grid in any tile,
    and its detection does not depend on how many tiles there are.
    """
    length = max(round((stop - start) * factor), 1)
    if length <= max_side:
        return [(start, stop, length)]
    cell_count, overlap_cells = math.ceil(length / STRIDE), math.ceil(overlap / STRIDE)
    max_cells = max(max_side // STRIDE, overlap_cells + 1)
    if cell_count <= max_cells:
        return [(start, stop, length)]
    tile_count = math.ceil((cell_count - overlap_cells) / (max_cells - overlap_cells))
    tile_cells = math.ceil((cell_count - overlap_cells) / tile_count) + overlap_cells
    intervals = []
    for index in range(tile_count):
        input_start = STRIDE * (index * (cell_count - tile_cells) // (tile_count - 1))
        input_stop = min(input_start + STRIDE * tile_cells, length)
        tile_stop = stop if input_stop == length else start + round(input_stop / factor)
        intervals.append((start + round(input_start / factor), tile_stop, input_stop - input_start))
    return intervals


def merge_detections(outputs: Sequence[ViewDetections], width: int, height: int) -> Detections:
    """One box for each object, in the image's pixels and in descending score.

    Boxes of one class from two views are duplicates if they match within the intersection of the windows. That
    holds for a large object and its truncated part, but not for a small object inside it. The object's box is the
    mean of its untruncated ones, weighted by score and resolution, or else the union of the truncated ones. Its score
    is its best one in each pass, combined as independent probabilities, since passes differ in scale and tiles do not.
    """
    has_second_pass = any(output.view.pass_index for output in outputs)
    outputs = [output for output in outputs if len(output.detections)]
    if not outputs:
        return Detections.empty()
    windows = np.array([output.view.window for output in outputs], np.float32)
    parts, truncation_masks = zip(*(_translate_to_image(output, width, height) for output in outputs), strict=True)
    merged, is_truncated = Detections.concatenate(parts), np.concatenate(truncation_masks)
    boxes, scores = merged.boxes if merged.oriented_boxes is None else merged.oriented_boxes, merged.scores
    row_counts = list(map(len, parts))
    pass_indices = np.repeat([output.view.pass_index for output in outputs], row_counts)
    factors = np.repeat([output.view.factors[0] for output in outputs], row_counts)
    is_small = np.sqrt(compute_areas(merged.boxes)) * factors < UNCONFIRMED_SIZE
    is_unconfirmed = has_second_pass & (pass_indices == 0) & (factors < 1) & is_small

    is_kept = np.ones(len(merged), bool)
    for best, *duplicates in _group_duplicates(_find_duplicate_pairs(windows, parts), scores, is_truncated):
        is_kept[duplicates] = False
        members = np.array([best, *duplicates])
        members = members[scores[members] >= MIN_SCORE_FRACTION * scores[best]]
        if len(whole := members[~is_truncated[members]]):
            boxes[best] = _average_boxes(boxes[whole], scores[whole] * factors[whole])
        else:
            boxes[best] = _unite_boxes(boxes[members])
        if len(confirming := members[pass_indices[members] != pass_indices[best]]):
            scores[best] += (1 - scores[best]) * scores[confirming].max()
            is_unconfirmed[best] = False
    scores[is_unconfirmed] *= UNCONFIRMED_SCORE_FACTOR
    return Detections.from_boxes(boxes, scores, merged.labels)[is_kept].sort_by_score()


def _average_boxes(boxes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if boxes.shape[1] == 5:
        boxes = align_oriented_boxes(boxes, boxes[weights.argmax(), 4])
    return np.average(boxes, axis=0, weights=weights)


def _unite_boxes(boxes: np.ndarray) -> np.ndarray:
    """The smallest box around (n, 4) upright or (n, 5) oriented `boxes`."""
    if boxes.shape[1] == 5:
        return fit_oriented_boxes(compute_oriented_corners(boxes).reshape(1, -1, 2))[0]
    return enclose_polygons(boxes.reshape(-1, 2))


def _translate_to_image(output: ViewDetections, width: int, height: int) -> tuple[Detections, np.ndarray]:
    """A view's detections in the image's pixels, and the mask of those that an inner edge truncates."""
    window, factors = np.array(output.view.window, np.float32), np.tile(output.view.factors, 2)
    detections = output.detections.translate(window[:2])
    boxes = clip_boxes(detections.boxes, window)  # An oriented box may cross the edge.
    box_sides = np.tile(compute_sizes(boxes), 2) * factors
    edge_distances = np.abs(boxes - window) * factors
    is_inner_edge = window != (0, 0, width, height)
    touches_edge = is_inner_edge & (edge_distances <= np.maximum(EDGE_MARGIN_PIXELS, EDGE_MARGIN_FRACTION * box_sides))
    # A truncated box in the outer half of the overlap is dropped: the adjacent tile contains it with more context.
    is_in_outer_overlap = edge_distances + box_sides < output.view.overlap / 2
    is_kept = ~(touches_edge & is_in_outer_overlap).any(axis=1)
    return detections[is_kept], touches_edge.any(axis=1)[is_kept]


def _find_duplicate_pairs(windows: np.ndarray, parts: Sequence[Detections]) -> Iterator[tuple[int, int]]:
    """Pairs of indices, into the concatenation of `parts`, that belong to one object."""
    offsets = np.cumsum([0, *map(len, parts)])
    for first, window in enumerate(windows):
        intersections = clip_boxes(windows[:first], window)
        for second in np.flatnonzero(has_area(intersections)).tolist():
            first_indices, first_part = _clip_to_window(parts[first], intersections[second])
            second_indices, second_part = _clip_to_window(parts[second], intersections[second])
            rows, columns = _find_candidate_pairs(first_part, second_part)
            if first_part.oriented_boxes is None or second_part.oriented_boxes is None:
                ious = compute_iou(first_part.boxes[rows], second_part.boxes[columns])
            else:
                pairs = first_part.oriented_boxes[rows], second_part.oriented_boxes[columns]
                ious = _compute_oriented_iou_in_window(*pairs, intersections[second])
            rows, columns = rows[ious >= DUPLICATE_IOU], columns[ious >= DUPLICATE_IOU]
            first_duplicates = offsets[first] + first_indices[rows]
            second_duplicates = offsets[second] + second_indices[columns]
            yield from zip(first_duplicates.tolist(), second_duplicates.tolist(), strict=True)


def _find_candidate_pairs(first: Detections, second: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Indices into `first` and `second` of the overlapping boxes of one class. All pairs of a crowd exceed memory."""
    lower, higher = find_overlapping_pairs(np.concatenate([first.boxes, second.boxes]))
    is_across = (lower < len(first)) & (higher >= len(first))
    rows, columns = lower[is_across], higher[is_across] - len(first)
    is_same_class = first.labels[rows] == second.labels[columns]
    return rows[is_same_class], columns[is_same_class]


def _compute_oriented_iou_in_window(oriented_boxes: np.ndarray, others: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The IoU of each pair's parts within `window`, assuming that the pair intersects only there.

    Enclosing boxes would not do: those of diagonal neighbours match, and those of a diagonal object's parts differ.
    """
    oriented_window = convert_xyxy_to_oriented(window)
    areas, other_areas = (
        compute_oriented_intersection_areas(each, oriented_window) for each in (oriented_boxes, others)
    )
    intersections = compute_oriented_intersection_areas(oriented_boxes, others).clip(max=np.minimum(areas, other_areas))
    unions = areas + other_areas - intersections
    return intersections / np.where(unions > 0, unions, np.inf)


def _clip_to_window(detections: Detections, window: np.ndarray) -> tuple[np.ndarray, Detections]:
    """The indices of the detections that intersect `window`, and those detections clipped to it."""
    boxes = clip_boxes(detections.boxes, window)
    indices = np.flatnonzero(has_area(boxes))
    return indices, replace(detections, boxes=boxes)[indices]


def _group_duplicates(
    pairs: Iterable[tuple[int, int]], scores: np.ndarray, is_truncated: np.ndarray
) -> list[list[int]]:
    """The indices of each object's detections, led by the one with the highest score."""
    duplicates = defaultdict(list)
    for first, second in pairs:
        duplicates[first].append(second)
        duplicates[second].append(first)

    groups = []
    visited: set[int] = set()
    for best in sorted(duplicates, key=lambda index: (-scores[index], index)):
        if best in visited:
            continue
        visited.add(best)
        group = [best]
        # An object can span many tiles, so a truncated box is grouped transitively.
        for member in group if is_truncated[best] else [best]:
            if scores[member] >= MIN_SCORE_FRACTION * scores[best]:
                new_members = [index for index in duplicates[member] if index not in visited]
                group += new_members
                visited.update(new_members)
        groups.append(group)
    return groups
