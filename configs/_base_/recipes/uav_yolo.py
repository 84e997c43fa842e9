# Crops of large images, most of them aimed at an object. docs/recipe.md has the evidence.
_base_ = "if_yolo.py"

recipe = "uav_yolo"
train_cfg = dict(
    max_epochs=150,
    val_interval=5,
    schedule=dict(
        decay="linear",
        every_batch=True,
        final_lr_ratio=0.02,
        warmup_epochs=0.25,
        min_warmup_batches=40,
        warmup_bias_lr=0.0,
    ),
    averaging=dict(span=0.03),
    # The filters work on whole source images, which costs too much when only a crop is used.
    augmentation=dict(crop=640, rare_tiles=0.75, ignored_regions=True, scale=0.3, mosaic_off_epochs=0, filter_chance=0),
)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="MuonWithAdam", lr=0.012, weight_decay=0.02),
    images_per_step=None,
)
