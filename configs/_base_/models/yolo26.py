model = dict(
    type="ScaledYOLO",
    size="s",
    num_classes=10,
    backbone=dict(type="YOLO11Backbone", sppf=dict(activation=False, residual=True)),
    neck=dict(type="YOLO26Neck"),
    bbox_head=dict(type="YOLO26Head"),
)
