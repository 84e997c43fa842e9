"""Executing a table's missing runs on this machine, one on each GPU at a time."""

import itertools
import os
import queue
import shlex
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from uav_yolo.core.errors import UserError
from uav_yolo.experiments.experiment import Experiment
from uav_yolo.experiments.processes import Process, start_process


class Job(NamedTuple):
    """The pending commands of one run. They run in order, and append their output to `log_path`."""

    name: str
    log_path: Path
    commands: list[list[str]]


def find_missing_jobs(experiment: Experiment, device_name: str | None) -> tuple[list[Job], list[str]]:
    """A job for each incomplete run, and an error message for each run whose work dir is unusable."""
    jobs, errors = [], []
    for run in experiment.list_runs():
        try:
            if commands := run.build_pending_commands(experiment.available_splits, device_name):
                jobs.append(Job(run.name, run.log_path, commands))
        except UserError as error:
            errors.append(str(error))
    return jobs, errors


def score_weights_rows(experiment: Experiment, device_name: str | None, log: Callable[[str], None]) -> list[str]:
    """Score, in this process, each weights file on the splits that it has no scores for. Returns the errors."""
    errors = []
    for weights_row in experiment.list_weights_rows():
        for split in experiment.available_splits:
            if weights_row.read_scores(split):
                continue
            log(f"Testing {weights_row.path} on the {split} split")
            try:
                weights_row.measure_scores(split, device_name)
            except UserError as error:
                errors.append(str(error))
                break
    return errors


def list_worker_gpus(device_name: str | None) -> list[str]:
    """The `CUDA_VISIBLE_DEVICES` value of each worker. Empty if `device_name` is one specific device."""
    from uav_yolo.device import CUDA, count_cuda_devices

    if device_name not in (None, CUDA):
        return []
    gpu_count = count_cuda_devices()
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [name.strip() for name in visible_devices.split(",")][:gpu_count]
    return [str(index) for index in range(gpu_count)]


def run_jobs(jobs: Sequence[Job], gpus: Sequence[str], log: Callable[[str], None]) -> list[str]:
    """Run every job, sequentially if `gpus` is empty, and return an error message for each one that failed.

    No subprocess outlives the call, even if it is interrupted.
    """
    launcher = _ProcessLauncher()
    idle_gpus: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    worker_gpus: Sequence[str | None] = list(gpus) or [None]
    for gpu in worker_gpus:
        idle_gpus.put(gpu)

    def run_on_idle_gpu(job: Job, job_number: int) -> str | None:
        gpu = idle_gpus.get()
        try:
            log(f"[{job_number}/{len(jobs)}] {job.name}" + (f" on GPU {gpu}" if gpu else ""))
            error = _run_job(job, gpu, launcher)
        finally:
            idle_gpus.put(gpu)
        if error:
            log(error)
        return error

    with ThreadPoolExecutor(max_workers=len(worker_gpus)) as pool:
        try:
            return [error for error in pool.map(run_on_idle_gpu, jobs, itertools.count(1)) if error]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            launcher.terminate()


class _ProcessLauncher:
    """Runs subprocesses for several threads. After `terminate`, `run` raises `CancelledError`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._processes: list[Process] = []
        self._is_terminated = False

    def run(self, command: list[str], log_path: Path, environment: dict[str, str]) -> int:
        """Returns the exit status."""
        # Under the lock, no process can start after `terminate` has gone through the list.
        with self._lock:
            if self._is_terminated:
                raise CancelledError
            log_path.parent.mkdir(parents=True, exist_ok=True)
            with log_path.open("a", encoding="utf-8") as output:
                print(f"$ {shlex.join(command)}", file=output, flush=True)
            process = start_process(command, log_path, environment)
            self._processes.append(process)
        exit_status = process.wait()
        if self._is_terminated:
            raise CancelledError
        return exit_status

    def terminate(self) -> None:
        with self._lock:
            self._is_terminated = True
            for process in self._processes:
                process.terminate()


def _run_job(job: Job, gpu: str | None, launcher: _ProcessLauncher) -> str | None:
    """Returns an error message if a command fails."""
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    if gpu is not None:
        environment["CUDA_VISIBLE_DEVICES"] = gpu
    for command in job.commands:
        if exit_status := launcher.run(command, job.log_path, environment):
            return _format_failure(job, exit_status)
    return None


def _format_failure(job: Job, exit_status: int) -> str:
    last_line = job.log_path.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1]
    cause = f"killed by signal {-exit_status}" if exit_status < 0 else last_line.removeprefix("error: ")
    return f"{job.name} failed: {cause}\n  Its log is {job.log_path}"
