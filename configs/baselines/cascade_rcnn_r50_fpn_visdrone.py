_base_ = [
    "../_base_/models/cascade_rcnn_r50_fpn.py",
    "../_base_/datasets/visdrone.py",
    "../_base_/recipes/if_yolo.py",
    "../_base_/runtime.py",
]
train_dataloader = dict(dataset=dict(pipeline=_base_.train_pipeline))
optim_wrapper = dict(images_per_step=None)  # MMDetection's losses are means, made for a step on every batch.
