# What the paper leaves unsaid is the default of YOLOv8, which it builds on.
recipe = "if_yolo"
train_cfg = dict(
    type="RecipeTrainLoop",
    max_epochs=300,
    val_interval=1,
    schedule=dict(
        decay="cosine",
        final_lr_ratio=0.01,
        warmup_epochs=3,
        min_warmup_batches=100,
        warmup_momentum=0.8,
        warmup_bias_lr=0.1,
    ),
    averaging=dict(decay=0.9999, ramp_steps=2000),
    augmentation=dict(
        mosaic=True,
        mosaic_off_epochs=10,
        scale=0.5,
        shift=0.1,
        flip=0.5,
        hsv=(0.015, 0.7, 0.4),
        filter_chance=0.01,
    ),
)
optim_wrapper = dict(
    type="SummingOptimWrapper",
    constructor="RecipeOptimConstructor",
    optimizer=dict(type="SGD", lr=0.01, momentum=0.937, nesterov=True, weight_decay=0.0005),
    images_per_step=64,
    max_grad_norm=10,
    precision="auto",
)
