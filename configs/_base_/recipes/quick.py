# For runs of a few hundred steps on easy data, such as the demo's.
_base_ = "if_yolo.py"

recipe = "quick"
train_cfg = dict(
    max_epochs=10,
    val_interval=5,
    schedule=dict(decay="linear", final_lr_ratio=0.05, warmup_epochs=1, min_warmup_batches=20, warmup_bias_lr=0.0),
    augmentation=dict(mosaic_off_epochs=0, scale=0.2, hsv=(0.015, 0.3, 0.2), filter_chance=0.0),
)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="MuonWithAdam", lr=0.01, weight_decay=0.01), images_per_step=None
)
