"""Summarising each object's sightings: its class, its size, and whether other views confirm it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uav_yolo.inference.survey.confirmation import confirm_objects
from uav_yolo.inference.survey.merging import merge_sightings
from uav_yolo.inference.survey.views import GroundView, compute_side_lengths

TRUNCATED_VOTE_WEIGHT = 0.3


class Sighting(NamedTuple):
    """The detection `row` of a view's result."""

    view: GroundView
    row: int

    @property
    def score(self) -> float:
        return float(self.view.result.scores[self.row])

    @property
    def weight(self) -> float:
        return self.score * (TRUNCATED_VOTE_WEIGHT if self.view.is_truncated[self.row] else 1)


@dataclass(frozen=True)
class SurveyObject:
    """A distinct object, in the metres of its site's frame.

    Attributes:
        sightings: The clearest first.
        score: The highest among the sightings of class `label`.
        polygon: (4, 2), the outline of a typical sighting, centred on `position`.
        position_error: The estimated root-mean-square distance from the true position.
        miss_count: The number of clear views in which it was not detected.
    """

    label: int
    score: float
    sightings: list[Sighting]
    position: np.ndarray
    polygon: np.ndarray
    length: float
    width: float
    position_error: float
    miss_count: int
    is_confirmed: bool


def find_objects(views: Sequence[GroundView]) -> list[SurveyObject]:
    """Confirmed or not."""
    assignment = merge_sightings(views)
    sightings: list[list[Sighting]] = [[] for _ in assignment.positions]
    for view, indices in zip(views, assignment.object_indices, strict=True):
        for row in np.flatnonzero(indices >= 0).tolist():
            sightings[indices[row]].append(Sighting(view, row))
    if not sightings:
        return []
    for object_sightings in sightings:
        object_sightings.sort(key=lambda sighting: -sighting.weight)
    polygons = np.array([_select_polygon(object_sightings) for object_sightings in sightings])
    side_lengths = compute_side_lengths(polygons)
    miss_counts, is_confirmed = confirm_objects(views, assignment, side_lengths[:, 0])

    objects = []
    for index, object_sightings in enumerate(sightings):
        label, score = _vote_on_class(object_sightings)
        position, (length, width) = assignment.positions[index, :2], side_lengths[index].tolist()
        variance = assignment.variances[index] + min(sighting.view.bias_variance for sighting in object_sightings)
        objects.append(
            SurveyObject(
                label,
                score,
                object_sightings,
                position,
                polygon=polygons[index] - polygons[index].mean(axis=0) + position,
                length=length,
                width=width,
                position_error=float(np.sqrt(2 * variance)),
                miss_count=int(miss_counts[index]),
                is_confirmed=bool(is_confirmed[index]),
            )
        )
    return objects


def _vote_on_class(sightings: Sequence[Sighting]) -> tuple[int, float]:
    labels = [int(view.result.labels[row]) for view, row in sightings]
    votes: Counter[int] = Counter()
    for label, sighting in zip(labels, sightings, strict=True):
        votes[label] += sighting.weight  # type: ignore[assignment]
    ((winner, _),) = votes.most_common(1)
    return winner, max(sighting.score for label, sighting in zip(labels, sightings, strict=True) if label == winner)


def _select_polygon(sightings: Sequence[Sighting]) -> np.ndarray:
    """The whole sighting of median size or, if all are truncated, the largest."""
    whole_sightings = [sighting for sighting in sightings if not sighting.view.is_truncated[sighting.row]]
    polygons = np.array([view.polygons[row] for view, row in whole_sightings or sightings])
    order = compute_side_lengths(polygons).prod(axis=1).argsort()
    return polygons[order[(len(order) - 1) // 2 if whole_sightings else -1]]
