"""The files of a training run, and the default directories for results."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

DEFAULT_ROOT = Path("work_dirs")


@dataclass(frozen=True)
class WorkDir:
    path: Path

    @property
    def best(self) -> Path:
        """The averaged weights that scored best."""
        return self.path / "best.safetensors"

    @property
    def last(self) -> Path:
        """The checkpoint of the latest completed epoch."""
        return self.path / "last.pth"

    @property
    def metrics(self) -> Path:
        """The validation scores of `best`."""
        return self.path / "metrics.json"

    @property
    def record(self) -> Path:
        """JSON of `name`, `data_root`, `epochs` (as planned) and `history`, a list with one entry for each epoch."""
        return self.path / "run.json"

    @property
    def holds_results(self) -> bool:
        return self.best.exists() or self.last.exists() or self.metrics.exists()

    @property
    def is_finished(self) -> bool:
        if not self.record.is_file():
            return False
        record = json.loads(self.record.read_bytes())
        return len(record["history"]) >= record["epochs"]


def get_default_work_dir(name: str, resume: bool = False) -> WorkDir:
    """The first one of `work_dirs/name`, `name-2` and so on without a run; to resume, the last one with a run."""
    latest = None
    for candidate in map(WorkDir, _iter_numbered_paths(name)):
        # The record is written first, so a run in its first epoch is skipped too.
        if not candidate.record.exists() and not candidate.holds_results:
            break
        latest = candidate
    return latest if resume and latest else candidate


def find_unused_directory(name: str) -> Path:
    """The first one of `work_dirs/name`, `name-2` and so on that does not exist."""
    return next(path for path in _iter_numbered_paths(name) if not path.exists())


def _iter_numbered_paths(name: str) -> Iterator[Path]:
    yield DEFAULT_ROOT / name
    yield from (DEFAULT_ROOT / f"{name}-{number}" for number in itertools.count(2))
