"""Running PyTorch weights on a CPU as an OpenVINO graph. Neither torch nor OpenMMLab is imported."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.letterbox import pad_to_stride
from uav_yolo.core.suppression import Suppression
from uav_yolo.inference.runtimes.base import RuntimeOptions
from uav_yolo.inference.runtimes.openvino_compilation import OpenVINOSession
from uav_yolo.weights.card import ModelCard


class ConvertedModel(NamedTuple):
    """`graph` maps (1, height, width, 3) BGR bytes and a score threshold to the candidates' boxes and scores."""

    card: ModelCard
    suppression: Suppression
    graph: Any
    precision: str


class ConvertedRuntime:
    batch_pixels = 0

    def __init__(self, model: ConvertedModel, options: RuntimeOptions) -> None:
        self.model = model
        self.card = model.card
        self.precision = model.precision
        self.suppression = options.configure_suppression(model.suppression)
        self.session = OpenVINOSession(model.graph, "cpu", options.thread_count, model.precision)
        self.worker_count = self.session.worker_count

    def __call__(self, images: Sequence[np.ndarray], conf: float, concurrent: bool = False) -> list[Detections]:
        suppression = self.suppression.replace_score_threshold(conf)
        return [suppression(*self.decode(pad_to_stride(image), conf, concurrent)) for image in images]

    def decode(self, padded_image: np.ndarray, conf: float, concurrent: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The boxes and scores of the anchors with a score above `conf`."""
        (boxes,), (scores,) = self.session(padded_image[None], np.array(conf, np.float32), concurrent=concurrent)
        return boxes, scores
