"""The files that `detect` reads and writes, determined before it starts so that none can overwrite another."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.files import MAX_NAME_BYTES, check_output_paths, get_file_identity
from uav_yolo.core.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from uav_yolo.inference.sources.address import LiveAddress
from uav_yolo.inference.sources.geotiff import is_geotiff
from uav_yolo.inference.sources.listing import OUTPUT_INFIX, ListedPath, list_sources

YOLO_CLASSES_FILE = "classes.txt"
JOURNAL_SUFFIX = ".resume"
JOURNAL_NAME = f"detect{JOURNAL_SUFFIX}"


class SourceType(Enum):
    IMAGE = auto()
    GEOTIFF = auto()
    VIDEO = auto()
    IMAGE_SEQUENCE = auto()
    LIVE = auto()
    INACCESSIBLE = auto()


@dataclass(frozen=True)
class OutputOptions:
    """The paths that results are written to; None for a format that was not requested.

    Attributes:
        directory: For annotated images and videos, and the GeoJSON of each GeoTIFF.
        annotate: Whether to write annotated images and videos.
        yolo: A directory for label files.
    """

    directory: Path
    annotate: bool = True
    json: Path | None = None
    csv: Path | None = None
    geojson: Path | None = None
    html: Path | None = None
    mot: Path | None = None
    coco: Path | None = None
    yolo: Path | None = None

    @property
    def result_files(self) -> list[Path]:
        return [path for path in (self.json, self.csv, self.geojson, self.html, self.mot, self.coco) if path]

    @property
    def journal_path(self) -> Path:
        """Beside the results, so that it outlives a container and does not depend on the disk for pictures."""
        if self.result_files:
            return Path(f"{self.result_files[0]}{JOURNAL_SUFFIX}")
        return (self.yolo or self.directory) / JOURNAL_NAME


@dataclass(frozen=True)
class Task:
    """One source, and the files that are written for it alone.

    Attributes:
        source: A file, the directory of an image sequence, or a live address.
        input_paths: The files that are read.
        error: Why an inaccessible source cannot be read.
        relative_path: The source's path below the common parent of all sources.
        output_path: The annotated image or video or, for a GeoTIFF, the GeoJSON.
    """

    source: Path | LiveAddress
    source_type: SourceType
    input_paths: Sequence[Path] = ()
    error: str | None = None
    relative_path: Path = Path("live")
    output_path: Path | None = None
    label_path: Path | None = None

    @property
    def name(self) -> str:
        return str(self.source)

    @property
    def is_video(self) -> bool:
        return self.source_type in (SourceType.VIDEO, SourceType.IMAGE_SEQUENCE, SourceType.LIVE)

    @property
    def is_still(self) -> bool:
        return self.source_type in (SourceType.IMAGE, SourceType.GEOTIFF)


def plan_tasks(sources: Sequence[Path | LiveAddress], outputs: OutputOptions, find_sequences: bool) -> list[Task]:
    """One task for each distinct file, in order. A missing file gets a task too, which fails when it is run.

    Args:
        find_sequences: Treat the images of a directory as frames, unless they were listed together with a video.
    """
    paths = [source for source in sources if isinstance(source, Path)]
    if len(paths) < len(sources):
        if len(sources) > 1:
            raise UserError("A live source must be the only source. Run one command for each.")
        return [_assign_outputs(Task(sources[0], SourceType.LIVE), outputs)]
    tasks = _list_tasks(paths, find_sequences)
    if not tasks:
        raise UserError(f"There are no images or videos in {' or '.join(map(str, sources))}. Check the path.")
    if not any(os.path.lexists(task.name) or task.error for task in tasks):
        raise UserError(f"There is no file or directory {sources[0]}. Check the path.")
    # `resolve` would rename links.
    relative_paths = _strip_common_parent([Path(os.path.abspath(task.name)) for task in tasks])  # noqa: PTH100
    return [
        _assign_outputs(replace(task, relative_path=path), outputs)
        for task, path in zip(tasks, relative_paths, strict=True)
    ]


def check_overwrites(
    tasks: Sequence[Task],
    outputs: OutputOptions,
    weights: Path | None,
    is_own_file: Callable[[Path], bool],
    resume: bool,
) -> None:
    """Reject outputs that would replace an input, each other, live results, or labels that fail `is_own_file`."""
    if tasks[0].source_type is SourceType.LIVE and not resume:
        _check_live_outputs([*outputs.result_files, tasks[0].output_path])
    yolo_paths = [task.label_path for task in tasks if task.label_path]
    if outputs.yolo:
        yolo_paths.append(outputs.yolo / YOLO_CLASSES_FILE)
    # Label files have the same names as the user's own annotations. A resumed job skips those that were edited.
    for path in () if resume else yolo_paths:
        if path.exists() and not is_own_file(path):
            raise UserError(f"--yolo would overwrite {path}. Choose an empty directory.")
    for option, label_file in {"--coco": outputs.coco, "--mot": outputs.mot}.items():
        if label_file and label_file.is_file() and not is_own_file(label_file):
            raise UserError(f"{option} would overwrite {label_file}. Choose a new name.")
    output_paths = [*outputs.result_files, *yolo_paths, *(task.output_path for task in tasks), outputs.journal_path]
    check_output_paths(output_paths, [*(path for task in tasks for path in task.input_paths), weights])


def _check_live_outputs(paths: Sequence[Path | None]) -> None:
    """The results of a live source cannot be computed again, so the next run must not replace them."""
    for path in filter(None, paths):
        if path.is_file() and path.stat().st_size:
            raise UserError(f"{path} exists, and a live source never replaces results. Move it, or choose a new name.")


def _list_tasks(sources: Sequence[Path], find_sequences: bool) -> list[Task]:
    has_video_argument = any(map(_is_video_file, sources))
    tasks_by_identity: dict[object, Task] = {}
    frames_by_directory = defaultdict(list)
    for source in sources:
        entries = list_sources(source) if source.is_dir() else [ListedPath(source)]
        has_video = any(_is_video_file(entry.path) for entry in entries) if source.is_dir() else has_video_argument
        for entry in entries:
            task = _create_task(entry)
            is_frame = task.source_type is SourceType.IMAGE and entry.path.suffix.lower() in IMAGE_SUFFIXES
            if is_frame and find_sequences and not has_video:
                frames_by_directory[entry.path.parent].append(entry.path)
            tasks_by_identity.setdefault(get_file_identity(entry.path), task)
    sequences = {directory: paths for directory, paths in frames_by_directory.items() if len(set(paths)) > 1}
    frame_names = {str(path) for paths in sequences.values() for path in paths}
    return [task for task in tasks_by_identity.values() if task.name not in frame_names] + [
        Task(directory, SourceType.IMAGE_SEQUENCE, list(dict.fromkeys(paths))) for directory, paths in sequences.items()
    ]


def _is_video_file(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def _create_task(entry: ListedPath) -> Task:
    if entry.error:
        return Task(entry.path, SourceType.INACCESSIBLE, error=entry.error)
    if _is_video_file(entry.path):
        return Task(entry.path, SourceType.VIDEO, [entry.path])
    return Task(entry.path, SourceType.GEOTIFF if is_geotiff(entry.path) else SourceType.IMAGE, [entry.path])


def _strip_common_parent(paths: Sequence[Path]) -> list[Path]:
    parts_by_depth = zip(*(path.parent.parts for path in paths), strict=False)
    common_depth = len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, parts_by_depth)))
    if common_depth:
        return [Path(*path.parts[common_depth:]) for path in paths]
    # Paths on different drives have no common parent.
    return [Path(path.drive.strip(":\\"), *path.parts[1:]) for path in paths]


def _assign_outputs(task: Task, outputs: OutputOptions) -> Task:
    output_stem = outputs.directory / f"{task.relative_path}{OUTPUT_INFIX}"
    if task.source_type is SourceType.GEOTIFF:
        task = replace(task, output_path=Path(f"{output_stem}.geojson"))
    elif outputs.annotate and not task.error:
        task = replace(task, output_path=Path(f"{output_stem}{'.mp4' if task.is_video else '.jpg'}"))
    if outputs.yolo and task.is_still:
        task = replace(task, label_path=outputs.yolo / task.relative_path.with_suffix(".txt"))
    if any(len(os.fsencode(path.name)) > MAX_NAME_BYTES for path in (task.output_path, task.label_path) if path):
        error = f"The name of {task.name} is too long for the names of its results. Shorten it."
        return Task(task.source, SourceType.INACCESSIBLE, task.input_paths, error)
    return task
