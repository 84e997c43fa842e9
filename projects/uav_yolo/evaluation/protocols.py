"""The scoring protocols. docs/evaluation.md specifies their rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.table import IGNORED_REGION, BoxTable
from uav_yolo.evaluation.comparison import UNRANKED, Comparison
from uav_yolo.evaluation.curves import PRCurve, find_best_confidence_index
from uav_yolo.evaluation.matching import (
    IOU_50,
    IOU_75,
    IOU_THRESHOLDS,
    Matching,
    create_bitsets,
    is_bit_set,
    match_detections,
)
from uav_yolo.evaluation.overlaps import ORIENTED_IOU_DECIMALS, find_pairs

PROTOCOLS = ("visdrone", "coco", "ultralytics", "ultralytics_8_1")
ORIENTED_PROTOCOLS = ("coco", "dota")
ALL_PROTOCOLS = tuple(dict.fromkeys([*PROTOCOLS, *ORIENTED_PROTOCOLS]))
PER_CLASS = "per_class_mAP50"
SIZE_RANGES = {"mAP_s": (0, 32**2), "mAP_m": (32**2, 96**2), "mAP_l": (96**2, np.inf)}
TINY_SIZE_RANGES = {"mAP_0_8": (0, 8**2), "mAP_8_16": (8**2, 16**2), "mAP_16_32": (16**2, 32**2)}

type SizeRanges = Mapping[str, tuple[float, float]]
"""The minimum and maximum area, by metric name."""
type ClassAPs = dict[int, list[float]]
"""For each label with objects, the AP at each of `IOU_THRESHOLDS`."""


@dataclass(frozen=True)
class Protocol:
    """The rules of one evaluator.

    Attributes:
        cap: The maximum number of detections that are scored; `UNRANKED` for no limit.
        cap_scope: The group of detections that `cap` limits, as display text.
        match: Computes the matching for a cap.
        summarise: Computes the metrics of a matching that has at least one target, given the cap.
    """

    cap: int
    cap_scope: str
    match: Callable[[Comparison, int], Matching]
    summarise: Callable[[Comparison, Matching, int], dict]


def score(
    table: BoxTable,
    detections: Sequence[Detections],
    protocols: Sequence[str] | None = None,
    *,
    cap: int | None = None,
    file_order: bool = False,
) -> dict[str, dict]:
    """Return `{protocol: {metric: fraction}}`, with each class's AP by name under `per_class_mAP50`.

    Undefined values are omitted: those of a class or size range without objects, and P, R and F1 if a score
    is outside 0 to 1. Without any object, a protocol has only an empty `per_class_mAP50`.

    Args:
        table: The annotations.
        detections: One entry for each image of `table`, with rows in any order.
        protocols: Default: `PROTOCOLS`, or `ORIENTED_PROTOCOLS` for oriented detections, which have no others.
        cap: Replaces each protocol's own limit on detections. The last recall is then named after it.
        file_order: Apply the `visdrone` cap to the rows as given, as the toolkit does to result files.
    """
    comparison = Comparison(table, detections, file_order)
    if protocols is None:
        protocols = ORIENTED_PROTOCOLS if comparison.is_oriented else PROTOCOLS
    scores: dict[str, dict] = {}
    for name in protocols:
        protocol = get_protocol(name, oriented=comparison.is_oriented)
        effective_cap = cap or protocol.cap
        matching = protocol.match(comparison, effective_cap)
        has_objects = matching.targets.any()
        scores[name] = protocol.summarise(comparison, matching, effective_cap) if has_objects else {PER_CLASS: {}}
    return scores


def score_tiny_objects(table: BoxTable, detections: Sequence[Detections], cap: int | None = None) -> dict[str, float]:
    """The `coco` mAP50-95 in each of `TINY_SIZE_RANGES` that has objects."""
    comparison = Comparison(table, detections)
    matching = _match_coco(comparison, cap or get_protocol("coco").cap, TINY_SIZE_RANGES)
    return _compute_range_aps(comparison, matching, TINY_SIZE_RANGES)


def get_protocol(name: str, *, oriented: bool = False) -> Protocol:
    if name not in _PROTOCOL_BY_NAME:
        raise UserError(f"there is no protocol {name!r}; choose from {', '.join(ALL_PROTOCOLS)}")
    if oriented and name not in ORIENTED_PROTOCOLS:
        raise UserError(f"the protocol {name!r} has no rules for oriented boxes; use {' or '.join(ORIENTED_PROTOCOLS)}")
    return _PROTOCOL_BY_NAME[name]


def _match_visdrone(comparison: Comparison, cap: int) -> Matching:
    table = comparison.table
    is_in_ignored_region, _ = comparison.ignored_masks
    is_target = (table.labels != IGNORED_REGION) & ~is_in_ignored_region
    return match_detections(
        comparison.pairs,
        active=create_bitsets(comparison.has_class & (comparison.ranks_outside_regions < cap)),
        targets=create_bitsets(is_target),
        is_crowd=table.crowd,
        ignored=create_bitsets(is_target & table.crowd),
    )


def _summarise_visdrone(comparison: Comparison, matching: Matching, cap: int) -> dict:
    table, is_target = comparison.table, is_bit_set(matching.targets, IOU_50)
    is_class_in_image = np.zeros((len(table.classes), len(table)), bool)
    is_class_in_image[table.labels[is_target], comparison.annotations.image_indices[is_target]] = True
    image_counts = is_class_in_image.sum(axis=1)
    class_weights = image_counts[image_counts > 0]

    class_aps = _compute_class_aps(comparison, matching, PRCurve.compute_exact_ap)
    metrics = _compute_mean_aps(class_aps, class_weights)
    for recall_cap in _list_recall_caps(cap):
        # In an unsorted file, a row beyond the cap may have matched the object of a row within it.
        capped_matching = _match_visdrone(comparison, recall_cap) if comparison.has_unsorted_files else matching
        recalls = _compute_class_recalls(comparison, capped_matching, comparison.ranks_outside_regions < recall_cap)
        metrics[f"AR{recall_cap}"] = float(np.average(recalls, weights=class_weights))
    return metrics | _format_class_aps(comparison, class_aps)


def _match_coco(comparison: Comparison, cap: int, size_ranges: SizeRanges = SIZE_RANGES) -> Matching:
    def create_size_bitsets(areas: np.ndarray) -> np.ndarray:
        """The first range has all sizes."""
        range_masks = ((min_area <= areas) & (areas <= max_area) for min_area, max_area in size_ranges.values())
        return create_bitsets(np.ones(len(areas), bool), *range_masks)

    table = comparison.table
    targets = create_size_bitsets(comparison.annotations.areas) * table.is_object
    is_within_cap = comparison.ranks_in_class < cap
    range_count = 1 + len(size_ranges)
    return match_detections(
        comparison.pairs,
        active=create_bitsets(*[is_within_cap] * range_count),
        targets=targets,
        is_crowd=table.crowd,
        ignored=~targets,
        penalized=create_size_bitsets(comparison.detections.areas),
    )


def _summarise_coco(comparison: Comparison, matching: Matching, cap: int) -> dict:
    class_aps = _compute_class_aps(comparison, matching, PRCurve.compute_sampled_ap)
    metrics = _compute_mean_aps(class_aps)
    for recall_cap in _list_recall_caps(cap):
        recalls = _compute_class_recalls(comparison, matching, comparison.ranks_in_class < recall_cap)
        metrics[f"AR{recall_cap}"] = float(recalls.mean())
    return metrics | _compute_range_aps(comparison, matching, SIZE_RANGES) | _format_class_aps(comparison, class_aps)


def _compute_range_aps(comparison: Comparison, matching: Matching, size_ranges: SizeRanges) -> dict[str, float]:
    return {
        name: float(np.mean(list(range_aps.values())))
        for range_index, name in enumerate(size_ranges, start=1)
        if (range_aps := _compute_class_aps(comparison, matching, PRCurve.compute_sampled_ap, range_index))
    }


def _match_dota(comparison: Comparison, cap: int) -> Matching:
    """A detection's only candidate is its best annotation, matched or not. A difficult one has the ordinary IoU."""
    table = comparison.table
    pairs = find_pairs(comparison.detections, comparison.annotations, np.zeros_like(table.crowd))
    # Of two equal IoUs, the earlier annotation is the best.
    pairs = pairs[np.lexsort((pairs.annotation_rows, -pairs.ious, pairs.detection_rows))].select_best_per_detection()
    # An IoU that equals a threshold is not a match.
    pairs = replace(pairs, ious=pairs.ious - 0.1 ** (ORIENTED_IOU_DECIMALS + 1))
    return match_detections(
        pairs,
        active=create_bitsets(comparison.ranks_in_image < cap),
        targets=create_bitsets(table.is_object),
        is_crowd=table.crowd,
        ignored=create_bitsets(table.crowd),
    )


def _summarise_dota(comparison: Comparison, matching: Matching, cap: int) -> dict:
    class_aps = _compute_class_aps(comparison, matching, PRCurve.compute_voc07_ap)
    exact_map50 = _compute_mean_aps(_compute_class_aps(comparison, matching, PRCurve.compute_exact_ap))["mAP50"]
    return _compute_mean_aps(class_aps) | {"mAP50_area": exact_map50} | _format_class_aps(comparison, class_aps)


def _match_ultralytics(comparison: Comparison, cap: int, *, is_version_8_1: bool = False) -> Matching:
    table = comparison.table
    pairs = comparison.pairs
    if is_version_8_1:
        pairs = comparison.clipped_pairs
        object_pairs = pairs[np.flatnonzero(table.is_object[pairs.annotation_rows])]
        pairs = object_pairs.select_best_per_detection()
    active = create_bitsets(comparison.ranks_in_image < cap)
    return match_detections(pairs, active=active, targets=create_bitsets(table.is_object), is_crowd=table.crowd)


def _summarise_ultralytics(
    comparison: Comparison, matching: Matching, cap: int, *, compute_ap: Callable[[PRCurve], float]
) -> dict:
    metrics = {}
    scores = comparison.detections.scores[is_bit_set(matching.evaluated, IOU_50)]
    if ((scores >= 0) & (scores <= 1)).all():
        curves = [matches.compute_confidence_curves(IOU_50) for matches in comparison.split_by_class(matching)]
        best_index = find_best_confidence_index([f1 for _, _, f1 in curves])
        precision, recall, f1 = np.mean(curves, axis=0)[:, best_index].tolist()
        metrics = {"P": precision, "R": recall, "F1": f1}
    class_aps = _compute_class_aps(comparison, matching, compute_ap)
    return metrics | _compute_mean_aps(class_aps) | _format_class_aps(comparison, class_aps)


def _compute_class_aps(
    comparison: Comparison, matching: Matching, compute_ap: Callable[[PRCurve], float], range_index: int = 0
) -> ClassAPs:
    return {
        matches.label: [compute_ap(matches.compute_pr_curve(index)) for index in range(len(IOU_THRESHOLDS))]
        for matches in comparison.split_by_class(matching, range_index)
    }


def _compute_class_recalls(comparison: Comparison, matching: Matching, detection_mask: np.ndarray) -> np.ndarray:
    """For each class with objects, the recall of the detections in the mask, averaged over the thresholds."""
    matched_threshold_counts = np.bitwise_count(matching.true_positives & create_bitsets(detection_mask))
    rows = np.flatnonzero(matched_threshold_counts > 0)
    object_counts = comparison.count_by_class(is_bit_set(matching.targets, IOU_50))
    totals = np.bincount(comparison.detections.labels[rows], matched_threshold_counts[rows], len(object_counts))
    has_objects = object_counts > 0
    return totals[has_objects] / object_counts[has_objects] / len(IOU_THRESHOLDS)


def _list_recall_caps(cap: int) -> list[int]:
    return [*(recall_cap for recall_cap in (1, 10, 100) if recall_cap < cap), cap]


def _compute_mean_aps(class_aps: ClassAPs, class_weights: np.ndarray | None = None) -> dict:
    means = np.average(list(class_aps.values()), axis=0, weights=class_weights)
    return {"mAP50": float(means[IOU_50]), "mAP75": float(means[IOU_75]), "mAP50_95": float(means.mean())}


def _format_class_aps(comparison: Comparison, class_aps: ClassAPs) -> dict:
    names = comparison.table.classes
    return {PER_CLASS: {names[label]: aps[IOU_50] for label, aps in class_aps.items()}}


_PROTOCOL_BY_NAME = {
    "visdrone": Protocol(500, "image", _match_visdrone, _summarise_visdrone),
    "coco": Protocol(500, "image and class", _match_coco, _summarise_coco),
    "ultralytics": Protocol(
        300, "image", _match_ultralytics, partial(_summarise_ultralytics, compute_ap=PRCurve.compute_trapezoid_ap)
    ),
    "ultralytics_8_1": Protocol(
        300,
        "image",
        partial(_match_ultralytics, is_version_8_1=True),
        partial(_summarise_ultralytics, compute_ap=PRCurve.compute_extrapolated_ap),
    ),
    "dota": Protocol(UNRANKED, "image", _match_dota, _summarise_dota),
}
