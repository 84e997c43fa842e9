model = dict(
    type="ScaledYOLO",
    size="s",
    num_classes=10,
    backbone=dict(type="YOLOv8Backbone"),
    neck=dict(type="PANet"),
    bbox_head=dict(type="SparseYOLOv8Head"),
)
