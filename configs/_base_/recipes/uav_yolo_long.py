# For tens of thousands of steps on a GPU, with the regularisation that so many need.
_base_ = "uav_yolo.py"

recipe = "uav_yolo_long"
train_cfg = dict(
    max_epochs=20,
    val_interval=5,
    schedule=dict(warmup_epochs=0.5),
    augmentation=dict(repeats=10, scale=0.5, rotation=0.25, mixup=0.15, rare_tiles=0.5),
)
optim_wrapper = dict(optimizer=dict(lr=0.004, weight_decay=0.05))
