"""Finding the scale of a source that is unlike the training images, by running the network on samples of it.

Two scales are compared on the same region of the source, by the evidence of their detections: a sum that confident
detections dominate, since a wrong scale also gives many weak ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from uav_yolo.core.detections import Detections
from uav_yolo.core.geometry import (
    compute_areas,
    compute_centers,
    compute_intersection_areas,
    scale_boxes,
    translate_boxes,
)
from uav_yolo.core.letterbox import compute_resized_size, round_up_to_stride, scale_to_original
from uav_yolo.core.suppression import remove_duplicates
from uav_yolo.inference.runtimes.base import Runtime
from uav_yolo.inference.sources.base import ImageSource, View, Window
from uav_yolo.inference.tiling import EDGE_MARGIN_PIXELS, compute_tile_views
from uav_yolo.weights.training_scale import Percentiles

# For weights that record no object sizes.
DEFAULT_OBJECT_SIZES = Percentiles(8, 20, 64)
# Detections down to this fraction of the score threshold indicate where to sample.
CANDIDATE_SCORE_FRACTION = 0.2
# About one confident detection. Less is no evidence, and a smaller gain is no gain.
MIN_EVIDENCE = 0.5
# The ratio by which a scale's evidence must exceed that of the best so far.
MIN_GAIN = 1.2
# A photo's default scale is usually right, so it yields only to a larger gain. At a finer scale, a few more objects
# are found in any photo, so that gain is relative to the ratio of the two factors.
COARSER_GAIN, FINER_GAIN_PER_FACTOR_RATIO = 1.6, 0.75
# A photo's objects are small below this fraction of the training median, and large above this multiple of p90.
SMALL_SIZE_RATIO, LARGE_SIZE_RATIO = 0.75, 1.5
# One sample costs about a ninth of a pass over a photo.
SAMPLE_SIDE_FRACTION = 0.25
MIN_SAMPLE_SIDE = 128
MAX_PHOTO_SAMPLE_COUNT, MOSAIC_SAMPLE_COUNT = 4, 16
MIN_FACTOR_STEP = 1.5
# Makes the contrast of a window, 0 to 128, decide only between windows without candidates.
CONTRAST_WEIGHT = 1e-5


class Sample(NamedTuple):
    """A view, its input pixels, and its detections in the pixels of the whole image."""

    view: View
    pixels: np.ndarray
    detections: Detections


class Level(NamedTuple):
    """The samples at one factor, and their detections with one class for each box."""

    factor: float
    samples: list[Sample]
    objects: Detections


class ScaleProbe:
    """The search for one image's factor, in input pixels per image pixel.

    Args:
        threshold: A fixed score threshold, so that the scale does not depend on `conf`.
        conf: The lowest score that the caller needs in `overview`.

    Attributes:
        overview: The level of the whole image at the long side `imgsz`.
    """

    def __init__(
        self, runtime: Runtime, image: ImageSource, overview: View, threshold: float, conf: float, concurrent: bool
    ) -> None:
        self.runtime = runtime
        self.image = image
        self.threshold = threshold
        self.concurrent = concurrent
        self.whole_view = overview
        self.candidate_conf = CANDIDATE_SCORE_FRACTION * threshold
        self.object_sizes = runtime.card.scale.objects.size if runtime.card.scale else DEFAULT_OBJECT_SIZES
        self.sample_side = round_up_to_stride(max(int(SAMPLE_SIDE_FRACTION * runtime.card.imgsz), MIN_SAMPLE_SIDE))
        self.overview = self._run_level(max(overview.factors), [overview], min(conf, self.candidate_conf))

    def search_photo(self, factors: Sequence[float], is_small: bool) -> float | None:
        """The factor that is clearly better than the overview's, if any. Most photos need no further pass.

        Args:
            factors: The finer factors that may be tried, ascending.
            is_small: The photo has far fewer pixels than the training images, so it may be a crop of one.
        """
        object_size = self._compute_typical_size(self.overview) if self._has_evidence(self.overview) else None
        if is_small or (object_size and object_size > LARGE_SIZE_RATIO * self.object_sizes.p90):
            best = self._search_coarser([2, 4])
        elif object_size is None:
            best = self._search_coarser([4])
            best = self._search_finer(factors) if best is self.overview else best
        elif object_size < SMALL_SIZE_RATIO * self.object_sizes.median:
            best = self._search_finer(factors)
        else:
            return None
        return None if best is self.overview else best.factor

    def search_mosaic(self, factors: Sequence[float]) -> float | None:
        """The best of the ascending `factors`; None if none gives evidence.

        The overview's factor depends on the extent, so it only guides the first samples.
        """
        best, previous = None, self.overview
        for factor in factors:
            previous = self._sample_level(previous, factor, MOSAIC_SAMPLE_COUNT)
            if self._is_better(previous, best, MIN_GAIN) if best else self._has_evidence(previous):
                best = previous
        return best.factor if best else None

    def _search_coarser(self, divisors: Sequence[int]) -> Level:
        best = self.overview
        for divisor in divisors:
            size = compute_resized_size(self.image.width, self.image.height, max(self.whole_view.size) // divisor)
            view = self.whole_view._replace(size=size)
            level = self._run_level(max(view.factors), [view], self.candidate_conf)
            if self._is_better(level, best, COARSER_GAIN):
                best = level
        return best

    def _search_finer(self, factors: Sequence[float]) -> Level:
        best = previous = self.overview
        for factor in factors:
            if factor < MIN_FACTOR_STEP * previous.factor:
                continue
            has_evidence = self._has_evidence(best)
            # A photo without detections is the common case, and gets one sample.
            sample_count = int(np.clip((best.objects.scores > self.threshold).sum(), 1, MAX_PHOTO_SAMPLE_COUNT))
            previous = self._sample_level(previous, factor, sample_count)
            gain = FINER_GAIN_PER_FACTOR_RATIO * factor / best.factor if best is self.overview else MIN_GAIN
            if self._is_better(previous, best, gain):
                best = previous
            elif has_evidence:
                break
        return best

    def _sample_level(self, coarser: Level, factor: float, count: int) -> Level:
        """Sample the most promising windows inside those of `coarser`, so that every coarser level covers them."""
        contrasts = {
            view: _measure_contrast(sample, view.window)
            for sample in coarser.samples
            for view in self._propose_views(sample, factor)
        }
        views, priors = list(contrasts), CONTRAST_WEIGHT * np.array(list(contrasts.values()))
        windows = np.reshape([view.window for view in views], (-1, 4))
        is_inside = _is_inside(coarser.objects.boxes, windows)
        weights = coarser.objects.scores**2
        selected_views: list[View] = []
        while len(selected_views) < count and (priorities := weights @ is_inside + priors).any():
            index = priorities.argmax()
            selected_views.append(views[index])
            weights[is_inside[:, index]] = 0
            priors[compute_intersection_areas(windows, windows[index]) > 0] = 0
        return self._run_level(factor, selected_views, self.candidate_conf)

    def _propose_views(self, sample: Sample, factor: float) -> list[View]:
        """A grid over the sample's window, and views of the same size that are centred on its best candidates."""
        window = np.array(sample.view.window)
        grid = compute_tile_views(
            sample.view.window, (factor, factor), self.sample_side, 0, sample.view.min_bilinear_factor
        )
        window_size = np.array(grid[0].window_size)
        candidates = sample.detections[sample.detections.scores > self.candidate_conf][:MOSAIC_SAMPLE_COUNT]
        corners = (compute_centers(candidates.boxes) - window_size / 2).clip(window[:2], window[2:] - window_size)
        windows = np.hstack([corners.astype(int), corners.astype(int) + window_size]).tolist()
        return grid + [grid[0]._replace(window=tuple(centred)) for centred in windows]

    def _run_level(self, factor: float, views: Sequence[View], conf: float) -> Level:
        samples = []
        for view in views:
            if (pixels := self.image.read_view(view)) is not None:
                (detections,) = self.runtime([pixels], conf, self.concurrent)
                detections = scale_to_original(detections, view.factors, view.window_size[::-1])
                samples.append(Sample(view, pixels, detections.translate(view.window[:2])))
        candidates = []
        for view, _, detections in samples:
            # A truncated object can resemble a smaller one.
            is_whole = _is_inside(detections.boxes, self._inset_window(view))[:, 0]
            candidates.append(detections[is_whole & (detections.scores > self.candidate_conf)])
        return Level(factor, samples, remove_duplicates(Detections.concatenate(candidates).sort_by_score()))

    def _inset_window(self, view: View) -> np.ndarray:
        """The view's window without a margin at each edge that is not the image's."""
        is_inner_edge = np.not_equal(view.window, self.whole_view.window)
        return view.window + is_inner_edge * np.repeat([1, -1], 2) * EDGE_MARGIN_PIXELS / view.factors[0]

    def _is_better(self, level: Level, best: Level, gain: float) -> bool:
        is_sampled = _is_inside(best.objects.boxes, [self._inset_window(sample.view) for sample in level.samples])
        best_evidence = self._compute_evidence(best)[is_sampled.any(axis=1)].sum()
        return self._compute_evidence(level).sum() > gain * best_evidence + MIN_EVIDENCE

    def _has_evidence(self, level: Level) -> bool:
        return self._compute_evidence(level).sum() > MIN_EVIDENCE

    def _compute_evidence(self, level: Level) -> np.ndarray:
        """From 0 to 1 for each object. Boxes that are smaller than nearly all in training count for less."""
        margins = (level.objects.scores - self.threshold).clip(0) / max(1 - self.threshold, 1e-6)
        return margins**2 * np.minimum(_compute_input_sizes(level) / self.object_sizes.p10, 1)

    def _compute_typical_size(self, level: Level) -> float:
        """The median size, in input pixels, of the detections above the threshold."""
        return float(np.median(_compute_input_sizes(level)[level.objects.scores > self.threshold]))


def _compute_input_sizes(level: Level) -> np.ndarray:
    return np.sqrt(compute_areas(level.objects.boxes)) * level.factor


def _is_inside(boxes: np.ndarray, windows: ArrayLike) -> np.ndarray:
    """(boxes, windows): whether each box lies within each window."""
    bounds = np.reshape(windows, (-1, 4))
    return ((boxes[:, None, :2] >= bounds[:, :2]) & (boxes[:, None, 2:] <= bounds[:, 2:])).all(axis=2)


def _measure_contrast(sample: Sample, window: Window) -> float:
    """The largest standard deviation of a channel of `sample` within `window`."""
    relative_window = translate_boxes(np.array(window), -np.array(sample.view.window[:2]))
    left, top, right, bottom = scale_boxes(relative_window, sample.view.factors).astype(int)
    pixels = sample.pixels[top : bottom + 1, left : right + 1]
    return float(cv2.meanStdDev(pixels)[1].max()) if pixels.size else 0
