"""The flags with which labelling tools and converters mark a box that is not to be counted as an object."""

from collections.abc import Mapping

from uav_yolo.datasets.formats.text import parse_number

# COCO's, TinyPerson's and Pascal VOC's. Converters carry each into the other formats.
CROWD_KEYS = ("iscrowd", "ignore", "uncertain", "difficult")

_FLAG_BY_WORD = {"true": True, "yes": True, "false": False, "no": False, "unspecified": False}


def has_crowd_flag(*mappings: Mapping) -> bool:
    """Whether any of `CROWD_KEYS` is set in one of `mappings`. Raises `ValueError` for a value that is no flag."""
    return any(_parse_flag(mapping[key]) for mapping in mappings for key in CROWD_KEYS if key in mapping)


def _parse_flag(value: object) -> bool:
    if isinstance(value, str):
        value = _FLAG_BY_WORD.get(value.strip().lower(), value.strip())
    return bool(value and parse_number(value))
