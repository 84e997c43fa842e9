"""The resolved run, its loops, optimisers and hooks. Importing this package registers all that the configs name."""

import uav_yolo.datasets.dataset
import uav_yolo.evaluation.metric
import uav_yolo.models  # noqa: F401
from uav_yolo.openmmlab.yolox_head import patch_yolox_targets
from uav_yolo.training import loop, runner
from uav_yolo.training.hooks import loss_readback, run_files
from uav_yolo.training.optim import muon, wrapper

patch_yolox_targets()

__all__ = ["loop", "loss_readback", "muon", "run_files", "runner", "wrapper"]
