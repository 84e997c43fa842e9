# YOLOv5 with circular smooth labels (Yang and Yan, arXiv 2003.05597), as in hukaixuan19970627/yolov5_obb.
_base_ = "yolov5.py"

model = dict(
    size="m",
    num_classes=1,
    bbox_head=dict(type="CSLYOLOv5Head"),
    test_cfg=dict(iou_threshold=0.4),
)
