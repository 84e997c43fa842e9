"""The keys of a table's columns, their headings, and the names by which `--columns` selects them."""

from collections.abc import Sequence

from uav_yolo.core.errors import UserError
from uav_yolo.evaluation.protocols import SIZE_RANGES, TINY_SIZE_RANGES
from uav_yolo.reports.tables.plans import COSTS, METRICS

CLASS_PREFIX, GAIN_PREFIX = "AP50_", "gain_"
SIZE_KEYS = (*TINY_SIZE_RANGES, *SIZE_RANGES)
"""These come from the `coco` protocol, whichever the other columns use."""
GAIN_KEYS = ("mAP50", "mAP75", "mAP50_95")
LOWER_IS_BETTER_KEYS = ("params_m", "gflops", "ms")

_CLASSES_NAME = "class"
_KEYS_BY_NAME: dict[str, Sequence[str]] = {
    "default": (*METRICS, *COSTS),
    **{key: [key] for key in ("P", "R", "F1", "mAP50", "mAP75")},
    "mAP50-95": ["mAP50_95"],
    "size": tuple(SIZE_RANGES),
    "tiny": tuple(TINY_SIZE_RANGES),
    _CLASSES_NAME: [],
    "params": ["params_m"],
    "gflops": ["gflops"],
    "latency": ["ms"],
    "fps": ["fps"],
}
_HEADINGS = {
    "mAP50_95": "mAP50-95",
    **dict(zip(SIZE_KEYS, ("AP 0-8", "AP 8-16", "AP 16-32", "APs", "APm", "APl"), strict=True)),
    "params_m": "Params (M)",
    "gflops": "GFLOPs",
    "ms": "Latency (ms)",
    "fps": "FPS",
}


def parse_column_name(text: str) -> str:
    """Case is ignored, and `AP75` means `mAP75`."""
    names = {name.lower().removeprefix("m"): name for name in _KEYS_BY_NAME}
    if name := names.get(text.lower().replace("_", "-").removeprefix("m")):
        return name
    raise UserError(f"--columns {text} is unknown. Choose from {', '.join(_KEYS_BY_NAME)}.")


def list_column_keys(names: Sequence[str], classes: Sequence[str], has_baseline: bool) -> list[str]:
    """`names` are results of `parse_column_name`. With a baseline, each mAP is followed by its gain."""
    keys_by_name = _KEYS_BY_NAME | {_CLASSES_NAME: [CLASS_PREFIX + name for name in classes]}
    requested_keys = [key for name in names for key in keys_by_name[name]]
    gain_keys = set(GAIN_KEYS).intersection(requested_keys) or {key for key in requested_keys if key not in COSTS}
    keys = []
    for key in dict.fromkeys(requested_keys):
        keys += [key, GAIN_PREFIX + key] if has_baseline and key in gain_keys else [key]
    return keys


def get_decimals(key: str) -> int:
    return 2 if key == "params_m" else 1


def get_heading(key: str) -> str:
    if key.startswith(GAIN_PREFIX):
        return f"Gain {get_heading(key.removeprefix(GAIN_PREFIX))}"
    return _HEADINGS.get(key, key.removeprefix(CLASS_PREFIX))
