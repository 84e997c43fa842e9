_base_ = [
    "../_base_/models/faster_rcnn_r50_fpn.py",
    "../_base_/datasets/uav_rod.py",
    "../_base_/recipes/aero_yolo.py",
    "../_base_/runtime.py",
]
model = dict(roi_head=dict(bbox_head=dict(num_classes=1)))
train_dataloader = dict(dataset=dict(pipeline=_base_.train_pipeline))
optim_wrapper = dict(images_per_step=None)  # MMDetection's losses are means, made for a step on every batch.
