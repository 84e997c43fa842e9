"""One adapter for each family of detector. No other module asks what type a model is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmdet.models.dense_heads import SSDHead
from mmdet.models.detectors import BaseDetector, DetectionTransformer, TwoStageDetector
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from uav_yolo.core.detection_limits import replace_score_threshold
from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.dataset import pack_image
from uav_yolo.datasets.table import IGNORED_REGION
from uav_yolo.models.detector import ScaledYOLO
from uav_yolo.models.heads import AnchorYOLOv5Head, SparseYOLOv8Head
from uav_yolo.models.heads.anchor_free import ANGLE_CHANNELS
from uav_yolo.models.heads.class_layout import (
    BOX_REGRESSION_LAYOUT,
    SIGMOID_LAYOUT,
    SOFTMAX_LAYOUT,
    YOLOV5_LAYOUT,
    ClassLayout,
    find_stock_class_layouts,
)
from uav_yolo.models.postprocessing import suppress_batch
from uav_yolo.models.preprocessor import RGBPreprocessor, to_network_input


class DetectorAdapter:
    """Any one-stage MMDetection model, which brings its own normalisation and suppression.

    Attributes:
        supports_mixed_precision: False for stock detectors, which cast anchors and regions to the dtype of their
            features and so would round small boxes away.
        supports_export: Whether `decode` and `suppress` are available, so that the network is one static graph.
        supports_meta_device: Whether the network runs without values, which makes counting operations quick.
        supports_capture: Whether the training step can have fixed shapes, and a teacher.
        training_forward_mode: The cheapest `mode` of a forward pass in training; a DETR fails in "tensor".
        is_oriented: Whether the model trains on and predicts oriented boxes.
    """

    supports_mixed_precision = False
    supports_export = False
    supports_meta_device = True
    supports_capture = False
    training_forward_mode = "loss"
    is_oriented = False

    def __init__(self, model: BaseDetector) -> None:
        self.model = model

    def predict(self, images: Sequence[np.ndarray], score_threshold: float) -> list[Detections]:
        """Detect in resized, unpadded BGR images of one shape. Boxes are in their pixels."""
        return self.predict_packed([pack_image(image, image.shape[:2]) for image in images], score_threshold)

    def predict_packed(self, items: Sequence[dict], score_threshold: float) -> list[Detections]:
        """Detect in the outputs of a test pipeline. Above the model's score floor, its cap does not apply."""
        with self._use_score_threshold(score_threshold):
            samples = self.model.test_step({key: [item[key] for item in items] for key in items[0]})
        instances = [sample.pred_instances.numpy() for sample in samples]
        detections = [
            Detections(instance.bboxes, instance.scores, instance.labels, instance.get("oriented_boxes"))
            for instance in instances
        ]
        return [candidates[candidates.scores > score_threshold].sort_by_score() for candidates in detections]

    def format_training_batch(self, batch: dict) -> dict:
        """A batch of `AugmentedBatches` or of a pipeline, in the form that the model's `train_step` takes."""
        if not isinstance(batch["data_samples"], dict):
            return batch
        images, rows = batch["inputs"].contiguous(), batch["data_samples"]["bboxes_labels"]
        shape = tuple(images.shape[2:])
        metainfo = {"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)}
        samples = []
        for index in range(len(images)):
            objects = rows[(rows[:, 0] == index) & (rows[:, 1] != IGNORED_REGION)]
            instances = InstanceData(bboxes=objects[:, 2:6].contiguous(), labels=objects[:, 1].long())
            samples.append(DetDataSample(metainfo=metainfo, gt_instances=instances))
        return {"inputs": images, "data_samples": samples}

    def decode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From padded (batch, height, width, 3) BGR bytes to every anchor's box and scores, without a host sync."""
        raise NotImplementedError(f"{type(self.model).__name__} has supports_export=False")

    def suppress(self, boxes: Tensor, scores: Tensor, score_threshold: float) -> list[Detections]:
        """From the outputs of `decode` to each image's detections."""
        raise NotImplementedError(f"{type(self.model).__name__} has supports_export=False")

    def set_iou_threshold(self, iou_threshold: float) -> None:
        self._output_head.test_cfg["nms"]["iou_threshold"] = iou_threshold

    def set_training_progress(self, progress: float) -> None:
        """Pass the position in the run, from 0 to 1, to a head whose loss changes with it."""
        if setter := getattr(getattr(self.model, "bbox_head", None), "set_training_progress", None):
            setter(progress)

    def match_orientation(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Pretrained `tensors` with the angle's outputs added as zeros, or removed, as this model needs them."""
        return tensors

    def match_levels(self, tensors: Mapping[str, Tensor], pretrained: BaseDetector) -> Mapping[str, Tensor]:
        """The `tensors` of `pretrained`, with each branch of its head renamed to this head's of the same stride."""
        return tensors

    def run_heads(self, features: Sequence[Tensor], imgsz: int) -> int | None:
        """Run every layer after the neck once, to count operations. Returns the number of proposals, if any."""
        self.model.bbox_head(features)
        return None

    def compute_class_scores(self, features: Sequence[Tensor], samples: list[DetDataSample]) -> Tensor | None:
        """Every candidate's differentiable score for every class, before suppression; None if that is unknown."""
        return None

    def get_class_layouts(self) -> dict[str, ClassLayout]:
        """The output layers that have rows for each class, by module name. Empty if they are unknown."""
        return self._name_layers(find_stock_class_layouts(self.model.bbox_head))

    @property
    def _output_head(self) -> Any:
        """The module whose `test_cfg` selects the detections."""
        return getattr(self.model, "bbox_head", self.model)

    def _use_score_threshold(self, score_threshold: float) -> AbstractContextManager:
        if not (test_cfg := getattr(self._output_head, "test_cfg", None)):
            return nullcontext()
        test_cfg = ConfigDict(replace_score_threshold(test_cfg, score_threshold))
        return _replace_attribute(self._output_head, "test_cfg", test_cfg)

    def _name_layers(self, layouts: dict[nn.Module, ClassLayout]) -> dict[str, ClassLayout]:
        # A shared layer is in the state dict under each of its names.
        modules = self.model.named_modules(remove_duplicate=False)
        return {name: layouts[module] for name, module in modules if module in layouts}


class SSDAdapter(DetectorAdapter):
    def get_class_layouts(self) -> dict[str, ClassLayout]:
        return self._name_layers({branch[-1]: SOFTMAX_LAYOUT for branch in self.model.bbox_head.cls_convs})

    def compute_class_scores(self, features: Sequence[Tensor], samples: list[DetDataSample]) -> Tensor:
        head = self.model.bbox_head
        logits = [level.permute(0, 2, 3, 1).reshape(-1, head.cls_out_channels) for level in head(features)[0]]
        return _compute_foreground_scores(torch.cat(logits))


class DETRAdapter(DetectorAdapter):
    """A detection transformer, which has no NMS."""

    supports_meta_device = False

    def set_iou_threshold(self, iou_threshold: float) -> None:
        """Has no effect."""

    def run_heads(self, features: Sequence[Tensor], imgsz: int) -> None:
        sample = DetDataSample(metainfo={"img_shape": (imgsz, imgsz), "batch_input_shape": (imgsz, imgsz)})
        outputs = self.model.forward_transformer(features, [sample])
        self.model.bbox_head(**{key: outputs[key] for key in ("hidden_states", "references") if key in outputs})

    def get_class_layouts(self) -> dict[str, ClassLayout]:
        layouts = find_stock_class_layouts(self.model.bbox_head)
        if layouts and (query_generator := getattr(self.model, "dn_query_generator", None)):
            layouts[query_generator.label_embedding] = SIGMOID_LAYOUT
        return self._name_layers(layouts)

    def _use_score_threshold(self, score_threshold: float) -> AbstractContextManager:
        return nullcontext()  # Its queries are its cap.


class TwoStageAdapter(DetectorAdapter):
    """Faster R-CNN and Cascade R-CNN."""

    def run_heads(self, features: Sequence[Tensor], imgsz: int) -> int:
        proposal_count = self.model.test_cfg.rpn.max_per_img
        self.model.rpn_head(features)
        heads = self.model.roi_head.bbox_head
        for head in heads if self._is_cascade else [heads]:
            head(features[0].new_empty(proposal_count, head.in_channels, *head.roi_feat_size))
        return proposal_count

    def compute_class_scores(self, features: Sequence[Tensor], samples: list[DetDataSample]) -> Tensor:
        with torch.no_grad():
            proposals = self.model.rpn_head.predict(features, samples, rescale=False)[0].bboxes
        regions = functional.pad(proposals, (1, 0))
        # A cascade is scored by its first stage.
        stage_index = (0,) if self._is_cascade else ()
        outputs = self.model.roi_head._bbox_forward(*stage_index, features, regions)
        return _compute_foreground_scores(outputs["cls_score"])

    def get_class_layouts(self) -> dict[str, ClassLayout]:
        heads = self.model.roi_head.bbox_head
        layouts = {}
        for head in heads if self._is_cascade else [heads]:
            layouts[head.fc_cls] = SOFTMAX_LAYOUT
            if not head.reg_class_agnostic:
                layouts[head.fc_reg] = BOX_REGRESSION_LAYOUT
        return self._name_layers(layouts)

    @property
    def _output_head(self) -> Any:
        return self.model.roi_head

    @property
    def _is_cascade(self) -> bool:
        return isinstance(self.model.roi_head.bbox_head, nn.ModuleList)


class YOLOAdapter(DetectorAdapter):
    """`ScaledYOLO`. A config that gives it another preprocessor loses export and capture."""

    supports_mixed_precision = True
    training_forward_mode = "tensor"

    def __init__(self, model: ScaledYOLO) -> None:
        super().__init__(model)
        self.supports_export = type(model.data_preprocessor) is RGBPreprocessor
        self.supports_capture = self.supports_export and isinstance(model.bbox_head, SparseYOLOv8Head)
        self.is_oriented = getattr(model.bbox_head, "oriented", False)

    def format_training_batch(self, batch: dict) -> dict:
        return batch

    def decode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        dtype = next(self.model.parameters()).dtype
        return self.model.decode(to_network_input(images.permute(0, 3, 1, 2)).to(dtype))

    def suppress(self, boxes: Tensor, scores: Tensor, score_threshold: float) -> list[Detections]:
        return suppress_batch(boxes, scores, self.model.suppression.replace_score_threshold(score_threshold))

    def set_iou_threshold(self, iou_threshold: float) -> None:
        self.model.suppression = replace(self.model.suppression, iou_threshold=iou_threshold)

    def match_orientation(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        if not isinstance(head := self.model.bbox_head, SparseYOLOv8Head):
            return tensors
        row_count = head.reg_preds[0][-1].out_channels
        other_row_count = row_count + (-ANGLE_CHANNELS if head.oriented else ANGLE_CHANNELS)
        # The angle branch of Ultralytics' OBB head has no counterpart in this head.
        matched = {key: tensor for key, tensor in tensors.items() if not key.startswith("bbox_head.angle_preds.")}
        for key, target in head.state_dict(prefix="bbox_head.").items():
            if key in tensors and (target.shape[:1], tensors[key].shape[:1]) == ((row_count,), (other_row_count,)):
                zeros = tensors[key].new_zeros(ANGLE_CHANNELS, *tensors[key].shape[1:])
                matched[key] = torch.cat([tensors[key], zeros])[:row_count]
        return matched

    def match_levels(self, tensors: Mapping[str, Tensor], pretrained: BaseDetector) -> Mapping[str, Tensor]:
        heads = self.model.bbox_head, pretrained.bbox_head
        strides, pretrained_strides = (list(getattr(head, "featmap_strides", ())) for head in heads)
        if strides == pretrained_strides or not all(isinstance(head, SparseYOLOv8Head) for head in heads):
            return tensors
        matched = {}
        for key, tensor in tensors.items():
            if branch := re.fullmatch(r"(bbox_head\.[\w.]+?_preds)\.(\d+)\.(.+)", key):
                stride = pretrained_strides[int(branch[2])]
                level = strides.index(stride) if stride in strides else f"stride_{stride}"
                key = f"{branch[1]}.{level}.{branch[3]}"
            matched[key] = tensor
        return matched

    def compute_class_scores(self, features: Sequence[Tensor], samples: list[DetDataSample]) -> Tensor:
        return self.model.bbox_head.decode(features)[1]

    def get_class_layouts(self) -> dict[str, ClassLayout]:
        match head := self.model.bbox_head:
            case _ if hasattr(head, "get_class_layouts"):
                return self._name_layers(head.get_class_layouts())
            case SparseYOLOv8Head():
                return self._name_layers({branch[-1]: SIGMOID_LAYOUT for branch in head.cls_preds})
            case AnchorYOLOv5Head():
                return self._name_layers(dict.fromkeys(head.head_module.convs_pred, YOLOV5_LAYOUT))
        return {}

    def _use_score_threshold(self, score_threshold: float) -> AbstractContextManager:
        suppression = self.model.suppression.replace_score_threshold(score_threshold)
        return _replace_attribute(self.model, "suppression", suppression)


def create_adapter(model: nn.Module) -> DetectorAdapter:
    """Raises `TypeError` if `model` is not a detector."""
    match model:
        case ScaledYOLO():
            return YOLOAdapter(model)
        case DetectionTransformer():
            return DETRAdapter(model)
        case TwoStageDetector():
            return TwoStageAdapter(model)
        case BaseDetector(bbox_head=SSDHead()):
            return SSDAdapter(model)
        case BaseDetector():
            return DetectorAdapter(model)
    raise TypeError(f"{type(model).__name__} is not a detector")


def is_config_oriented(model_config: dict) -> bool:
    """Whether a config's `model` predicts oriented boxes."""
    is_inherent = getattr(_find_head_class(model_config), "oriented", False)
    return bool(is_inherent or model_config.get("bbox_head", {}).get("oriented"))


def make_config_oriented(model_config: dict) -> None:
    """Change a config's `model`, in place, so that it predicts oriented boxes.

    Raises:
        UserError: Its head cannot.
    """
    if is_config_oriented(model_config):
        return
    head_class = _find_head_class(model_config)
    if not (isinstance(head_class, type) and issubclass(head_class, SparseYOLOv8Head)):
        name = model_config.get("bbox_head", model_config)["type"]
        raise UserError(f"{name} cannot predict oriented boxes. Use an anchor-free YOLO, such as uav_yolo_n.")
    model_config["bbox_head"]["oriented"] = True


def _find_head_class(model_config: dict) -> object:
    """None if the model has no `bbox_head`, or its type is not registered."""
    head_type = model_config.get("bbox_head", {}).get("type")
    return MODELS.get(head_type) if isinstance(head_type, str) else head_type


@contextmanager
def _replace_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original_value = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original_value)


def _compute_foreground_scores(logits: Tensor) -> Tensor:
    """MMDetection's softmax heads put the background last."""
    return logits.softmax(dim=1)[:, :-1]
