model = dict(
    type="ScaledYOLO",
    size="s",
    num_classes=10,
    backbone=dict(type="YOLOv8Backbone", nodes=dict(D2="IPFA", D3="IPFA")),
    neck=dict(
        type="FGAFPN",
        downsample="DepthwiseStridedConv",
        nodes=dict(N3="DepthwiseIPFA", N4="DepthwiseIPFA"),
    ),
    bbox_head=dict(type="SparseYOLOv8Head"),
)
