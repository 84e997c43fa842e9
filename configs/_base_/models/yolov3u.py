model = dict(
    type="ScaledYOLO",
    size="l",
    num_classes=10,
    backbone=dict(type="YOLOv3Backbone"),
    neck=dict(type="YOLOv3uNeck"),
    bbox_head=dict(type="SparseYOLOv8Head"),
)
