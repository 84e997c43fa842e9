"""MMEngine's runner on a chosen device, without a compiler, and with only warnings on the terminal."""

import logging
import os
from typing import Any

import torch
from mmengine.dist import is_distributed
from mmengine.logging import MMLogger
from mmengine.model import convert_sync_batchnorm, is_model_wrapper, revert_sync_batchnorm
from mmengine.registry import MODEL_WRAPPERS
from mmengine.runner import Runner
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from uav_yolo.core.terminal import error_console
from uav_yolo.device import is_cuda
from uav_yolo.openmmlab.launchers import init_cpu_process_group, select_process_device


class PortableRunner(Runner):
    """Runs on the device that the config's `device` names, where MMEngine uses one global device type.

    Attributes:
        device: The device of this process.
    """

    def setup_env(self, env_cfg: dict) -> None:
        # The device is specific to this machine, so it is removed before the config is dumped.
        self.device = select_process_device(self.cfg.pop("device", None), self.launcher)
        if self.distributed and not is_cuda(self.device) and not is_distributed():
            init_cpu_process_group(self.launcher)
        if self.distributed:
            # MMEngine applies the same defaults, with a warning from each process.
            os.environ.setdefault("MKL_NUM_THREADS", os.environ.setdefault("OMP_NUM_THREADS", "1"))
        super().setup_env(env_cfg)
        if is_cuda(self.device):
            # Streams, graphs and NCCL collectives use the current device.
            torch.cuda.set_device(self.device)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        model = model.to(self.device)
        if not (self.distributed and is_cuda(self.device)):
            model = revert_sync_batchnorm(model)
        elif sync_bn := self.cfg.get("sync_bn"):
            model = convert_sync_batchnorm(model, sync_bn)
        return self._wrap_distributed(model_wrapper_cfg, model) if self.needs_wrapper(model) else model

    def needs_wrapper(self, model: nn.Module) -> bool:
        """Whether a distributed wrapper has to average the gradients of `model`."""
        return self.distributed

    def _wrap_distributed(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        default_wrapper_cfg = {
            "forward_sync_buffers": False,
            "find_unused_parameters": self.cfg.get("find_unused_parameters", False),
        }
        wrapper_cfg = {"type": "MMDistributedDataParallel", **(model_wrapper_cfg or default_wrapper_cfg)}
        if is_cuda(self.device) and issubclass(MODEL_WRAPPERS.get(wrapper_cfg["type"]), DistributedDataParallel):
            wrapper_cfg["device_ids"] = [self.device.index]
        return MODEL_WRAPPERS.build(wrapper_cfg, default_args={"module": model})

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """The log file gets every record, and the terminal those from WARNING up."""
        logger = super().build_logger(*args, **kwargs)
        logger.handlers = [
            handler if isinstance(handler, logging.FileHandler) else _ConsoleHandler(handler)
            for handler in logger.handlers
        ]
        return logger

    def _log_env(self, env_cfg: dict) -> None:
        # The stock report runs the system's compilers through distutils, which Python has removed.
        self.logger.info(f"PyTorch {torch.__version__}, {self.world_size} x {self.device}, seed {self.seed}")

    @property
    def unwrapped_model(self) -> nn.Module:
        """The model without its distributed wrapper."""
        return self.model.module if is_model_wrapper(self.model) else self.model


class _ConsoleHandler(logging.Handler):
    """Replaces MMEngine's stream handler, whose output a progress bar would overwrite."""

    def __init__(self, stream_handler: logging.Handler) -> None:
        super().__init__(max(stream_handler.level, logging.WARNING))
        self.filters = stream_handler.filters

    def emit(self, record: logging.LogRecord) -> None:
        error_console.print(f"{record.levelname.lower()}: {record.getMessage()}")
