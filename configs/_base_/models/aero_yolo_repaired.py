# Aero-YOLO's modules on YOLOv8's wiring, which the paper evidently meant. No published result belongs to it.
model = dict(
    type="ScaledYOLO",
    size="s",
    num_classes=10,
    backbone=dict(type="YOLOv8Backbone", downsample="GSConv", block="C3", attention="CoordAtt"),
    neck=dict(type="PANet", downsample="GSConv", attention="ShuffleAttention"),
    bbox_head=dict(type="SparseYOLOv8Head"),
)
