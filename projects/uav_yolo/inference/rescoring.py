"""Detecting each uncertain box again, in a mirrored window around it, at another scale.

A photo is usually reduced to the training scale, where a rock and a person are the same few pixels. The original has
the detail that separates them: an object is detected again at twice the size, and most false positives are not.
Mirroring makes it less likely that the network repeats an error.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import clip_boxes_to_image, compute_centers, compute_iou, compute_sizes
from uav_yolo.core.oriented import compute_oriented_iou
from uav_yolo.core.suppression import apply_nms
from uav_yolo.inference.result import Scale, ScaleReason
from uav_yolo.inference.sources.base import ImageSource, View
from uav_yolo.inference.sources.mirrored import MirroredImage, mirror_detections
from uav_yolo.weights.card import ModelCard

# Boxes with a score in this range are uncertain.
MIN_UNCERTAIN_SCORE, MAX_UNCERTAIN_SCORE = 0.1, 0.6
# A match above this score leaves a box unchanged. It is fixed, so that no score depends on `conf`.
CONFIRMING_SCORE = 0.25
MIN_MATCH_IOU = 0.5
# Any other box gets this fraction of its match's score: below the usual thresholds, but still ranked for mAP.
UNCONFIRMED_SCORE_FRACTION = 0.5
# In input pixels. A longer box is reduced, since the rest of a window is the context that the network needs.
WINDOW_SIDE, MAX_BOX_SIDE = 128, 77
MIN_ZOOM, MAX_ZOOM = 1 / 3, 2
# With less reduction, the original has too little further detail.
MAX_SCALE_FACTOR = 2 / 3
# The ratio of a class's p90 training size to its median. Below it, the network has not learnt enlarged objects.
MIN_SIZE_SPREAD = 1.75
# A view with more objects above `CONFIRMING_SCORE` is as crowded as a training image, and is not rescored.
# A window costs about 3% of a photo's time, to which a probe has already added.
MAX_OBJECT_COUNTS = {ScaleReason.CAMERA: 64, ScaleReason.PROBE: 32}

type ViewDetector = Callable[[ImageSource, View], Detections]
"""The detections of an image's view, in the pixels of its window."""


def get_max_object_count(image: ImageSource, scale: Scale, card: ModelCard) -> float:
    """0 disables rescoring, as for images like those on which the score threshold was calibrated."""
    if scale.reason in (ScaleReason.TRAINING_IMAGES, ScaleReason.OPTION) or scale.factor > MAX_SCALE_FACTOR:
        return 0
    # A DETR has more queries than a window has cells, and a graph of a fixed size would pad each window to a photo.
    if card.model.get("type") != "ScaledYOLO" or card.fixed_size:
        return 0
    # With a limit, a map's result would depend on its tiles, and so on its extent.
    return math.inf if image.is_georeferenced else MAX_OBJECT_COUNTS[scale.reason]


def rescore_detections(
    detections: Detections,
    image: ImageSource,
    view: View,
    card: ModelCard,
    conf: float,
    max_object_count: float,
    detect_view: ViewDetector,
) -> Detections:
    """Lower the score of each unconfirmed box of `view`, and return the boxes still above `conf`.

    `detections` are all those above `conf`, which is at most `CONFIRMING_SCORE`.
    """
    if not max_object_count:
        return detections
    objects = apply_nms(detections[detections.scores > MIN_UNCERTAIN_SCORE], MIN_MATCH_IOU, across_classes=True)
    if np.count_nonzero(objects.scores > CONFIRMING_SCORE) > max_object_count:
        return detections
    candidates, zooms = _select_candidates(objects, view, card)
    scores = detections.scores.copy()
    for index, zoom in enumerate(zooms):
        candidate = candidates[index : index + 1]
        match_score = _compute_match_score(candidate, zoom, image, view, detect_view)
        if match_score <= CONFIRMING_SCORE:
            # The same box under another class would otherwise replace this one.
            is_duplicate = _find_matches(candidate, detections) & (detections.scores <= candidate.scores)
            scores[is_duplicate] = np.minimum(scores[is_duplicate], UNCONFIRMED_SCORE_FRACTION * match_score)
    return replace(detections, scores=scores)[scores > conf].sort_by_score()


def _select_candidates(objects: Detections, view: View, card: ModelCard) -> tuple[Detections, np.ndarray]:
    """The uncertain objects that fit into a window, and the factor of each window relative to that of `view`."""
    long_sides = (compute_sizes(objects.boxes) * view.factors).max(axis=1).clip(1)
    max_sides = _compute_max_box_sides(card)[objects.labels]
    zooms = np.minimum((max_sides / long_sides).clip(1, MAX_ZOOM), MAX_BOX_SIDE / long_sides)
    is_candidate = (objects.scores <= MAX_UNCERTAIN_SCORE) & (zooms >= MIN_ZOOM) & (max_sides > 0)
    return objects[is_candidate], zooms[is_candidate]


def _compute_max_box_sides(card: ModelCard) -> np.ndarray:
    """For each class, the long side up to which a box is enlarged, or 0 if the class is never rescored."""
    max_sides = np.zeros(len(card.classes))
    for label, name in enumerate(card.classes):
        sizes = card.scale.objects_by_class.get(name) if card.scale else None
        if sizes and sizes.long_side.p90 >= MIN_SIZE_SPREAD * sizes.long_side.median:
            max_sides[label] = sizes.long_side.p90
    return max_sides


def _compute_match_score(
    candidate: Detections, zoom: float, image: ImageSource, view: View, detect_view: ViewDetector
) -> float:
    """The best score of any class at the position of the one `candidate` in its own window, or 0."""
    origin = np.array(view.window[:2])
    (center,) = compute_centers(mirror_detections(candidate.translate(origin), image.width).boxes)
    window = _create_window_view(center, np.multiply(view.factors, zoom), image, view.min_bilinear_factor)
    output = detect_view(MirroredImage(image), window)
    others = mirror_detections(output.translate(window.window[:2]), image.width).translate(-origin)
    # A tile's box ends at the tile's edge, which the window may cross.
    others = replace(others, boxes=clip_boxes_to_image(others.boxes, view.window_size))
    return others.scores[_find_matches(candidate, others)].max(initial=0)


def _find_matches(candidate: Detections, others: Detections) -> np.ndarray:
    """The mask of the rows of `others` that show the same object as the one `candidate`."""
    if candidate.oriented_boxes is None or others.oriented_boxes is None:
        return compute_iou(candidate.boxes, others.boxes) > MIN_MATCH_IOU
    return compute_oriented_iou(candidate.oriented_boxes, others.oriented_boxes) > MIN_MATCH_IOU


def _create_window_view(
    center: np.ndarray, factors: np.ndarray, image: ImageSource, min_bilinear_factor: float
) -> View:
    """A view around `center` at the `x, y` `factors`, moved or cut so that it lies inside `image`."""
    image_size = np.array([image.width, image.height])
    window_size = np.minimum(np.ceil(WINDOW_SIDE / factors), image_size)
    corner = np.clip((center - window_size / 2).round(), 0, image_size - window_size)
    left, top, right, bottom = map(int, (*corner, *(corner + window_size)))
    width, height = map(int, (window_size * factors).round().clip(1, WINDOW_SIDE))
    return View((left, top, right, bottom), (width, height), min_bilinear_factor)
