# The run that made the files beside this one: IF-YOLO at its narrowest, for one epoch on generated scenes.
_base_ = "../../../configs/_base_/demo.py"

name = "fixture"
data_root = "scenes"
imgsz = 96
model = dict(size=dict(cap=64), neck=dict(outputs=["O5"]))
train_cfg = dict(max_epochs=1, augmentation=dict(crop=64))
train_dataloader = dict(batch_size=2)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="SGD", lr=0.01, momentum=0.9))
