_base_ = "aero_yolo.py"

recipe = "aero_yolo_adam"
train_cfg = dict(schedule=dict(warmup_bias_lr=0.0))
optim_wrapper = dict(optimizer=dict(_delete_=True, type="Adam", lr=0.001, betas=(0.937, 0.999), weight_decay=0.0005))
