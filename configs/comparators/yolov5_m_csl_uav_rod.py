_base_ = [
    "../_base_/models/yolov5_csl.py",
    "../_base_/datasets/uav_rod.py",
    "../_base_/recipes/aero_yolo.py",
    "../_base_/runtime.py",
]
