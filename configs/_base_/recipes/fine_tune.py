# The default with --weights: a few hundred to a few thousand steps from trained weights.
# Training chooses the crop, the repeats and, on a CPU, the batch size; see docs/training.md.
_base_ = "uav_yolo.py"

recipe = "fine_tune"
train_cfg = dict(
    max_epochs=30,
    schedule=dict(min_warmup_batches=20, max_warmup_fraction=0.2),
    averaging=dict(span=0.1),
)
optim_wrapper = dict(optimizer=dict(lr=0.005))
