"""Makes MMDetection's SSD head usable for prediction."""

from mmdet.models.dense_heads import SSDHead
from mmyolo.registry import MODELS


@MODELS.register_module()
class PredictingSSDHead(SSDHead):
    """mmdet 3.3's `SSDHead` cannot predict, because its base class reads an attribute that it never sets."""

    loss_cls = None
