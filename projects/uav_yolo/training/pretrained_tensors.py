"""Loads the tensors of trained weights that fit a changed network."""

from collections.abc import Mapping

from torch import Tensor, nn

from uav_yolo.core.errors import UserError
from uav_yolo.weights.files import Weights
from uav_yolo.weights.state_dicts import find_mismatched_keys

# Unrelated networks share a few shapes by coincidence.
MIN_MATCHING_FRACTION = 0.1
# A YOLO head has a minimum width, so much of it fits between any two small networks.
HEAD_PREFIX = "bbox_head."


def select_matching_tensors(model: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those of `tensors` that have the name and the shape of one of `model`."""
    mismatched_keys = set(find_mismatched_keys(model, tensors))
    return {key: tensor for key, tensor in tensors.items() if key not in mismatched_keys}


def load_matching_tensors(model: nn.Module, weights: Weights) -> dict:
    """Load the tensors that fit, and return `new`, `unused` and `loaded_fraction` as `load_pretrained` does.

    Raises:
        UserError: They are less than `MIN_MATCHING_FRACTION` of the smaller network's values outside its head.
    """
    targets, matching = model.state_dict(), select_matching_tensors(model, weights.tensors)
    target_count, source_count, matching_count = map(_count_values_outside_head, (targets, weights.tensors, matching))
    if (fraction := matching_count / max(min(target_count, source_count), 1)) < MIN_MATCHING_FRACTION:
        raise UserError(
            f"{weights.source} does not match this model: only {fraction:.1%} of the values fit, and at least "
            f"{MIN_MATCHING_FRACTION:.0%} must. It was created with the config {weights.card.name}. Give weights of "
            "the same family and size, or omit --weights to train from scratch."
        )
    model.load_state_dict(matching, strict=False)
    return {
        "new": _summarise_keys(targets.keys() - matching.keys(), targets),
        "unused": _summarise_keys(weights.tensors.keys() - targets.keys(), weights.tensors),
        "loaded_fraction": _count_values(matching) / _count_values(targets),
    }


def _count_values(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors.values())


def _count_values_outside_head(tensors: Mapping[str, Tensor]) -> int:
    return _count_values({key: tensor for key, tensor in tensors.items() if not key.startswith(HEAD_PREFIX)})


def _summarise_keys(keys: set[str], tensors: Mapping[str, Tensor]) -> list[str]:
    """The names of the outermost modules whose tensors are all in `keys`, in the order of `tensors`."""
    # A BatchNorm layer's counter is a scalar, so it fits at any width.
    all_keys = [key for key in tensors if not key.endswith("num_batches_tracked")]
    excluded_names = {name for key in all_keys if key not in keys for name in _list_ancestor_names(key)}
    names = (
        next(name for name in _list_ancestor_names(key) if name not in excluded_names)
        for key in all_keys
        if key in keys
    )
    return list(dict.fromkeys(names))


def _list_ancestor_names(key: str) -> list[str]:
    """`a.b.c` gives `a`, `a.b` and `a.b.c`."""
    parts = key.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
