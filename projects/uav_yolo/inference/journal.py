"""The SQLite file in which `detect` stores each result as it is produced, so that an interrupted job can resume."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import filelock
import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.inference.regions import RegionEvents
from uav_yolo.inference.result import Result, Scale, ScaleReason

COMMIT_INTERVAL = 1.0
# Names are BLOBs, because a path need not be valid Unicode.
SCHEMA = """
CREATE TABLE IF NOT EXISTS job (id INTEGER PRIMARY KEY, sources TEXT, settings TEXT, output_directory BLOB);
CREATE TABLE IF NOT EXISTS written_files (path BLOB PRIMARY KEY, fingerprint TEXT);
CREATE TABLE IF NOT EXISTS sources (name BLOB PRIMARY KEY, fingerprint TEXT, is_complete INTEGER);
CREATE TABLE IF NOT EXISTS records (name BLOB, position INTEGER, header TEXT, array BLOB, PRIMARY KEY (name, position));
CREATE TABLE IF NOT EXISTS checkpoints (
    name BLOB, position INTEGER, header TEXT, array BLOB, PRIMARY KEY (name, position)
);
"""


@dataclass(frozen=True)
class Record:
    """The result of one image or frame, with the events of each line and zone."""

    result: Result
    events: list[RegionEvents] = field(default_factory=list)


@dataclass(frozen=True)
class InterruptedJob:
    """What the journal of an unfinished job says about it.

    Attributes:
        settings: The options that its results depend on.
        written_files: The fingerprint of each label file that it wrote, by resolved path.
    """

    sources: list[str]
    settings: dict[str, str]
    output_directory: Path
    written_files: dict[Path, str]
    journal_path: Path
    has_records: bool

    def owns_file(self, path: Path) -> bool:
        """Whether the job wrote `path`, and nothing has modified it since."""
        return self.written_files.get(path.resolve()) == compute_fingerprint([path])


def compute_fingerprint(paths: Sequence[Path]) -> str:
    """A text that changes when any of the files is modified or renamed."""
    statuses = [(path.name, path.stat()) for path in paths if path.exists()]
    fields = [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
    return hashlib.sha256(ascii(fields).encode()).hexdigest()


def read_interrupted_job(path: Path) -> InterruptedJob | None:
    if not path.is_file():
        return None
    with _translate_errors(path), _connect(path) as connection:
        has_job_table = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'job'").fetchone()
        if not (row := has_job_table and connection.execute("SELECT * FROM job").fetchone()):
            return None
        files = connection.execute("SELECT path, fingerprint FROM written_files")
        written_files = {Path(os.fsdecode(name)): fingerprint for name, fingerprint in files}
        has_records = connection.execute("SELECT 1 FROM records LIMIT 1").fetchone() is not None
        _, sources, settings, directory = row
        output_directory = Path(os.fsdecode(directory))
        return InterruptedJob(
            json.loads(sources), json.loads(settings), output_directory, written_files, path, has_records
        )


class Journal:
    """Holds `records`, from which the result files are written, and `checkpoints`: the network's output for each
    frame or tile of an incomplete source. Changes are committed once in `COMMIT_INTERVAL` seconds.

    Args:
        path: None for a temporary file.
    """

    def __init__(self, path: Path | None, classes: Sequence[str]) -> None:
        self.path, self.classes = path, classes
        self._created_directories = [parent for parent in path.parents if not parent.exists()] if path else []
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
        self._commit_time = time.monotonic()
        with ExitStack() as stack, _translate_errors(path):
            self._connection = stack.enter_context(_connect(path))
            self._connection.executescript(SCHEMA)
            self._resources = stack.pop_all()

    def start_job(self, sources: list[str], settings: dict[str, str], output_directory: Path, resume: bool) -> None:
        for table in () if resume else ("sources", "records", "checkpoints"):
            self._execute(f"DELETE FROM {table}")
        self._execute(
            "REPLACE INTO job VALUES (0, ?, ?, ?)",
            json.dumps(sources),
            json.dumps(settings),
            os.fsencode(output_directory),
        )
        self.commit()

    def start_source(self, name: str, fingerprint: str, has_output: bool) -> bool:
        """Return whether the source is complete. Its rows are discarded if it has changed or has lost its output."""
        key = os.fsencode(name)
        query = "SELECT is_complete FROM sources WHERE name = ? AND fingerprint = ?"
        if (row := self._execute(query, key, fingerprint).fetchone()) and (has_output or not row[0]):
            return bool(row[0])
        for table in ("records", "checkpoints"):
            self._execute(f"DELETE FROM {table} WHERE name = ?", key)
        self._execute("REPLACE INTO sources VALUES (?, ?, 0)", key, fingerprint)
        return False

    def complete_source(self, name: str) -> None:
        self._execute("UPDATE sources SET is_complete = 1 WHERE name = ?", os.fsencode(name))
        self._execute("DELETE FROM checkpoints WHERE name = ?", os.fsencode(name))

    def add_record(self, name: str, position: int, record: Record) -> None:
        self._add_row("records", name, position, record)

    def add_checkpoint(self, name: str, position: int, result: Result) -> None:
        self._add_row("checkpoints", name, position, Record(result))

    def add_written_file(self, path: Path) -> None:
        self._execute("REPLACE INTO written_files VALUES (?, ?)", bytes(path.resolve()), compute_fingerprint([path]))

    def iter_records(self, name: str) -> Iterator[Record]:
        return self._iter_rows("records", name)

    def iter_checkpoints(self, name: str) -> Iterator[Result]:
        return (record.result for record in self._iter_rows("checkpoints", name))

    def delete_records(self, name: str, first_position: int) -> None:
        self._execute("DELETE FROM records WHERE name = ? AND position >= ?", os.fsencode(name), first_position)

    def count_checkpoints(self, name: str) -> int:
        return self._execute("SELECT COUNT(*) FROM checkpoints WHERE name = ?", os.fsencode(name)).fetchone()[0]

    def has_rows(self, table: str) -> bool:
        return self._execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone() is not None

    def owns_file(self, path: Path) -> bool:
        """Whether this job wrote `path`, and nothing has modified it since."""
        query = "SELECT 1 FROM written_files WHERE path = ? AND fingerprint = ?"
        return self._execute(query, bytes(path.resolve()), compute_fingerprint([path])).fetchone() is not None

    def commit(self) -> None:
        self._commit_time = time.monotonic()
        with _translate_errors(self.path):
            self._connection.commit()

    def close(self) -> None:
        self._resources.close()

    def delete(self) -> None:
        """Close and remove the file, and the directories that were created for it alone."""
        self.close()
        if self.path:
            self.path.unlink(missing_ok=True)
            for directory in self._created_directories:
                if directory.is_dir() and not any(directory.iterdir()):
                    directory.rmdir()

    def _add_row(self, table: str, name: str, position: int, record: Record) -> None:
        self._execute(f"REPLACE INTO {table} VALUES (?, ?, ?, ?)", os.fsencode(name), position, *_encode_record(record))
        if time.monotonic() - self._commit_time > COMMIT_INTERVAL:
            self.commit()

    def _iter_rows(self, table: str, name: str) -> Iterator[Record]:
        """One query for each row, since the caller may write while it iterates."""
        query, position = f"SELECT header, array FROM {table} WHERE name = ? AND position = ?", 0
        while row := self._execute(query, os.fsencode(name), position).fetchone():
            yield _decode_record(row[0], row[1], self.classes)
            position += 1

    def _execute(self, query: str, *parameters: object) -> sqlite3.Cursor:
        with _translate_errors(self.path):
            return self._connection.execute(query, parameters)


def _encode_record(record: Record) -> tuple[str, bytes]:
    """JSON, and a float64 array with the columns box, score, label and, if there is one, oriented box."""
    result = record.result
    columns = [result.boxes, result.scores, result.labels]
    if result.oriented_boxes is not None:
        columns.append(result.oriented_boxes)
    header = {
        "fields": {name: getattr(result, name) for name in ("width", "height", "source", "frame", "time")},
        "is_oriented": result.oriented_boxes is not None,
        "tracks": None if result.tracks is None else result.tracks.tolist(),
        "scale": result.scale and asdict(result.scale),
        "events": record.events,
    }
    return json.dumps(header), np.column_stack(columns).astype("<f8").tobytes()


def _decode_record(header_text: str, array_bytes: bytes, classes: Sequence[str]) -> Record:
    header = json.loads(header_text)
    array = np.frombuffer(array_bytes, "<f8").reshape(-1, 11 if header["is_oriented"] else 6).copy()
    oriented_boxes = array[:, 6:] if header["is_oriented"] else None
    detections = Detections(array[:, :4], array[:, 4], array[:, 5].astype(np.int64), oriented_boxes)
    tracks = None if header["tracks"] is None else np.array(header["tracks"], np.int64)
    scale = header["scale"] and Scale(**header["scale"] | {"reason": ScaleReason(header["scale"]["reason"])})
    return Record(Result(detections, classes, **header["fields"], tracks=tracks, scale=scale), header["events"])


@contextmanager
def _connect(path: Path | None) -> Iterator[sqlite3.Connection]:
    """SQLite's byte-range locks fail on SMB shares, so a lock file excludes other jobs instead."""
    with ExitStack() as stack:
        if path:
            lock_path = Path(f"{path}.lock")
            try:
                stack.enter_context(filelock.FileLock(lock_path, blocking=False))
            except filelock.Timeout:
                raise UserError(f"Another `detect` is writing {path}. Wait for it, or choose other outputs.") from None
            # On Windows, an open file cannot be deleted, and the library deletes it on release.
            if os.name != "nt":
                stack.callback(lock_path.unlink, missing_ok=True)
        uri = f"{path.absolute().as_uri()}?nolock=1" if path else ""
        yield stack.enter_context(closing(sqlite3.connect(uri, uri=True)))


@contextmanager
def _translate_errors(path: Path | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise UserError(f"{path} is not a valid journal of `detect`. Delete or rename it.") from None
        raise OSError(f"{path or 'A temporary file'} cannot be written ({error}).") from None
