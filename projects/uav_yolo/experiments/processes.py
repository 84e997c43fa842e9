"""Starts the process of one command of a table."""

import multiprocessing
import os
import runpy
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from uav_yolo.experiments.runs import PROGRAM

# Importing these takes longer than a short run does.
PRELOADED_MODULES = ["uav_yolo.training.api", "uav_yolo.inference.runtimes.pytorch", "torch._dynamo"]


class Process(Protocol):
    def wait(self) -> int:
        """Returns the exit status, which is negative if a signal ended the process."""

    def terminate(self) -> None: ...


def start_process(command: Sequence[str], log_path: Path, environment: Mapping[str, str]) -> Process:
    """Start `command`, which appends its output to `log_path`."""
    if tuple(command[: len(PROGRAM)]) == PROGRAM and _can_fork():
        return _ForkedProcess(command[len(PROGRAM) :], log_path, environment)
    with log_path.open("ab") as output:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)


def _can_fork() -> bool:
    """Importing MMEngine initialises the CUDA driver, which a forked process then cannot use."""
    from uav_yolo.device import count_cuda_devices

    return sys.platform == "linux" and count_cuda_devices() == 0


class _ForkedProcess:
    """A command of this package, in a fork of a server process that has imported `PRELOADED_MODULES` once."""

    def __init__(self, arguments: Sequence[str], log_path: Path, environment: Mapping[str, str]) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED_MODULES)
        self._process = context.Process(target=_run_command, args=(arguments, log_path, environment))
        self._process.start()

    def wait(self) -> int:
        self._process.join()
        return self._process.exitcode or 0

    def terminate(self) -> None:
        self._process.terminate()


def _run_command(arguments: Sequence[str], log_path: Path, environment: Mapping[str, str]) -> None:
    multiprocessing.set_start_method(None, force=True)  # As in a new process, MMEngine chooses it.
    os.environ.clear()
    os.environ.update(environment)
    with log_path.open("ab") as output:
        for descriptor in 1, 2:
            os.dup2(output.fileno(), descriptor)
    sys.stdout = sys.stderr = open(1, "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.argv = ["uav-yolo", *arguments]
    runpy.run_module("uav_yolo", run_name="__main__")
