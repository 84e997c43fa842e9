_base_ = "if_yolo.py"

recipe = "aero_yolo"
train_cfg = dict(max_epochs=100, schedule=dict(decay="linear"))
