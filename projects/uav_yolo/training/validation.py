"""MMEngine's validation and test loops, with predictions from the scoring path."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from mmdet.structures import DetDataSample
from mmengine.dist import all_gather_object
from mmengine.runner import TestLoop, ValLoop
from mmengine.runner.base_loop import BaseLoop
from mmyolo.registry import LOOPS

from uav_yolo.core.detections import Detections
from uav_yolo.evaluation.scoring import create_scoring_detector, detect_images
from uav_yolo.inference.result import Result, Scale
from uav_yolo.models.postprocessing import convert_to_instances
from uav_yolo.training.calibration import get_dataset_scale
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.files import to_json_data


class _DetectorLoop(BaseLoop):
    """Hooks and evaluators get the loader's batches as usual, while a `Detector` streams from the image store.

    Args:
        fast: As `Detector` takes it. False computes in float32.

    Attributes:
        imgsz: As `Detector` takes it. None follows the scale of the weights.
        tile: As `Detector` takes it.
        weights_card: That of the weights under test. Without one, the scale is measured on the training split.
        scales: The scale of each image of the latest run. Once it has ended, that includes other ranks' images.
    """

    mode: str

    def __init__(self, *args: object, fast: bool | None = None, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.fast = fast
        self.imgsz: int | None = None
        self.tile: bool | None = None
        self.weights_card: ModelCard | None = None
        self.scales: list[Scale] = []

    def run(self) -> dict:
        self._detections_by_index: dict[int, Detections] = {}
        self.scales = []
        with closing(self._detect_images()) as self._stream:
            metrics = super().run()
        self.scales = [scale for scales in all_gather_object(self.scales) for scale in scales]
        return metrics

    def run_iter(self, idx: int, data_batch: dict) -> None:
        self.runner.call_hook(f"before_{self.mode}_iter", batch_idx=idx, data_batch=data_batch)
        outputs = [self._add_predictions(sample) for sample in data_batch["data_samples"]]
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        self.runner.call_hook(f"after_{self.mode}_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs)

    def _detect_images(self) -> Generator[tuple[int, Result]]:
        """A generator, so that the model is copied at the first batch, after any hook has changed its weights."""
        dataset, card = self.dataloader.dataset, self._create_card()
        imgsz = self.imgsz if card.imgsz == dataset.imgsz else dataset.imgsz
        detector = create_scoring_detector(
            self.runner.unwrapped_model, card, imgsz=imgsz, tile=self.tile, fast=self.fast
        )
        yield from detect_images(detector, dataset.table, self.dataloader.batch_sampler.sampler, dataset.store)

    def _create_card(self) -> ModelCard:
        config = self.runner.cfg
        if self.weights_card:
            return replace(self.weights_card, model=to_json_data(config.model))
        dataset = (self.runner.train_dataloader if self.mode == "val" else self.dataloader).dataset
        scale = get_dataset_scale(dataset)
        return ModelCard(
            config.name, to_json_data(config.model), list(dataset.table.classes), dataset.imgsz, scale=scale
        )

    def _add_predictions(self, sample: DetDataSample) -> DetDataSample:
        while sample.img_id not in self._detections_by_index:
            image_index, result = next(self._stream)
            self._detections_by_index[image_index] = result.detections
            if result.scale:
                self.scales.append(result.scale)
        sample.pred_instances = convert_to_instances(self._detections_by_index[sample.img_id])
        return sample


@LOOPS.register_module()
class DetectorValLoop(_DetectorLoop, ValLoop):
    mode = "val"


@LOOPS.register_module()
class DetectorTestLoop(_DetectorLoop, TestLoop):
    mode = "test"
