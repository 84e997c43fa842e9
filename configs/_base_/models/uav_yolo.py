# YOLOv8 without its stride-32 output. docs/recipe.md has the evidence.
_base_ = "yolov8.py"

model = dict(
    neck=dict(outputs=["O3", "O4"]),
    bbox_head=dict(assigner=dict(min_side=9)),
    test_cfg=dict(iou_threshold=0.6),
)
