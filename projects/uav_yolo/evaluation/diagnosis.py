"""Error analysis: curves, the confusion matrix, and each image's false negatives and false positives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation.comparison import Comparison
from uav_yolo.evaluation.curves import CONFIDENCES, find_best_confidence_index
from uav_yolo.evaluation.matching import IOU_50, create_bitsets, is_bit_set, match_detections
from uav_yolo.evaluation.overlaps import Pairs, find_pairs
from uav_yolo.evaluation.protocols import get_protocol

RECALLS = np.linspace(0, 1, 1000)


@dataclass(frozen=True)
class ClassCurves:
    """One class's curves, each on a grid that all classes share, so that they can be averaged.

    Attributes:
        objects: The number of objects.
        precision_at_recall: The envelope of the precision at `RECALLS`; 0 where that recall is never reached.
        precision: At `CONFIDENCES`, as are `recall` and `f1`.
    """

    objects: int
    precision_at_recall: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray


@dataclass(frozen=True)
class ImageOutcome:
    """Boolean masks for one image. A box that is below the confidence, or that the protocol ignores, is in none.

    Attributes:
        hits: The true positives among the image's detections, in input order.
        false_alarms: The false positives among them.
        found: The matched objects among the image's rows of the table.
        missed: The false negatives among those.
    """

    hits: np.ndarray
    false_alarms: np.ndarray
    found: np.ndarray
    missed: np.ndarray


class Diagnosis:
    """The details of a protocol's matching at IoU 0.5.

    Attributes:
        curves: The curves of each class that has objects, by name.
    """

    def __init__(self, table: BoxTable, detections: Sequence[Detections], protocol: str = "visdrone") -> None:
        self._comparison = Comparison(table, detections)
        rules = get_protocol(protocol, oriented=self._comparison.is_oriented)
        self._matching = rules.match(self._comparison, rules.cap)
        self.curves: dict[str, ClassCurves] = {}
        for matches in self._comparison.split_by_class(self._matching):
            precision_at_recall = matches.compute_pr_curve(IOU_50).sample_precision(RECALLS)
            precision, recall, f1 = matches.compute_confidence_curves(IOU_50)
            name = table.classes[matches.label]
            self.curves[name] = ClassCurves(matches.object_count, precision_at_recall, precision, recall, f1)

    @property
    def best_confidence(self) -> float:
        """The confidence that maximises the classes' mean F1; 0 if there is no object."""
        if not self.curves:
            return 0.0
        return float(CONFIDENCES[find_best_confidence_index([curves.f1 for curves in self.curves.values()])])

    def outcomes(self, confidence: float) -> list[ImageOutcome]:
        """Each image's outcome for the detections that score at least `confidence`."""
        table, detections = self._comparison.table, self._comparison.detections
        is_true_positive, is_false_positive, is_matched, is_false_negative = self._compute_masks(confidence)
        input_order = detections.input_indices.argsort()
        is_true_positive, is_false_positive = is_true_positive[input_order], is_false_positive[input_order]
        outcomes = []
        for image_index in range(len(table)):
            detection_rows = slice(*detections.offsets[image_index : image_index + 2])
            annotation_rows = table.rows(image_index)
            outcome = ImageOutcome(
                hits=is_true_positive[detection_rows],
                false_alarms=is_false_positive[detection_rows],
                found=is_matched[annotation_rows],
                missed=is_false_negative[annotation_rows],
            )
            outcomes.append(outcome)
        return outcomes

    def confusion(self, confidence: float) -> np.ndarray:
        """Counts indexed by `[true class, detected class]`. The last row and column are the background.

        The diagonal has the true positives. False positives are then matched to false negatives of other classes,
        and the remainder of both is counted as background.
        """
        table = self._comparison.table
        true_labels, detected_labels = table.labels, self._comparison.detections.labels
        is_true_positive, is_false_positive, _, is_false_negative = self._compute_masks(confidence)
        confused = self._match_across_classes(is_false_positive, is_false_negative)
        is_false_positive[confused.detection_rows] = False
        is_false_negative[confused.annotation_rows] = False

        background = len(table.classes)
        counts = np.zeros((background + 1, background + 1), np.int64)
        np.add.at(counts, (detected_labels[is_true_positive], detected_labels[is_true_positive]), 1)
        np.add.at(counts, (true_labels[confused.annotation_rows], detected_labels[confused.detection_rows]), 1)
        np.add.at(counts[background], detected_labels[is_false_positive], 1)
        np.add.at(counts[:, background], true_labels[is_false_negative], 1)
        return counts

    def _match_across_classes(self, detection_mask: np.ndarray, annotation_mask: np.ndarray) -> Pairs:
        detections, annotations = self._comparison.detections, self._comparison.annotations
        is_crowd = self._comparison.table.crowd
        pairs = find_pairs(
            replace(detections, labels=np.zeros_like(detections.labels)),
            replace(annotations, labels=np.zeros_like(annotations.labels)),
            is_crowd,
        )
        pairs = pairs[detections.labels[pairs.detection_rows] != annotations.labels[pairs.annotation_rows]]
        matching = match_detections(
            pairs, active=create_bitsets(detection_mask), targets=create_bitsets(annotation_mask), is_crowd=is_crowd
        )
        return pairs[is_bit_set(matching.matched, IOU_50)]

    def _compute_masks(self, confidence: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The masks of `ImageOutcome`, over all images. Lower-scoring detections never change a match."""
        matching, pairs = self._matching, self._matching.pairs
        is_confident = self._comparison.detections.scores >= confidence
        is_true_positive = is_bit_set(matching.true_positives, IOU_50) & is_confident
        is_false_positive = is_bit_set(matching.evaluated, IOU_50) & is_confident & ~is_true_positive
        is_confident_match = is_bit_set(matching.matched, IOU_50) & is_true_positive[pairs.detection_rows]
        is_matched = np.zeros(len(matching.targets), bool)
        is_matched[pairs.annotation_rows[is_confident_match]] = True
        is_false_negative = is_bit_set(matching.targets, IOU_50) & ~is_matched
        return is_true_positive, is_false_positive, is_matched, is_false_negative
