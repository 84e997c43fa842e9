"""A table's missing runs as a shell script of `sbatch` commands."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.experiments.execution import Job

# The submitting node need not have the compute nodes' devices, so a name is not checked against its hardware.
_GPU_COUNT_BY_DEVICE = {None: 1, "cuda": 1, "cuda:0": 1, "cpu": 0}


def build_slurm_script(jobs: Sequence[Job], device_name: str | None) -> str:
    """One Slurm job for each run. If a job is submitted twice, the second waits for the first."""
    if device_name not in _GPU_COUNT_BY_DEVICE:
        raise UserError(f"--device {device_name} cannot be used with --slurm, which assigns the GPU. Use cuda or cpu.")
    lines = ["#!/bin/sh", "set -e"]
    for job in jobs:
        options = {
            "job-name": job.name,
            "cpus-per-task": 4,
            "dependency": "singleton",
            "chdir": Path.cwd(),
            "output": str(job.log_path).replace("%", "%%"),
            "open-mode": "append",
            "wrap": " && ".join(map(shlex.join, job.commands)),
        }
        if gpu_count := _GPU_COUNT_BY_DEVICE[device_name]:
            options["gres"] = f"gpu:{gpu_count}"
        command = ["sbatch", *(f"--{name}={value}" for name, value in options.items())]
        lines.append(shlex.join(["mkdir", "-p", str(job.log_path.parent)]))
        lines.append(f'{shlex.join(command)} "$@"')
    return "\n".join(lines) + "\n"
