"""Detecting objects in images of any size, with any weights."""

import copy
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, overload

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.letterbox import STRIDE
from uav_yolo.core.prefetch import prefetch
from uav_yolo.core.suppression import NESTED_IOU, Suppression, compute_uncapped_threshold, remove_duplicates
from uav_yolo.inference.batching import Crop, detect_crops
from uav_yolo.inference.frames import iter_video_results
from uav_yolo.inference.object_sizes import drop_undersized_boxes
from uav_yolo.inference.rescoring import CONFIRMING_SCORE, get_max_object_count
from uav_yolo.inference.result import Result, Scale, ScaleReason
from uav_yolo.inference.runtimes.base import RuntimeOptions
from uav_yolo.inference.runtimes.selection import open_runtime
from uav_yolo.inference.scale import Plan, ScalePolicy
from uav_yolo.inference.sources.base import ImageSource
from uav_yolo.inference.sources.images import ImageLike, open_image
from uav_yolo.inference.tiling import ViewDetections, compute_view_conf, merge_detections
from uav_yolo.weights.card import MAX_IMGSZ, ModelCard
from uav_yolo.weights.paths import resolve_weights_path

if TYPE_CHECKING:
    from torch import nn

DEFAULT_CONF = 0.25


def get_default_conf(card: ModelCard) -> float:
    return DEFAULT_CONF if card.score_threshold is None else card.score_threshold


def select_detect_output(scored_detections: Detections, conf: float) -> Detections:
    """Of the detections for scoring, those that a `Detector` returns at `conf` without `multi_label`."""
    return remove_duplicates(scored_detections[scored_detections.scores > conf])


def _compute_crop_conf(plan: Plan, conf: float) -> float:
    if len(plan.views) == 1:
        return conf
    # Weaker boxes contribute to merged ones. At the threshold for scoring, they would only cost time.
    return max(compute_view_conf(conf), min(conf, compute_uncapped_threshold(Suppression.score_thr)))


class Detector:
    """Call it on a path, a BGR array or a PIL image for one `Result`, or on a list of them for a list.

    It may be called from several threads.

    Args:
        weights: A `.safetensors`, `.pth` or `.onnx` file of this package, a `.pt` or `.onnx` file of Ultralytics,
            or a `.pth` file of OpenMMLab. None and "default" select a small VisDrone model for non-commercial use.
        config: The config of an OpenMMLab checkpoint. Default: the one that it stores or was published with.
        imgsz: The long side that photos are resized to, and the side of a tile. Default: each source is brought to
            the scale that the weights record, as `Result.scale` reports.
        conf: Only detections with a higher score are returned. Default: that of the weights, or else 0.25.
        iou: A box that overlaps a better one of its class by more is dropped. Default: that of the weights.
        tile: True adds overlapping tiles at full resolution, and False resizes any source to one input. Default:
            a source is tiled if it is still too large at its scale.
        multi_label: Return an object under every class that exceeds `conf`, as scoring requires.
        device: The runtime's name for it, such as "cpu", "cuda:1" or "mps". Default: a GPU if there is one.
        runtime: For an ONNX file, "onnxruntime" or "openvino".
        threads: The number of CPU threads that run the network.
        fast: False runs eager float32 PyTorch. Otherwise a YOLO model runs in half precision from CUDA graphs, or
            in OpenVINO on a CPU, after verification against the eager result.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        imgsz: int | None = None,
        conf: float | None = None,
        iou: float | None = None,
        tile: bool | None = None,
        multi_label: bool = False,
        device: str | None = None,
        runtime: str | None = None,
        threads: int | None = None,
        fast: bool | None = None,
        _model: tuple[nn.Module, ModelCard] | None = None,
    ) -> None:
        if conf is not None and not 0 <= conf <= 1:
            raise UserError(f"conf is {conf}. Pass a fraction from 0 to 1.")
        if iou is not None and not 0 <= iou <= 1:
            raise UserError(f"iou is {iou}. Pass a fraction from 0 to 1.")
        if imgsz is not None and not (isinstance(imgsz, int) and STRIDE <= imgsz <= MAX_IMGSZ):
            raise UserError(f"imgsz is {imgsz!r}. Pass an integer from {STRIDE} to {MAX_IMGSZ}.")
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise UserError(f"threads is {threads!r}. Pass a positive integer.")
        options = RuntimeOptions(runtime, device, threads, fast is not False, iou, imgsz, conf, config)
        if _model is None:
            self.runtime = open_runtime(resolve_weights_path(weights), options)
        else:
            from uav_yolo.inference.runtimes.pytorch import create_inference_adapter, create_pytorch_runtime

            model, card = _model
            adapter = create_inference_adapter(model)
            self.runtime = create_pytorch_runtime(adapter, replace(card, oriented=adapter.is_oriented), options)
        self.card = self.runtime.card
        self.classes = self.card.classes
        # The weights' threshold is calibrated after validation, so a probe that used it would differ from that one.
        self.policy = ScalePolicy(self.runtime, DEFAULT_CONF, imgsz, tile)
        self.imgsz = self.policy.input_side
        self.conf = get_default_conf(self.card) if conf is None else conf
        self.multi_label = multi_label
        self._keeps_nested_boxes = iou is not None and iou > NESTED_IOU

    @classmethod
    def from_model(cls, model: nn.Module, card: ModelCard, **options: Any) -> Self:
        """Run a copy of `model` in PyTorch, on the device that it is on. `options` are those of the constructor."""
        return cls(_model=(copy.deepcopy(model), card), **options)

    @overload
    def __call__(self, images: ImageLike) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Sequence[ImageLike]) -> list[Result]: ...
    def __call__(self, images: ImageLike | Sequence[ImageLike]) -> Result | list[Result]:
        if isinstance(images, list | tuple):
            return list(self.stream(images))
        return self.detect_image(open_image(images))  # type: ignore[arg-type]

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Result]:
        """Yield each image's result in order, while the next images are decoded and processed."""
        return self.detect_images(future.result() for future in prefetch(open_image, images))

    def video(self, path: str | int | os.PathLike[str], *, track: bool = False, every: int = 1) -> Iterator[Result]:
        """Yield the result of each `every`-th frame in order. With `track`, objects keep an ID in `Result.tracks`.

        `path` is a video file, a directory of frames, an RTSP, RTMP or UDP address, or a camera's number. A live
        source drops the frames that arrive while the previous one is being processed.
        """
        return iter_video_results(self.detect_sequence, path, self.conf, track, every)

    def detect_image(self, image: ImageSource) -> Result:
        """Detect in one opened image, with the lowest latency."""
        plan = self.policy.plan_image(image, self.conf, concurrent=False)
        (result,) = self._run_plans([(image, plan)], self.conf, len(plan.views) > 1)
        return result

    def detect_images(self, images: Iterable[ImageSource]) -> Iterator[Result]:
        """Detect in opened images, with the highest throughput."""

        def plan_image(image: ImageSource) -> tuple[ImageSource, Plan]:
            return image, self.policy.plan_image(image, self.conf, concurrent=True)

        # A plan may run the network, so plans are made concurrently too.
        plans = (future.result() for future in prefetch(plan_image, images, self.runtime.worker_count))
        return self._run_plans(plans, self.conf, concurrent=True)

    def detect_sequence(self, images: Iterable[ImageSource], conf: float, concurrent: bool) -> Iterator[Result]:
        """Detect in frames. The first of each size decides the scale of all, so scores and tracks are continuous."""
        plans_by_size: dict[tuple[int, int], Plan] = {}

        def plan_image(image: ImageSource) -> tuple[ImageSource, Plan]:
            if (size := (image.width, image.height)) not in plans_by_size:
                plans_by_size[size] = self.policy.plan_image(image, conf, concurrent)._replace(detections=None)
            return image, plans_by_size[size]

        # A tracker confirms weak boxes across frames, and needs them to bridge occlusions.
        return self._run_plans(map(plan_image, images), conf, concurrent, rescore=False)

    def detect_views(self, image: ImageSource, plan: Plan, first_index: int = 0) -> Iterator[Detections]:
        """Yield the detections of the views of `plan` from `first_index` on, as `create_result` takes them."""
        return detect_crops(self.runtime, self._list_crops(image, plan, self.conf)[first_index:], len(plan.views) > 1)

    def _list_crops(self, image: ImageSource, plan: Plan, conf: float, rescore: bool = True) -> list[Crop]:
        max_object_count = get_max_object_count(image, plan.scale, self.card) if rescore else 0
        crop_conf = _compute_crop_conf(plan, conf)
        if max_object_count:
            crop_conf = min(crop_conf, CONFIRMING_SCORE)
        detections = plan.detections and plan.detections[plan.detections.scores > crop_conf]
        return [Crop(image, view, crop_conf, detections, max_object_count) for view in plan.views]

    def _run_plans(
        self, plans: Iterable[tuple[ImageSource, Plan]], conf: float, concurrent: bool, rescore: bool = True
    ) -> Iterator[Result]:
        pending_plans: deque[tuple[ImageSource, Plan]] = deque()

        def iter_crops() -> Iterator[Crop]:
            for image, plan in plans:
                pending_plans.append((image, plan))
                yield from self._list_crops(image, plan, conf, rescore)

        outputs: list[ViewDetections] = []
        for detections in detect_crops(self.runtime, iter_crops(), concurrent):
            image, plan = pending_plans[0]
            outputs.append(ViewDetections(plan.views[len(outputs)], detections))
            if len(outputs) == len(plan.views):
                pending_plans.popleft()
                yield self.create_result(image, plan.scale, outputs, conf)
                outputs = []

    def create_result(self, image: ImageSource, scale: Scale, outputs: Sequence[ViewDetections], conf: float) -> Result:
        """Merge the detections of an image's views."""
        detections = outputs[0].detections
        if len(outputs) > 1:
            detections = merge_detections(outputs, image.width, image.height)
        detections = detections[detections.scores > conf]
        if not len(detections):
            detections = Detections.empty(oriented=self.card.oriented)
        # A camera's height is too unreliable for this.
        if scale.reason is ScaleReason.GROUND_RESOLUTION and image.ground_resolution:
            detections = drop_undersized_boxes(detections, self.classes, image.ground_resolution)
        if not self.multi_label:
            detections = remove_duplicates(detections, keep_nested=self._keeps_nested_boxes)
        return Result(detections, self.classes, image.width, image.height, image.source, scale=scale)
