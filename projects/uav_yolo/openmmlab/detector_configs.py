"""Where the config of each detector family states its number of classes."""

import copy
from collections.abc import Iterator

# Paths from `model` to the dicts that take `num_classes`. A list on the way stands for each of its items.
CLASS_COUNT_PATHS = (
    (),  # ScaledYOLO
    ("bbox_head",),  # MMDetection's one-stage detectors
    ("roi_head", "bbox_head"),  # R-CNNs; a cascade has one head for each stage
    ("bbox_head", "head_module"),  # MMYOLO's detectors and their assigners
    ("train_cfg", "assigner"),
    ("train_cfg", "initial_assigner"),
)


def get_class_counts(model_config: dict) -> set[int]:
    """The values of `num_classes` at `CLASS_COUNT_PATHS`. A consistent config has exactly one."""
    return {node["num_classes"] for node in _iter_class_count_nodes(model_config)}


def replace_class_count(model_config: dict, class_count: int) -> dict:
    """A copy of `model_config` for `class_count` classes. A `num_classes` at any other path is unchanged."""
    model_config = copy.deepcopy(model_config)
    for node in _iter_class_count_nodes(model_config):
        node["num_classes"] = class_count
    return model_config


def is_class_count_key(dotted_key: str) -> bool:
    """Whether a config key such as `model.roi_head.bbox_head.0.num_classes` is at one of `CLASS_COUNT_PATHS`."""
    names = tuple(name for name in dotted_key.split(".") if not name.isdecimal())
    return any(names == ("model", *path, "num_classes") for path in CLASS_COUNT_PATHS)


def _iter_class_count_nodes(model_config: dict) -> Iterator[dict]:
    for path in CLASS_COUNT_PATHS:
        yield from (node for node in _iter_nodes_at(model_config, path) if "num_classes" in node)


def _iter_nodes_at(node: object, path: tuple[str, ...]) -> Iterator[dict]:
    if isinstance(node, list | tuple):
        for item in node:
            yield from _iter_nodes_at(item, path)
    elif isinstance(node, dict):
        yield from _iter_nodes_at(node.get(path[0]), path[1:]) if path else [node]
