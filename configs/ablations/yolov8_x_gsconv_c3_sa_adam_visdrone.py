_base_ = [
    "../_base_/models/yolov8.py",
    "../_base_/datasets/visdrone.py",
    "../_base_/recipes/aero_yolo_adam.py",
    "../_base_/runtime.py",
]
model = dict(
    size="x",
    backbone=dict(downsample="GSConv", block="C3"),
    neck=dict(attention="ShuffleAttention", outputs=["O3", "K4", "K5"]),
)
