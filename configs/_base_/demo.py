# What `uav-yolo demo` trains: IF-YOLO at a quarter of size s's width, on crops of the generated scenes.
_base_ = ["models/if_yolo.py", "datasets/visdrone.py", "recipes/quick.py", "runtime.py"]

name = "if_yolo_tiny"
imgsz = 320
model = dict(size=dict(_delete_=True, depth=0.33, width=0.125, cap=512), test_cfg=dict(max_per_img=100))
train_cfg = dict(augmentation=dict(crop=128))
