# A reconstruction, which may differ from its authors' model; see docs/models.md.
_base_ = [
    "../_base_/models/ts4net_r50.py",
    "../_base_/datasets/uav_rod.py",
    "../_base_/recipes/aero_yolo.py",
    "../_base_/runtime.py",
]
