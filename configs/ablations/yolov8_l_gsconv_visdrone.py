_base_ = [
    "../_base_/models/yolov8.py",
    "../_base_/datasets/visdrone.py",
    "../_base_/recipes/aero_yolo.py",
    "../_base_/runtime.py",
]
model = dict(size="l", backbone=dict(downsample="GSConv"))
