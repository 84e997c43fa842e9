"""Translates the exceptions of MMEngine and PyTorch that a user's setting causes into `UserError`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPException
from pickle import UnpicklingError

import torch

from uav_yolo.core.errors import UserError


@contextmanager
def translate_config_errors(config_name: object) -> Iterator[None]:
    """For building a runner's parts, whose constructors reject an unknown key, type or value."""
    try:
        yield
    except (TypeError, KeyError, ValueError, AssertionError) as error:
        raise UserError(
            f"{config_name}, with its --cfg-options, cannot be built: {error}\n"
            "Check that setting. To see where it failed, run `uav-yolo --traceback` with the same arguments."
        ) from error


@contextmanager
def translate_download_errors(checkpoints: Sequence[str]) -> Iterator[None]:
    """For initialising a model from the pretrained `checkpoints` that its config names."""
    try:
        yield
    except (OSError, EOFError, HTTPException, UnpicklingError, RuntimeError) as error:
        if not checkpoints:
            raise
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The pretrained weights {', '.join(checkpoints)} cannot be loaded: {reason}\n"
            "Add --no-pretrained to train without them, or give a local copy with "
            "--cfg-options model.backbone.init_cfg.checkpoint=FILE."
        ) from error


@contextmanager
def translate_batch_errors() -> Iterator[None]:
    """For running a network on batches that are too large for the memory, or too small for BatchNorm."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise UserError(
                "Out of memory. Lower --batch-size (the papers' recipes still sum gradients over 64 images) or --imgsz."
            ) from error
        raise
    except ValueError as error:
        if "more than 1 value per channel" in str(error):
            raise UserError(
                "BatchNorm cannot train on one image of this size. Raise --batch-size or --imgsz."
            ) from error
        raise
