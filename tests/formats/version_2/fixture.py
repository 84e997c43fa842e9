# The run that made the files beside this one: a very narrow YOLOv8, with --minutes 60 --epochs 3 on generated scenes.
# The run is too short to get a threshold, so best.safetensors was written again with score_threshold=0.125.
_base_ = [
    "../../../configs/_base_/models/uav_yolo.py",
    "../../../configs/_base_/datasets/visdrone.py",
    "../../../configs/_base_/recipes/quick.py",
    "../../../configs/_base_/runtime.py",
]

name = "fixture"
data_root = "scenes"
imgsz = 256
model = dict(size=dict(_delete_=True, depth=0.33, width=0.125, cap=64), neck=dict(outputs=["O3"]))
train_cfg = dict(augmentation=dict(crop=64, rare_tiles=1))
train_dataloader = dict(batch_size=4)
