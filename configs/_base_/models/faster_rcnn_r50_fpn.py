_base_ = ["mmdet::_base_/models/faster-rcnn_r50_fpn.py", "rcnn_pipeline.py"]

model = dict(
    # Nothing is pretrained, so nothing is frozen.
    backbone=dict(init_cfg=None, frozen_stages=-1, norm_eval=False),
    roi_head=dict(bbox_roi_extractor=dict(roi_layer=dict(use_torchvision=True)), bbox_head=dict(num_classes=10)),
    # Drone images hold up to 900 objects, too many for mmdet's 1000 proposals and 100 detections.
    train_cfg=dict(rpn_proposal=dict(nms_pre=3000, max_per_img=2000)),
    test_cfg=dict(rpn=dict(nms_pre=2000, max_per_img=2000), rcnn=dict(score_thr=0.001, max_per_img=1000)),
)
