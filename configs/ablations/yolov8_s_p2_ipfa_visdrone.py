_base_ = [
    "../_base_/models/yolov8.py",
    "../_base_/datasets/visdrone.py",
    "../_base_/recipes/if_yolo.py",
    "../_base_/runtime.py",
]
model = dict(
    size="s",
    backbone=dict(nodes=dict(D2="IPFA", D3="IPFA")),
    neck=dict(levels=4, downsample="DepthwiseStridedConv", nodes=dict(N3="DepthwiseIPFA", N4="DepthwiseIPFA")),
)
