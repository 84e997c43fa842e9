_base_ = [
    "_base_/models/uav_yolo.py",
    "_base_/datasets/visdrone.py",
    "_base_/recipes/uav_yolo.py",
    "_base_/runtime.py",
]
model = dict(size="s")
imgsz = 1280
train_dataloader = dict(batch_size=16)
