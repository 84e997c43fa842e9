# A reconstruction, which may differ from its authors' model; see docs/models.md.
_base_ = [
    "../_base_/models/li_yolov8.py",
    "../_base_/datasets/visdrone.py",
    "../_base_/recipes/if_yolo.py",
    "../_base_/runtime.py",
]
