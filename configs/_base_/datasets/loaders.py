imgsz = 640

train_dataloader = dict(
    batch_size=8,
    # Workers serve stock pipelines only; the YOLO models augment whole batches on the device.
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="DroneDataset", split="train", imgsz=imgsz),
)
val_dataloader = dict(
    batch_size=8,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    batch_sampler=dict(type="SameShapeBatchSampler"),
    dataset=dict(type="DroneDataset", split="val", imgsz=imgsz),
)
test_dataloader = val_dataloader
