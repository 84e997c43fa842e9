# Zhu et al., arXiv 2108.11539: the authors' yolov5l-xs-tr-cbam-spp-bifpn.yaml.
_base_ = "yolov5.py"

model = dict(
    size="l",
    backbone=dict(nodes=dict(B5="C3TR")),
    neck=dict(type="TPHNeck"),
    bbox_head=dict(
        # Clustered from VisDrone's training boxes at 640 pixels.
        anchors=[
            [(2, 3), (3, 6), (5, 4), (5, 8)],
            [(9, 5), (6, 13), (9, 10), (16, 8)],
            [(9, 18), (15, 15), (27, 13), (14, 27)],
            [(24, 23), (47, 25), (30, 44), (70, 60)],
        ],
        max_ratio=3.0,
        box_weight=0.07,
        objectness_weight=0.15,
        class_weight=0.18,
        level_weights=[4.0, 1.0, 0.25, 0.06],
        objectness_positive_weight=0.911,
        class_positive_weight=0.631,
    ),
)
