# RetinaNet with an angle, as in MMRotate's rotated_retinanet_obb_r50_fpn_1x_dota_le90.
model = dict(
    type="ScaledYOLO",
    size=None,
    num_classes=1,
    backbone=dict(type="TimmBackbone", model_name="resnet50.a1_in1k", pretrained=False),
    neck=dict(type="RetinaFPN"),
    bbox_head=dict(type="RotatedRetinaHead"),
    test_cfg=dict(iou_threshold=0.1),
)
