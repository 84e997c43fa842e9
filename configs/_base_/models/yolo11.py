model = dict(
    type="ScaledYOLO",
    size="s",
    num_classes=10,
    backbone=dict(type="YOLO11Backbone"),
    neck=dict(type="YOLO11Neck"),
    bbox_head=dict(type="YOLO11Head"),
)
