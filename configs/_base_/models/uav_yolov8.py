# Wang et al., Sensors 23(16):7190, 2023. It is unrelated to this package's uav_yolo models.
_base_ = "yolov8.py"

model = dict(
    backbone=dict(nodes=dict(P1="FFNBStem", B2="FFNB", B4=dict(type="BiFormer", repeats=1))),
    neck=dict(levels=5, nodes=dict(T2="FFNB", O1="FFNB")),
    bbox_head=dict(box_loss="WiseIoULoss"),
)
