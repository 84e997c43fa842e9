# Zhang, Drones 7(8):526, 2023.
_base_ = "yolov8.py"

model = dict(
    backbone=dict(downsample="RepVGG", nodes=dict(P1="StridedConv")),
    neck=dict(
        levels=4,
        fusion=dict(type="SandwichFusion", kernel_size=7),
        nodes=dict(L1=dict(type="SandwichFusion", kernel_size=33), L2=dict(type="SandwichFusion", kernel_size=15)),
    ),
)
