"""Selects a run's work dir and the checkpoint that it resumes, so that no run overwrites another."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from uav_yolo.core.errors import UserError
from uav_yolo.core.files import atomic_write, remove_temporary_files
from uav_yolo.core.work_dir import WorkDir


def resolve_checkpoint_path(path: Path) -> Path:
    """The checkpoint for `--resume PATH`, where `path` is a checkpoint or a work dir."""
    checkpoint = WorkDir(path).last if path.is_dir() else path
    if checkpoint.suffix == ".safetensors":
        raise UserError(f"{path} holds weights only. Resume from last.pth, or start a new run with --weights.")
    if not checkpoint.is_file():
        raise UserError(f"There is no checkpoint {checkpoint} to resume.")
    return checkpoint


def select_checkpoint(work_dir: WorkDir, resume: bool | Path) -> Path | None:
    """The checkpoint that a run in `work_dir` continues; None if it starts from the first epoch.

    Args:
        resume: A checkpoint, or True for that of `work_dir` if it has one.

    Raises:
        UserError: The run would overwrite the results of another.
    """
    if resume and work_dir.last.exists() and (resume is True or work_dir.last.samefile(resume)):
        return work_dir.last
    if work_dir.holds_results and not (resume and _has_no_completed_epoch(work_dir)):
        advice = "Continue it with --resume, or give" if work_dir.last.exists() and not resume else "Give"
        raise UserError(f"{work_dir.path} holds an earlier run. {advice} another --work-dir.")
    return resume if isinstance(resume, Path) else None


@contextmanager
def lock_work_dir(work_dir: WorkDir, checkpoint: Path | None) -> Iterator[None]:
    """Create and lock `work_dir`. A `checkpoint` from another directory is copied in, with its best weights."""
    work_dir.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work_dir.path / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another run is using {work_dir.path}. Give another --work-dir.") from None
    with lock:
        remove_temporary_files(work_dir.path)
        if checkpoint and checkpoint != work_dir.last:
            for source, target in (WorkDir(checkpoint.parent).best, work_dir.best), (checkpoint, work_dir.last):
                if source.exists():
                    with atomic_write(target) as temporary_path:
                        shutil.copyfile(source, temporary_path)
        yield


def _has_no_completed_epoch(work_dir: WorkDir) -> bool:
    if work_dir.last.exists() or not work_dir.record.is_file():
        return False
    return not json.loads(work_dir.record.read_bytes())["history"]
