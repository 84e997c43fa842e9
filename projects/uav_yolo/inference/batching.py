"""Running a runtime on a stream of crops: in batches of one shape, several at a time, with results in order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.letterbox import PAD_VALUE, round_up_to_stride, scale_to_original
from uav_yolo.core.prefetch import prefetch
from uav_yolo.inference.rescoring import rescore_detections
from uav_yolo.inference.runtimes.base import PhotoRuntime, Runtime
from uav_yolo.inference.sources.base import ImageSource, View
from uav_yolo.weights.card import MAX_IMGSZ, ModelCard

# An image that waits in a batch is held at its full size. This many of its pixels count as one input pixel.
IMAGE_PIXELS_PER_INPUT_PIXEL = 4


class Crop(NamedTuple):
    """A view of an image, and the score that its detections must exceed.

    Attributes:
        detections: The view's detections, if they are known already.
        max_object_count: The most objects with which the view is rescored.
    """

    image: ImageSource
    view: View
    conf: float
    detections: Detections | None = None
    max_object_count: float = 0


class NetworkInput(NamedTuple):
    """`pixels` show `view`, whose top left corner is at the `x, y` position `offset`."""

    pixels: np.ndarray
    view: View
    offset: tuple[int, int]


def detect_crops(runtime: Runtime, crops: Iterable[Crop], concurrent: bool) -> Iterator[Detections]:
    """Yield each crop's detections, in the pixels of its window. Without `concurrent`, no thread is used."""
    batches = _group_into_batches(crops, runtime.batch_pixels)
    run_batch = partial(_detect_batch, runtime, concurrent=concurrent)
    if concurrent:
        for future in prefetch(run_batch, batches, runtime.worker_count):
            yield from future.result()
    else:
        for batch in batches:
            yield from run_batch(batch)


def _detect_batch(runtime: Runtime, batch: Sequence[Crop], concurrent: bool) -> list[Detections]:
    """Read and run crops of one padded shape and one `conf`. A crop without data is not run."""
    if isinstance(runtime, PhotoRuntime):
        return [
            _detect_photo(runtime, crop) if _is_whole_image(crop) else _detect_resized(runtime, [crop], concurrent)[0]
            for crop in batch
        ]
    outputs = zip(batch, _detect_resized(runtime, batch, concurrent), strict=True)
    return [_rescore(runtime, crop, detections, concurrent) for crop, detections in outputs]


def _rescore(runtime: Runtime, crop: Crop, detections: Detections, concurrent: bool) -> Detections:
    def detect_view(image: ImageSource, view: View) -> Detections:
        # Windows are not batched, since each batch size would take one of the few CUDA graphs.
        return _detect_resized(runtime, [Crop(image, view, crop.conf)], concurrent)[0]

    return rescore_detections(
        detections, crop.image, crop.view, runtime.card, crop.conf, crop.max_object_count, detect_view
    )


def _detect_photo(runtime: PhotoRuntime, crop: Crop) -> Detections:
    """The runtime gets the original pixels, unless they are those of a mosaic, which need not fit into memory."""
    view = crop.view
    view = view._replace(size=view.window_size) if max(view.window_size) <= MAX_IMGSZ else view
    if (photo := crop.image.read_view(view)) is None:
        return Detections.empty()
    detections = runtime.detect_photo(photo, max(crop.view.size), crop.conf)
    return scale_to_original(detections, view.factors, view.window_size[::-1])


def _is_whole_image(crop: Crop) -> bool:
    return crop.view.window_size == (crop.image.width, crop.image.height)


def _detect_resized(runtime: Runtime, batch: Sequence[Crop], concurrent: bool) -> list[Detections]:
    outputs = [crop.detections or Detections.empty(oriented=runtime.card.oriented) for crop in batch]
    inputs = {
        index: network_input
        for index, crop in enumerate(batch)
        if crop.detections is None and (network_input := _read_input(crop, runtime.card))
    }
    if inputs:
        images = [network_input.pixels for network_input in inputs.values()]
        for index, detections in zip(inputs, runtime(images, batch[0].conf, concurrent), strict=True):
            _, view, (left, top) = inputs[index]
            detections = detections.translate((-left, -top)) if left or top else detections
            outputs[index] = scale_to_original(detections, view.factors, view.window_size[::-1])
    return outputs


def _read_input(crop: Crop, card: ModelCard) -> NetworkInput | None:
    view = crop.view
    if card.fixed_size and (factor := min(np.divide(card.fixed_size, view.size))) < 1:
        width, height = (max(round(side * factor), 1) for side in view.size)
        view = view._replace(size=(width, height), min_bilinear_factor=view.min_bilinear_factor * factor)
    if (pixels := crop.image.read_view(view)) is None:
        return None
    if not card.centered_padding:
        return NetworkInput(pixels, view, (0, 0))
    padded_size = card.fixed_size or tuple(map(round_up_to_stride, view.size))
    extra_width, extra_height = (padded - side for padded, side in zip(padded_size, view.size, strict=True))
    # Tiles stay on one grid.
    left, top = (extra_width // 2, extra_height // 2) if _is_whole_image(crop) else (0, 0)
    borders = top, extra_height - top, left, extra_width - left
    return NetworkInput(
        cv2.copyMakeBorder(pixels, *borders, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 3), view, (left, top)
    )


def _group_into_batches(crops: Iterable[Crop], batch_pixels: int) -> Iterator[list[Crop]]:
    """Group consecutive crops of one shape. If `crops` raises, the crops before the error are yielded first."""
    batch: list[Crop] = []
    try:
        for crop in crops:
            if batch and _get_batch_key(crop) != _get_batch_key(batch[0]):
                yield batch
                batch = []
            batch.append(crop)
            if len(batch) >= _compute_batch_size(crop, batch_pixels):
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def _get_batch_key(crop: Crop) -> tuple:
    return *map(round_up_to_stride, crop.view.size), crop.conf


def _compute_batch_size(crop: Crop, batch_pixels: int) -> int:
    """The largest power of two that fits. Large windows count for more, which bounds the host's memory."""
    window_pixels = math.prod(crop.view.window_size) // IMAGE_PIXELS_PER_INPUT_PIXEL
    crop_count = batch_pixels // max(window_pixels, max(crop.view.size) ** 2)
    return 1 << max(crop_count.bit_length() - 1, 0)
