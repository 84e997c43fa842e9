_base_ = [
    "../_base_/models/rotated_retinanet_r50.py",
    "../_base_/datasets/uav_rod.py",
    "../_base_/recipes/aero_yolo.py",
    "../_base_/runtime.py",
]
