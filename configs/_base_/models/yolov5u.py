model = dict(
    type="ScaledYOLO",
    size="s",
    num_classes=10,
    backbone=dict(type="YOLOv5Backbone"),
    neck=dict(type="YOLOv5Neck"),
    bbox_head=dict(type="SparseYOLOv8Head"),
)
