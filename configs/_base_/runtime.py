custom_imports = dict(imports=["uav_yolo.training"])
default_scope = "mmyolo"
runner_type = "DetectionRunner"
randomness = dict(seed=0)
env_cfg = dict(cudnn_benchmark=True)

default_hooks = dict(
    runtime_info=dict(type="LossReadbackHook"),
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="RunFilesHook", best="coco/mAP50_95"),
)
visualizer = dict(type="mmdet.DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")])

val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
val_evaluator = dict(type="ProtocolMetric")
test_evaluator = val_evaluator
