_base_ = [
    "_base_/models/aero_yolo.py",
    "_base_/datasets/uav_rod.py",
    "_base_/recipes/aero_yolo.py",
    "_base_/runtime.py",
]
model = dict(size="e", num_classes=1)
