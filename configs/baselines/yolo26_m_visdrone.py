_base_ = [
    "../_base_/models/yolo26.py",
    "../_base_/datasets/visdrone.py",
    "../_base_/recipes/if_yolo.py",
    "../_base_/runtime.py",
]
model = dict(size="m")
