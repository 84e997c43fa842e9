"""Where an output layer keeps its rows for each class, which fine-tuning rearranges."""

from typing import Any, NamedTuple

from mmyolo.models.layers import ImplicitM
from torch import nn


class ClassLayout(NamedTuple):
    """The output rows of a layer for one anchor: leading rows, each class's rows, then trailing rows.

    Attributes:
        dim: The dimension of the layer's tensors that indexes the rows.
    """

    leading_rows: int = 0
    rows_per_class: int = 1
    trailing_rows: int = 0
    is_score: bool = True
    dim: int = 0


SIGMOID_LAYOUT = ClassLayout()
SOFTMAX_LAYOUT = ClassLayout(trailing_rows=1)
BOX_REGRESSION_LAYOUT = ClassLayout(rows_per_class=4, is_score=False)
# A box and an objectness precede the class scores.
YOLOV5_LAYOUT = ClassLayout(leading_rows=5)

# The attributes of the stock one-stage and DETR heads that hold a class branch, or a list of them.
STOCK_BRANCH_NAMES = (
    *("retina_cls", "conv_cls", "atss_cls", "gfl_cls", "rtm_cls", "multi_level_conv_cls"),
    *("cls_preds", "convs_pred", "cls_branches"),
)


def find_stock_class_layouts(head: Any) -> dict[nn.Module, ClassLayout]:
    """The output layers of a head of MMDetection or MMYOLO. Empty for an unknown head."""
    has_background_class = getattr(head, "cls_out_channels", None) == head.num_classes + 1
    score_layout = SOFTMAX_LAYOUT if has_background_class else SIGMOID_LAYOUT
    layouts: dict[nn.Module, ClassLayout] = {}
    for name, child in getattr(head, "head_module", head).named_children():
        if name not in STOCK_BRANCH_NAMES:
            continue
        layout = YOLOV5_LAYOUT if name == "convs_pred" else score_layout
        for branch in child if isinstance(child, nn.ModuleList) else [child]:
            *_, output_layer = (layer for layer in branch.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
            layouts[output_layer] = layout
            # YOLOv7 multiplies each output row by a learnt factor.
            layouts |= {layer: layout._replace(dim=1) for layer in branch.modules() if isinstance(layer, ImplicitM)}
    return layouts
