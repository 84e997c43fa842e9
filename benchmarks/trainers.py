"""Runs one trainer for `side_by_side.py`, in a process of its own: `python trainers.py JOB_AS_JSON`."""

import importlib.util
import json
import os
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import torch


class BatchTimer:
    """Times the job's batches after its warm-up. Unless the job is a whole run, it then ends the process."""

    def __init__(self, job):
        self.job, self.batch_count, self.start_time, self.rate = job, 0, 0.0, None

    def count_batch(self, *_, **__):
        job = self.job
        self.batch_count += 1
        if self.batch_count not in (job.warmup_batches, job.warmup_batches + job.timed_batches):
            return
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        if self.batch_count == job.warmup_batches:
            self.start_time = time.perf_counter()
            return
        self.rate = job.timed_batches * job.batch_size / (time.perf_counter() - self.start_time)
        if not job.epochs:
            self.write_result()
            os._exit(0)

    def write_result(self):
        result = dict(rate=self.rate, end_time=time.time(), gpu_bytes=torch.cuda.max_memory_reserved())
        Path(self.job.directory, "result.json").write_text(json.dumps(result))

    def create_hook(self):
        from mmengine.hooks import Hook

        hook = Hook()
        hook.after_train_iter = self.count_batch
        return hook


def train_uav_yolo(job, timer):
    import uav_yolo

    cfg_options = job.cfg_options | ({"train_cfg.compile": True} if job.best else {})
    if not job.epochs:
        cfg_options["train_cfg.val_interval"] = 10**6
    options = {name: getattr(job, name) for name in ("data", "imgsz", "epochs", "minutes", "batch_size", "capture")}
    uav_yolo.train(job.config, work_dir=job.directory, cfg_options=cfg_options, hooks=[timer.create_hook()], **options)
    timer.write_result()


def train_ultralytics(job, timer):
    # Offline, and with a font installed so that it downloads none.
    settings_directory = Path(job.directory, "settings")
    (settings_directory / "Ultralytics").mkdir(parents=True)
    fonts = Path(importlib.util.find_spec("matplotlib").origin).parent / "mpl-data/fonts/ttf"
    shutil.copy(fonts / "DejaVuSans.ttf", settings_directory / "Ultralytics/Arial.ttf")
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(settings_directory))
    from ultralytics import YOLO

    model = YOLO(job.peer_model)
    if job.threads:
        model.add_callback("on_train_start", lambda _: torch.set_num_threads(job.threads))
    model.add_callback("on_train_batch_end", timer.count_batch)
    common = dict(data=f"{job.data}/data.yaml", imgsz=job.imgsz, project=job.directory)
    options = dict(epochs=job.epochs, **job.peer_options) if job.epochs else dict(val=False, plots=False, save=False)
    if job.minutes:
        options["time"] = job.minutes / 60
    if job.best:
        options |= dict(cache="ram", workers=os.cpu_count(), compile=True)
    model.train(batch=job.batch_size, **common, **options)
    timer.write_result()
    if job.saves_predictions:
        validation = model.val(max_det=1000, save_json=True, **common)
        shutil.copy(validation.save_dir / "predictions.json", job.directory)


def train_mmyolo(job, timer):
    import uav_yolo.openmmlab  # noqa: F401

    # isort: split
    from mmengine.config import Config

    from uav_yolo.openmmlab.configs import iter_nested_dicts
    from uav_yolo.openmmlab.runner import PortableRunner

    stock_configs = Path(importlib.util.find_spec("mmyolo").origin).parent / ".mim" / "configs"
    config = Config.fromfile(stock_configs / "yolov8" / "yolov8_s_syncbn_fast_8xb16-500e_coco.py")
    annotation_file = Path(job.data).with_suffix(".json")
    classes = [category["name"] for category in json.loads(annotation_file.read_text())["categories"]]
    widths, strides = [128, 256, 512, 1024], [4, 8, 16, 32]
    dataset = config.train_dataloader.dataset
    # Its albumentations transform fails with current releases of that library.
    dataset.pipeline = [transform for transform in dataset.pipeline if transform.type != "mmdet.Albu"]
    sizes = dict(img_scale=(job.imgsz, job.imgsz), border=(-job.imgsz // 2, -job.imgsz // 2))
    for transform in iter_nested_dicts(dataset.pipeline):
        transform.update({key: value for key, value in sizes.items() if key in transform})
    dataset.update(
        data_root=job.data, ann_file=str(annotation_file), data_prefix=dict(img=""), metainfo=dict(classes=classes)
    )
    config.merge_from_dict(
        {
            "model.backbone.out_indices": (1, 2, 3, 4),
            "model.neck": dict(in_channels=widths, out_channels=widths),
            "model.bbox_head.head_module": dict(in_channels=widths, featmap_strides=strides, num_classes=len(classes)),
            "model.bbox_head.prior_generator.strides": strides,
            "model.train_cfg.assigner.num_classes": len(classes),
            "train_dataloader": dict(batch_size=job.batch_size, num_workers=min(8, os.cpu_count())),
            "optim_wrapper.type": "AmpOptimWrapper" if torch.cuda.is_available() else "OptimWrapper",
            "work_dir": job.directory,
            "default_hooks.checkpoint.save_best": None,
            **dict.fromkeys(["val_dataloader", "val_cfg", "val_evaluator"]),
        }
    )
    runner = PortableRunner.from_cfg(config)
    runner.register_hook(timer.create_hook())
    runner.train()


TRAINERS = {"uav_yolo": train_uav_yolo, "Ultralytics": train_ultralytics, "MMYOLO": train_mmyolo}

if __name__ == "__main__":
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    if job.threads:
        torch.set_num_threads(job.threads)
    TRAINERS[job.trainer](job, BatchTimer(job))
