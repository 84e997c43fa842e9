"""Initialises a model from trained weights, whose classes and network may differ from its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from mmengine.dist import broadcast_object_list
from torch import Tensor, nn

from uav_yolo.core.class_names import find_matching_class
from uav_yolo.core.geometry import compute_centers, compute_iou, scale_boxes, translate_boxes
from uav_yolo.core.images import read_image
from uav_yolo.core.letterbox import resize_long_side
from uav_yolo.datasets.table import BoxTable
from uav_yolo.models.adapters import DetectorAdapter, create_adapter
from uav_yolo.models.building import build_model
from uav_yolo.models.heads.class_layout import ClassLayout
from uav_yolo.openmmlab.detector_configs import replace_class_count
from uav_yolo.training.pretrained_tensors import load_matching_tensors, select_matching_tensors
from uav_yolo.weights.files import Weights
from uav_yolo.weights.loading import load_model
from uav_yolo.weights.state_dicts import find_mismatched_keys

# The pretrained model's response to a new class is measured on windows around some of its boxes.
PROBE_WINDOW_SIDE = 320
MAX_PROBES_PER_CLASS, MAX_PROBE_COUNT = 8, 64
MIN_PROBE_IOU = 0.4
MIN_MEAN_RESPONSE = 0.01
# The range of a new class's bias offset if another class starts from the same pretrained one.
SHARED_SOURCE_OFFSET_RANGE = -4, -0.5


class ClassSource(NamedTuple):
    """The initial outputs of one class.

    Attributes:
        pretrained_index: The pretrained class that they copy. None takes the mean of all pretrained classes.
        is_name_match: Whether that class has the same name, and is not merely the nearest one.
        bias_offset: Added to the bias of the score's logit.
    """

    pretrained_index: int | None
    is_name_match: bool
    bias_offset: float = 0


def load_pretrained(model: nn.Module, model_config: dict, table: BoxTable, imgsz: int, weights: Weights) -> dict:
    """Load `weights` into a model for the classes of the training split `table`.

    Returns:
        `classes`, the origin of each class's outputs as display text, and `reset`, the layers that keep their
        random initialisation since the classes differ. Both are empty if the classes equal those of `weights`.
        For a changed network also `new`, its modules that `weights` lack or have in another shape, `unused`, the
        modules that only `weights` have, and `loaded_fraction`, the share of its values that were loaded.

    Raises:
        UserError: Almost no tensor fits.
    """
    pretrained_classes = weights.card.classes
    has_same_classes = list(table.classes) == pretrained_classes
    # This network with the pretrained classes, so that a change of the classes and one of the network are separate.
    pretrained_model = model if has_same_classes else _resize_for_classes(model, model_config, len(pretrained_classes))
    adapter = create_adapter(pretrained_model)
    original_model, changes = pretrained_model, {}
    tensors = adapter.match_orientation(weights.tensors)
    if find_mismatched_keys(pretrained_model, tensors):
        original_model = load_model(weights)
        tensors = adapter.match_orientation(adapter.match_levels(weights.tensors, original_model))
        changes = load_matching_tensors(pretrained_model, weights._replace(tensors=tensors))
    else:
        pretrained_model.load_state_dict(tensors)
    if has_same_classes:
        return {"classes": {}, "reset": [], **changes}

    weights = weights._replace(tensors=pretrained_model.state_dict())
    original_model.to(next(model.parameters()).device).eval()
    sources = select_class_sources(create_adapter(original_model), pretrained_classes, table, imgsz)
    # With equal class counts all shapes are equal, so a model with one more class identifies those that depend on it.
    has_equal_counts = len(sources) == len(pretrained_classes)
    reference_model = build_model(replace_class_count(model_config, len(sources) + 1)) if has_equal_counts else model
    class_dependent_keys = set(find_mismatched_keys(reference_model, weights.tensors))
    reset_layers = transfer_weights(model, weights, sources, class_dependent_keys)
    origins = (_describe_source(source, pretrained_classes) for source in sources)
    classes = {} if reset_layers else dict(zip(table.classes, origins, strict=True))
    return {"classes": classes, "reset": reset_layers, **changes}


def _resize_for_classes(model: nn.Module, model_config: dict, class_count: int) -> nn.Module:
    """A model for `class_count` classes, with the initial values of `model` wherever their shapes are equal."""
    resized = build_model(replace_class_count(model_config, class_count))
    if hasattr(getattr(resized, "bbox_head", None), "init_weights"):
        resized.bbox_head.init_weights()  # A new output layer needs its prior, whatever its shape.
    resized.load_state_dict(select_matching_tensors(resized, model.state_dict()), strict=False)
    return resized


def select_class_sources(
    pretrained: DetectorAdapter, pretrained_classes: Sequence[str], table: BoxTable, imgsz: int
) -> list[ClassSource]:
    """For each class of `table`: the pretrained class of the same name, or the nearest one, or none."""
    matched_indices = [find_matching_class(name, pretrained_classes) for name in table.classes]
    probe_count = min(max(MAX_PROBE_COUNT // max(matched_indices.count(None), 1), 1), MAX_PROBES_PER_CLASS)
    indices = list(matched_indices)
    for label, index in enumerate(matched_indices):
        if index is None:
            responses = _measure_responses(pretrained, len(pretrained_classes), table, label, imgsz, probe_count)
            indices[label] = int(responses.argmax()) if responses.max() >= MIN_MEAN_RESPONSE else None
    broadcast_object_list(indices)  # Rounding may differ between ranks.

    object_counts = np.bincount(table.labels[table.is_object], minlength=len(table.classes)) + 1
    sources = []
    for label, index in enumerate(indices):
        is_name_match, bias_offset = matched_indices[label] is not None, 0.0
        rival_labels = [other for other, other_index in enumerate(indices) if other_index == index and other != label]
        if index is None:
            bias_offset = np.log(object_counts[label] / object_counts.mean())
        elif rival_labels and not is_name_match:
            log_frequency_ratio = np.log(object_counts[label] / object_counts[rival_labels].max())
            bias_offset = np.clip(log_frequency_ratio, *SHARED_SOURCE_OFFSET_RANGE)
        sources.append(ClassSource(index, is_name_match, float(bias_offset)))
    return sources


@torch.no_grad()
def transfer_weights(
    model: nn.Module, weights: Weights, sources: Sequence[ClassSource], class_dependent_keys: set[str]
) -> list[str]:
    """Copy `weights` into `model`, and return the layers that are skipped since their class layout is unknown."""
    layouts = create_adapter(model).get_class_layouts()
    reset_layers = []
    for key, target in model.state_dict().items():
        layer_name, _, tensor_name = key.rpartition(".")
        tensor = weights.tensors[key]
        if layer_name in layouts:
            layout, pretrained_class_count = layouts[layer_name], len(weights.card.classes)
            tensor = _select_class_rows(tensor, layout, pretrained_class_count, sources, tensor_name == "bias")
        elif key in class_dependent_keys and not layouts:
            reset_layers.append(layer_name)
            continue
        _copy_common_channels(tensor, target)
    return list(dict.fromkeys(reset_layers))


def _select_class_rows(
    tensor: Tensor, layout: ClassLayout, class_count: int, sources: Sequence[ClassSource], is_bias: bool
) -> Tensor:
    """The weight or bias of an output layer for `class_count` classes, rearranged for the classes of `sources`."""
    row_counts = [layout.leading_rows, class_count * layout.rows_per_class, layout.trailing_rows]
    rows_by_anchor = tensor.movedim(layout.dim, 0).unflatten(0, (-1, sum(row_counts)))
    leading, class_rows, trailing = rows_by_anchor.split(row_counts, dim=1)
    rows_by_class = class_rows.unflatten(1, (class_count, layout.rows_per_class))
    selected_rows = []
    for source in sources:
        index = source.pretrained_index
        rows = rows_by_class.mean(dim=1) if index is None else rows_by_class[:, index]
        selected_rows.append(rows + source.bias_offset if is_bias and layout.is_score else rows)
    return torch.cat([leading, *selected_rows, trailing], dim=1).flatten(0, 1).movedim(0, layout.dim)


def _copy_common_channels(source: Tensor, target: Tensor) -> None:
    """YOLOv8's class branches widen with the class count. Added input channels get a weight of 0."""
    common = tuple(slice(min(sizes)) for sizes in zip(source.shape, target.shape, strict=True))
    target[common[:1]] = 0
    target[common] = source[common].to(target)


@torch.no_grad()
def _measure_responses(
    pretrained: DetectorAdapter, class_count: int, table: BoxTable, label: int, imgsz: int, probe_count: int
) -> np.ndarray:
    """For each pretrained class, its best score on a box of the class `label`, averaged over some such boxes."""
    class_rows = np.flatnonzero((table.labels == label) & table.is_object)
    probe_rows = np.random.default_rng(0).permutation(class_rows)[:probe_count]
    responses = np.zeros((max(len(probe_rows), 1), class_count))
    for row, response in zip(probe_rows, responses, strict=False):
        image_index = table.image_indices[row]
        image = resize_long_side(read_image(table.images[image_index]), imgsz)
        image_size = np.array(image.shape[1::-1])
        box = scale_boxes(table.boxes[row], image_size / table.sizes[image_index])
        side = max(PROBE_WINDOW_SIDE, round(2 * (box[2:] - box[:2]).max()))
        left, top = np.minimum(compute_centers(box) - side / 2, image_size - side).clip(0).astype(int)
        (detections,) = pretrained.predict([image[top : top + side, left : left + side]], score_threshold=0)
        on_box = detections[compute_iou(detections.boxes, translate_boxes(box, (-left, -top))) >= MIN_PROBE_IOU]
        np.maximum.at(response, on_box.labels, on_box.scores)
    return responses.mean(axis=0)


def _describe_source(source: ClassSource, pretrained_classes: Sequence[str]) -> str:
    if source.pretrained_index is None:
        return "its frequency in the data"
    name = pretrained_classes[source.pretrained_index]
    return name if source.is_name_match else f"{name}, the nearest class"
