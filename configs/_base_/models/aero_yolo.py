# Wired as the paper's layer numbers say: the finest lateral is taken before its block, and the head reads a
# concatenation and a downsampler. See docs/models.md.
model = dict(
    type="ScaledYOLO",
    size="s",
    num_classes=10,
    backbone=dict(
        type="YOLOv8Backbone",
        downsample="GSConv",
        block="C3",
        attention="CoordAtt",
        outputs=["D3", "P4", "P5"],
    ),
    neck=dict(type="PANet", downsample="GSConv", attention="ShuffleAttention", outputs=["O3", "K4", "N5"]),
    bbox_head=dict(type="SparseYOLOv8Head"),
)
