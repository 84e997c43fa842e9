# The model and optimiser of a stock OpenMMLab config train on the batches and the schedule of the zoo's YOLO models.
_base_ = ["datasets/visdrone.py", "recipes/if_yolo.py", "runtime.py"]

is_stock = True
recipe = "stock"
train_cfg = dict(schedule=dict(warmup_bias_lr=0.0))  # The recipe's 0.1 is for SGD, and makes AdamW diverge.
optim_wrapper = dict(images_per_step=None)  # Stock learning rates are for a step on every batch.
