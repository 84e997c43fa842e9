"""Finding the interrupted job that a command continues, and checking that their results can be combined."""

import hashlib
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.work_dir import DEFAULT_ROOT
from uav_yolo.inference.journal import InterruptedJob, read_interrupted_job
from uav_yolo.inference.outputs.plan import JOURNAL_NAME, OutputOptions

LIVE_SETTING = "live source"


def find_interrupted_job(outputs: OutputOptions, sources: list[str], search_defaults: bool) -> InterruptedJob | None:
    """The job whose journal is beside `outputs` or, with `search_defaults`, the latest one with the same `sources`."""
    if not (search_defaults and outputs.journal_path.parent == outputs.directory):
        return read_interrupted_job(outputs.journal_path)
    paths = sorted(DEFAULT_ROOT.glob(f"detect*/{JOURNAL_NAME}"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    return next((job for job in map(read_interrupted_job, paths) if job and job.sources == sources), None)


def check_resume(job: InterruptedJob, sources: list[str], settings: dict[str, str]) -> None:
    """Sources may be added or deleted, as a shell's pattern expands. Omitting one would discard its results."""
    if changed_options := [option for option, value in settings.items() if job.settings.get(option) != value]:
        raise UserError(
            f"The interrupted job had another {' and '.join(changed_options)}. "
            "Repeat its options, or omit --resume to start again."
        )
    for source in sorted(set(job.sources).difference(sources)):
        if Path(source).exists():
            raise UserError(
                f"The interrupted job had the source {source}. Repeat its sources, or omit --resume to start again."
            )


def check_restart(job: InterruptedJob) -> None:
    """The results of a live source cannot be computed again, so they are never discarded."""
    if job.settings.get(LIVE_SETTING) and job.has_records:
        raise UserError(
            f"{job.journal_path} holds results of {job.sources[0]} that were never written. "
            "Repeat that command with --resume to write them, or delete the file."
        )


def compute_weights_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
