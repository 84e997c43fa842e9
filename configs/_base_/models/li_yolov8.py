# A reconstruction from the abstract of Li et al., Drones 7(5):304, 2023. It may differ from the authors' model.
_base_ = "yolov8.py"

model = dict(
    backbone=dict(nodes=dict(B4="GhostV2", B5="GhostV2")),
    neck=dict(levels=4, links=True, outputs=["O3", "O4", "O5"]),
    bbox_head=dict(box_loss="WiseIoULoss"),
)
