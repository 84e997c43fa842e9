"""Checks of the module tree of a pickled Ultralytics model, for what the shapes of its tensors do not show."""

import reprlib
from collections.abc import Mapping

from uav_yolo.weights.pickled_models import PickledObject
from uav_yolo.weights.ultralytics_keys import Family

KNOWN_CLASSES = frozenset(
    {"Conv", "DWConv", "Concat", "SPPF", "Bottleneck", "C2f", "C3", "C3k", "C3k2"}
    | {"C2PSA", "PSABlock", "Attention", "DFL", "Detect", "OBB", "OBB26"}
)
TASK_BY_MODEL_CLASS = {
    "SegmentationModel": "segmentation",
    "PoseModel": "pose",
    "ClassificationModel": "classification",
}
# Attributes that have one value in every supported network.
FIXED_ATTRIBUTES: dict[str, dict[str, object]] = {
    "Upsample": {"mode": "'nearest'", "scale_factor": "2.0"},
    "MaxPool2d": {"kernel_size": "5"},
    "PSABlock": {"add": "True"},
}
# Attributes that are compared with those of the network that receives the tensors.
COMPARED_ATTRIBUTES = {
    "Conv2d": ("stride", "padding", "dilation"),
    "BatchNorm2d": ("eps",),
    "Bottleneck": ("add",),
    "SPPF": ("add",),
}

type Modules = Mapping[str, PickledObject]


def check_classes(modules: Modules) -> None:
    """Raise `ValueError` for a model of another task, or a module whose behavior is unknown."""
    if task := TASK_BY_MODEL_CLASS.get(type(modules[""]).__name__):
        raise ValueError(f"it is a {task} model")
    for name, module in modules.items():
        package, class_name = type(module).__module__, type(module).__name__
        is_known = package.startswith("ultralytics.nn.") and class_name in KNOWN_CLASSES
        if name.startswith("model.") and not (is_known or package.startswith("torch.nn.")):
            raise ValueError(f"{name} is the unsupported module {class_name}")
        for attribute, expected in FIXED_ATTRIBUTES.get(class_name, {}).items():
            if (actual := reprlib.repr(vars(module).get(attribute))) != expected:
                raise ValueError(f"{name} has {attribute}={actual} instead of {expected}")


def check_connections(modules: Modules, family: Family) -> None:
    """Raise `ValueError` unless each layer reads the layers that it reads in `family`."""
    for index in range(len(family.nodes) + 1):
        expected = str(family.sources.get(index, -1))
        layer = modules.get(f"model.{index}")
        if (actual := reprlib.repr(layer and vars(layer).get("f"))) != expected:
            raise ValueError(f"layer {index} reads the layers {actual} instead of {expected}")


def collect_settings(modules: Modules) -> dict[str, str]:
    """Each activation's class name and the `repr` of each compared attribute, by dotted name."""
    settings = {name: type(module).__name__ for name, module in modules.items() if name.endswith(".act")}
    for name, module in modules.items():
        for attribute in COMPARED_ATTRIBUTES.get(type(module).__name__, ()):
            settings[f"{name}.{attribute}"] = reprlib.repr(vars(module).get(attribute, False))
    return settings
