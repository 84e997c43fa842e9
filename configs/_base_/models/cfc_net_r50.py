# Ming et al., IEEE TGRS 2021, as in the authors' code.
_base_ = "rotated_retinanet_r50.py"

model = dict(
    neck=dict(relu_before_p7=True),
    bbox_head=dict(type="CFCNetHead"),
    test_cfg=dict(iou_threshold=0.2, across_classes=True),
)
