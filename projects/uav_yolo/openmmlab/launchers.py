"""What torchrun and Slurm tell a process before its process group exists."""

import os
import subprocess

import torch

from uav_yolo.core.errors import UserError
from uav_yolo.device import CUDA, select_device

RANK_VARIABLES = {"pytorch": "RANK", "slurm": "SLURM_PROCID"}
LOCAL_RANK_VARIABLES = {"pytorch": "LOCAL_RANK", "slurm": "SLURM_LOCALID"}


def validate_launcher(launcher: str) -> None:
    if launcher == "none":
        return
    if launcher not in RANK_VARIABLES:
        raise UserError(f"--launcher is {launcher!r}. Choose from none, {', '.join(RANK_VARIABLES)}.")
    if RANK_VARIABLES[launcher] not in os.environ:
        raise UserError(f"--launcher {launcher} is for processes that torchrun or srun started; see tools/*.sh.")


def is_main_process(launcher: str) -> bool:
    """Unlike MMEngine's function of this name, it is also correct before and after a runner's lifetime."""
    return launcher == "none" or os.environ[RANK_VARIABLES[launcher]] == "0"


def select_process_device(device_name: str | None, launcher: str) -> torch.device:
    """Under a launcher, `cuda` is the GPU of the process's local rank, and the default without CUDA is the CPU."""
    if launcher == "none":
        return select_device(device_name)
    device_name = device_name or (CUDA if torch.cuda.is_available() else "cpu")
    if device_name not in (CUDA, "cpu"):
        raise UserError(
            f"--launcher {launcher} takes --device cuda or cpu, not {device_name}. "
            "Select the GPUs with CUDA_VISIBLE_DEVICES."
        )
    local_rank = os.environ.get(LOCAL_RANK_VARIABLES[launcher], 0)
    return select_device(f"{CUDA}:{local_rank}" if device_name == CUDA else device_name)


def init_cpu_process_group(launcher: str) -> None:
    """MMEngine's `init_dist` always selects a CUDA device."""
    if launcher == "slurm":
        os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
        hosts = subprocess.check_output(["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]], text=True)
        os.environ.setdefault("MASTER_ADDR", hosts.split()[0])
        os.environ.setdefault("MASTER_PORT", "29500")
    torch.distributed.init_process_group("gloo")
