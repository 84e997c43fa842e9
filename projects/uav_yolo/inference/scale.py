"""The scale policy: the factor that shows an image's objects at their training size, and the views that follow."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from uav_yolo.core.detections import Detections
from uav_yolo.core.letterbox import MIN_BILINEAR_FACTOR, STRIDE, compute_resized_size, round_up_to_stride
from uav_yolo.inference.object_sizes import compute_pixels_per_metre
from uav_yolo.inference.probe import ScaleProbe
from uav_yolo.inference.result import Scale, ScaleReason
from uav_yolo.inference.runtimes.base import Runtime
from uav_yolo.inference.sources.base import ImageSource, View
from uav_yolo.inference.tiling import compute_max_input_side, compute_tile_views

# A photo is like the training images if its long side is within these multiples of theirs.
MIN_SIDE_RATIO, MAX_SIDE_RATIO = 1 / 3, 1.5
# For weights that record no scale, that upper limit is the larger of a number of pixels and a multiple of imgsz.
ASSUMED_MAX_SIDE, ASSUMED_MAX_DOWNSCALING = 2048, 2.5
# Beyond these, an image is a mosaic of several frames.
MOSAIC_SIDE_RATIO, MOSAIC_ASPECT_RATIO = 6, 3
MAX_CAMERA_FRAME_SIDE = 12_000

# A ground resolution that gives a factor outside this range is taken to be wrong.
MIN_PLAUSIBLE_FACTOR, MAX_PLAUSIBLE_FACTOR = 1 / 64, 8
MAX_PIXEL_ASPECT_RATIO = 8
MIN_PLAUSIBLE_IMGSZ_FRACTION = 1 / 6
# Further enlargement adds time but no detail.
MAX_UPSCALING = 2
# A photo like the training images keeps their scale unless its metadata differs by more than this ratio.
METADATA_TOLERANCE = 1.5
# Photos get one of few sizes, because each input shape costs a compilation or a CUDA graph.
STEPS_PER_OCTAVE = 2
COARSEST_PROBE_OCTAVE = -4

# Tiles at the training scale overlap by this multiple of the training objects' p90 long side, within these limits.
OVERLAP_OBJECT_RATIO, MIN_OVERLAP, MAX_OVERLAP_FRACTION = 1.5, 128, 0.25
FULL_RESOLUTION_OVERLAP = 0.2


class Plan(NamedTuple):
    """The network's inputs for one image.

    Attributes:
        detections: Those of the only view, if the probe has run it already. They include weaker ones than `conf`.
    """

    scale: Scale
    views: list[View]
    detections: Detections | None = None


@dataclass(frozen=True)
class ScalePolicy:
    """Plans each image from its own size, metadata and pixels alone. `imgsz` and `tile` are the user's overrides."""

    runtime: Runtime
    threshold: float
    imgsz: int | None = None
    tile: bool | None = None

    def plan_image(self, image: ImageSource, conf: float, concurrent: bool) -> Plan:
        """`conf` and `concurrent` apply if the network has to be run."""
        long_side = max(image.width, image.height)
        is_overridden = self.imgsz is not None or self.tile is not None
        # One resized image would lose a mosaic's objects, so only `tile=False` forces that.
        is_large_mosaic = long_side > (self._assumed_max_side if image.is_georeferenced else MAX_CAMERA_FRAME_SIDE)
        if self.tile is False or (is_overridden and not is_large_mosaic):
            plan = self._plan_whole_image(image, ScaleReason.OPTION)
        else:
            plan = self._plan_from_metadata(image) or self._plan_from_pixels(image, conf, concurrent)
        if self.tile and long_side > self.input_side:
            overlap = int(FULL_RESOLUTION_OVERLAP * self.input_side)
            tiles = compute_tile_views((0, 0, image.width, image.height), (1, 1), self.input_side, overlap, 0)
            views = plan.views + [tile._replace(pass_index=1) for tile in tiles]
            return Plan(Scale(1, ScaleReason.OPTION, len(tiles)), views)
        return plan

    @property
    def input_side(self) -> int:
        return self.imgsz or max(self.runtime.card.imgsz, STRIDE)

    @property
    def _assumed_max_side(self) -> float:
        return max(ASSUMED_MAX_SIDE, ASSUMED_MAX_DOWNSCALING * self.input_side)

    @property
    def _training_side(self) -> float:
        """The long side of the typical original training image."""
        scale = self.runtime.card.scale
        return max(scale.image_size) if scale else self._assumed_max_side / MAX_SIDE_RATIO

    @property
    def _min_bilinear_factor(self) -> float:
        """Images like the training ones are resized exactly as those were, even if that aliases."""
        return min(MIN_BILINEAR_FACTOR, self.input_side / (MAX_SIDE_RATIO * self._training_side))

    def _is_like_training_images(self, image: ImageSource) -> bool:
        long_side = max(image.width, image.height)
        if image.is_georeferenced:
            # A map's extent says nothing about its objects, unless it was cut as the training images were.
            return long_side == self._training_side
        min_ratio = MIN_SIDE_RATIO if self.runtime.card.scale else 0
        return min_ratio * self._training_side <= long_side <= round(MAX_SIDE_RATIO * self._training_side)

    def _plan_from_metadata(self, image: ImageSource) -> Plan | None:
        scale = self.runtime.card.scale
        pixels_per_metre = compute_pixels_per_metre(scale) if scale and image.ground_resolution else None
        if not (pixels_per_metre and image.ground_resolution):
            return None
        resolution = math.sqrt(math.prod(image.ground_resolution))
        factor = pixels_per_metre * resolution
        if not MIN_PLAUSIBLE_FACTOR <= factor <= MAX_PLAUSIBLE_FACTOR:
            return None
        factor = min(factor, MAX_UPSCALING * max(scale.resize_factor if scale else 1, 1))
        long_side = max(image.width, image.height)
        imgsz_ratio = factor * long_side / self.input_side
        if self._is_like_training_images(image) and 1 / METADATA_TOLERANCE <= imgsz_ratio <= METADATA_TOLERANCE:
            return self._plan_whole_image(image, ScaleReason.TRAINING_IMAGES)

        if image.is_georeferenced:
            x_resolution, y_resolution = image.ground_resolution
            if not 1 / MAX_PIXEL_ASPECT_RATIO <= x_resolution / y_resolution <= MAX_PIXEL_ASPECT_RATIO:
                return None
            # Rounding keeps the factor independent of where the mosaic's centre is.
            x_factor, y_factor = (float(f"{factor * side / resolution:.2g}") for side in image.ground_resolution)
            return self._plan_tiles(image, (x_factor, y_factor), ScaleReason.GROUND_RESOLUTION, resolution)
        if imgsz_ratio < MIN_PLAUSIBLE_IMGSZ_FRACTION:
            return None
        step = round(math.log2(imgsz_ratio) * STEPS_PER_OCTAVE)
        factor = round_up_to_stride(round(self.input_side * 2 ** (step / STEPS_PER_OCTAVE))) / long_side
        return self._plan_tiles(image, (factor, factor), ScaleReason.CAMERA, resolution)

    def _plan_from_pixels(self, image: ImageSource, conf: float, concurrent: bool) -> Plan:
        default_plan = self._plan_whole_image(image, ScaleReason.TRAINING_IMAGES)
        if self._is_like_training_images(image):
            return default_plan
        probe = ScaleProbe(self.runtime, image, default_plan.views[0], self.threshold, conf, concurrent)
        short_side, long_side = sorted((image.width, image.height))
        is_small = long_side < self._training_side
        is_frame = long_side <= min(MOSAIC_SIDE_RATIO * self._training_side, MOSAIC_ASPECT_RATIO * short_side)
        factors = self._list_probe_factors()
        if not image.is_georeferenced and (is_small or is_frame):
            factor = probe.search_photo(factors, is_small)
            if factor is None:
                scale = Scale(default_plan.scale.factor, ScaleReason.PROBE)
                return Plan(scale, default_plan.views, probe.overview.samples[0].detections)
        else:
            factors = [factor for factor in factors[:-1] if factor * long_side >= probe.sample_side] + factors[-1:]
            # Without evidence, the finest factor would give the most false positives and take the longest.
            factor = probe.search_mosaic(factors) or factors[-2:][0]
        return self._plan_tiles(image, (factor, factor), ScaleReason.PROBE)

    def _list_probe_factors(self) -> list[float]:
        """Octaves of the training images' own factor, ascending, up to that factor or the full resolution."""
        scale = self.runtime.card.scale
        training_factor = scale.resize_factor if scale else 1
        finest_octave = max(math.floor(-math.log2(training_factor)), 0)
        return [training_factor * 2.0**octave for octave in range(COARSEST_PROBE_OCTAVE, finest_octave + 1)]

    def _plan_whole_image(self, image: ImageSource, reason: ScaleReason) -> Plan:
        size = compute_resized_size(image.width, image.height, self.input_side)
        view = View((0, 0, image.width, image.height), size, self._min_bilinear_factor)
        return Plan(Scale(self.input_side / max(image.width, image.height), reason), [view])

    def _plan_tiles(
        self, image: ImageSource, factors: tuple[float, float], reason: ScaleReason, resolution: float | None = None
    ) -> Plan:
        scale = self.runtime.card.scale
        max_side = self.imgsz or min(self.runtime.card.fixed_size or [compute_max_input_side(self.input_side)])
        object_side = scale.objects.long_side.p90 if scale else 0
        overlap = int(min(max(OVERLAP_OBJECT_RATIO * object_side, MIN_OVERLAP), MAX_OVERLAP_FRACTION * max_side))
        window = 0, 0, image.width, image.height
        views = compute_tile_views(window, factors, max_side, overlap, self._min_bilinear_factor)
        return Plan(Scale(math.sqrt(math.prod(factors)), reason, len(views), resolution), views)
