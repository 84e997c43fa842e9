# A reconstruction from the abstracts of arXiv 2108.03116 and Neurocomputing 501:753, 2022.
# It may differ from the authors' model.
_base_ = "rotated_retinanet_r50.py"

model = dict(bbox_head=dict(type="TS4NetHead"))
