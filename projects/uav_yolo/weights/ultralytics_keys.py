"""Renaming the keys of Ultralytics' YOLOv5u, YOLOv8, YOLO11 and YOLO26 to this package's."""

import re
from typing import NamedTuple

# A key is any wrapper modules' names, a layer index, and a suffix within that layer.
KEY_PATTERN = re.compile(r"(?:[A-Za-z_]\w*\.)*(?P<layer_index>\d{1,4})\.(?P<suffix>.+)")

# Patterns and replacements for a key's suffix, applied in order.
BLOCK_RENAMES = [
    (r"^cv1\.", "main_conv."),
    (r"^cv2\.", "final_conv."),
    (r"\bm\.", "blocks."),
    (r"\bcv(\d)", r"conv\1"),
    (r"attn\.qkv", "qkv"),
    (r"attn\.pe", "position"),
    (r"attn\.proj", "projection"),
    (r"\bffn\.", "mlp."),
]
_C3_CONVS = dict(cv1="main_conv", cv2="short_conv", cv3="final_conv")
C3_RENAMES = [(rf"^{old}\.", f"{new}.") for old, new in _C3_CONVS.items()]
C3K_UNIT_RENAMES = [(rf"^m\.(\d+)\.{old}\.", rf"m.\1.{new}.") for old, new in _C3_CONVS.items()]
SPPF_RENAMES = [(r"^cv", "conv")]
HEAD_RENAMES = [
    (r"^one2one_", "one_to_one."),
    (r"\bcv2\.", "reg_preds."),
    (r"\bcv3\.", "cls_preds."),
    (r"\bcv4\.", "angle_preds."),
]
# The values of the distance bins are constants in our head, and the one-to-one head does not detect.
UNUSED_PREFIXES = ("bbox_head.dfl.", "bbox_head.one_to_one.angle_preds.")
SPPF_INDEX = 9


class Family(NamedTuple):
    """One arrangement of layers.

    Attributes:
        architecture: The name of the zoo's base config.
        backbone, neck: The node at each layer index before the head; "-" and "+" have no weights.
        sources: By index, the inputs of each layer that has several. -1 is the previous layer.
    """

    architecture: str
    backbone: str
    neck: str
    sources: dict[int, list[int]]

    @property
    def nodes(self) -> list[str]:
        return [f"backbone.{name}" for name in self.backbone.split()] + [f"neck.{name}" for name in self.neck.split()]

    @property
    def has_p2(self) -> bool:
        return "O2" in self.neck


def _create_family(architecture: str, backbone: str, neck: str, concatenated_nodes: str) -> Family:
    """In `neck`, "+" joins the previous layer and the next of `concatenated_nodes`. The head reads each O."""
    names = f"{backbone} {neck}".split()
    concat_indices = [index for index, name in enumerate(names) if name == "+"]
    pairs = zip(concat_indices, concatenated_nodes.split(), strict=True)
    sources = {index: [-1, names.index(name)] for index, name in pairs}
    sources[len(names)] = [index for index, name in enumerate(names) if name.startswith("O")]
    return Family(architecture, backbone, neck, sources)


_STAGES = "P1 D2 B2 D3 B3 D4 B4 D5 B5"
_THREE_LEVEL_NECK = "- + T4 - + O3 N4 + O4 N5 + O5", "B4 B3 T4 P5"
_FOUR_LEVEL_NECK = "- + T4 - + T3 - + O2 N3 + O3 N4 + O4 N5 + O5", "B4 B3 B2 T3 T4 P5"
_FAMILIES = (
    _create_family("yolov5u", f"{_STAGES} P5", "R5 - + T4 R4 - + O3 N4 + O4 N5 + O5", "B4 B3 R4 R5"),
    _create_family("yolov8", f"{_STAGES} P5", *_THREE_LEVEL_NECK),
    _create_family("yolov8", f"{_STAGES} P5", *_FOUR_LEVEL_NECK),
    # YOLO26 has the same layers.
    _create_family("yolo11", f"{_STAGES} S5 P5", *_THREE_LEVEL_NECK),
    _create_family("yolo11", f"{_STAGES} S5 P5", *_FOUR_LEVEL_NECK),
)
FAMILY_BY_HEAD_INDEX = {len(family.nodes): family for family in _FAMILIES}


def split_key(key: str) -> tuple[int, str] | None:
    """The layer index and the suffix; None if the key belongs to no layer."""
    match = KEY_PATTERN.fullmatch(key)
    return (int(match["layer_index"]), match["suffix"]) if match else None


def convert_key(layer_index: int, suffix: str, family: Family, has_c3k_units: bool) -> str:
    if layer_index == len(family.nodes):
        prefix, renames = "bbox_head", HEAD_RENAMES
    else:
        prefix = family.nodes[layer_index]
        block_renames = C3_RENAMES + BLOCK_RENAMES if family.architecture == "yolov5u" else BLOCK_RENAMES
        renames = SPPF_RENAMES if layer_index == SPPF_INDEX else block_renames
    for pattern, replacement in (C3K_UNIT_RENAMES if has_c3k_units else []) + renames:
        suffix = re.sub(pattern, replacement, suffix)
    return f"{prefix}.{suffix}"
