"""Restores the process-wide state that MMEngine's runner changes."""

import multiprocessing
import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np
import torch
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.utils import ManagerMixin
from mmengine.visualization import Visualizer
from torch.backends import cudnn


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """On exit, undo what a runner has set, so that one process can build any number of runners."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        stack.callback(multiprocessing.set_start_method, multiprocessing.get_start_method(allow_none=True), force=True)
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        if sys.platform != "win32":
            import resource

            stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE))
        stack.enter_context(_preserve_environment())
        stack.enter_context(_preserve_cuda_state())
        stack.enter_context(_preserve_global_instances())
        yield


@contextmanager
def _preserve_environment() -> Iterator[None]:
    variables = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)


@contextmanager
def _preserve_cuda_state() -> Iterator[None]:
    """The current device and the generators. Reading them would initialise CUDA, so it must be in use already."""
    was_initialized = torch.cuda.is_initialized()
    device_index = torch.cuda.current_device() if was_initialized else 0
    generator_states = torch.cuda.get_rng_state_all() if was_initialized else []
    try:
        yield
    finally:
        if torch.cuda.is_initialized():
            torch.cuda.set_device(device_index)
            torch.cuda.set_rng_state_all(generator_states)


@contextmanager
def _preserve_global_instances() -> Iterator[None]:
    """MMEngine keeps every scope, logger, message hub and visualiser by name, and uses the latest of each."""
    existing_names = {manager: set(manager._instance_dict) for manager in _list_manager_classes()}
    try:
        yield
    finally:
        for manager in _list_manager_classes():
            for name in manager._instance_dict.keys() - existing_names.get(manager, set()):
                _close_instance(manager._instance_dict.pop(name))


def _list_manager_classes() -> list[type[ManagerMixin]]:
    """Every subclass has an instance registry of its own."""
    managers = [DefaultScope, MMLogger, MessageHub, Visualizer]
    for manager in managers:
        managers += manager.__subclasses__()
    return managers


def _close_instance(instance: ManagerMixin) -> None:
    if isinstance(instance, Visualizer):
        instance.close()
    elif isinstance(instance, MMLogger):
        for handler in instance.handlers:
            handler.close()
        instance.handlers.clear()
