"""Video data sets, with a directory of frames and a label file for each sequence: VisDrone's VID and MOT, and UAVDT."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import convert_xywh_to_xyxy
from uav_yolo.datasets.findings import INVALID_LABELS, MISSING_IMAGE, MISSING_LABEL, Findings
from uav_yolo.datasets.formats import visdrone
from uav_yolo.datasets.formats.directories import find_subdirectory, index_frames, list_files, list_subdirectories
from uav_yolo.datasets.formats.source import MAX_BOXES, Annotation, Source, build_table
from uav_yolo.datasets.formats.splits import SPLITS, infer_root_split, infer_split, select_split_paths
from uav_yolo.datasets.formats.text import NumberRows
from uav_yolo.datasets.table import IGNORED_REGION, BoxTable

MAX_SEQUENCE_BOXES = 1_000_000
UAVDT_CLASSES = ("car", "truck", "bus")

_UAVDT_LABEL_SUFFIX = "_gt_whole.txt"
# The published split, which `M_attr` also defines.
_UAVDT_TEST_PATTERN = re.compile(r"M(020[3589]|0403|060[126]|0701|080[12]|100[1479]|1101|130[123]|1401)")
# More frames than this after a sequence's last label were never labelled, as in UAVDT's M0207.
_MAX_TRAILING_EMPTY_FRAMES = 30

type SequenceLabels = tuple[np.ndarray, Annotation]
"""The frame number of each row, and the rows."""


@dataclass(frozen=True)
class SplitFiles:
    """One split's frame directories and label files, by the sequence's name."""

    frame_directories: dict[str, Path]
    label_paths: dict[str, Path]


class SequenceSource(Source):
    """Every frame is an image. Track ids are not kept."""

    splits_may_overlap = False

    def __init__(
        self,
        format_name: str,
        classes: tuple[str, ...],
        read_labels: Callable[[Path], SequenceLabels],
        files_by_split: dict[str, SplitFiles],
    ) -> None:
        self.format = format_name
        self.splits = tuple(files_by_split)
        self._classes = classes
        self._read_labels = read_labels
        self._files_by_split = files_by_split

    @property
    def classes(self) -> tuple[str, ...]:
        return self._classes

    def find_images(self, split: str, findings: Findings) -> list[Path]:
        directories = self._files_by_split[split].frame_directories.values()
        return [image for directory in directories for image in index_frames(directory).values()]

    def read(self, split: str, findings: Findings) -> BoxTable:
        files = self._files_by_split[split]
        annotations: dict[Path, Annotation] = {}
        for name in sorted(files.label_paths.keys() | files.frame_directories.keys()):
            if name not in files.label_paths:
                findings.add_warning(MISSING_LABEL, files.frame_directories[name])
            elif name not in files.frame_directories:
                findings.add_warning(MISSING_IMAGE, files.label_paths[name])
            else:
                with findings.catch_error(INVALID_LABELS):
                    annotations |= self._read_sequence(files.frame_directories[name], files.label_paths[name], findings)
        return build_table(self.classes, annotations, lambda image, _: annotations[image], findings)

    def _read_sequence(self, directory: Path, label_path: Path, findings: Findings) -> dict[Path, Annotation]:
        images = index_frames(directory)
        frames, annotation = self._read_labels(label_path)
        if 0 in images and 0 not in frames:
            raise UserError(f"{label_path} counts frames from 1, but {images[0]} is frame 0. Renumber the frames.")
        for frame in np.setdiff1d(frames, list(images)).tolist():
            findings.add_warning(MISSING_IMAGE, f"{label_path}: frame {frame:.0f} is not in {directory}")
        last_frame = frames.max(initial=0)
        trailing_frames = [frame for frame in images if frame > last_frame]
        if len(trailing_frames) > _MAX_TRAILING_EMPTY_FRAMES:
            for frame in trailing_frames:
                findings.add_warning(MISSING_LABEL, images.pop(frame))

        order = frames.argsort(kind="stable")
        starts = frames[order].searchsorted(list(images), side="left")
        ends = frames[order].searchsorted(list(images), side="right")
        if (ends - starts).max(initial=0) > MAX_BOXES:
            raise UserError(f"{label_path} has more than {MAX_BOXES:,} boxes in one frame. Split it into tiles.")
        frame_rows = (order[start:end] for start, end in zip(starts, ends, strict=True))
        return {
            image: Annotation.from_arrays(annotation.boxes[rows], annotation.labels[rows], annotation.crowd[rows])
            for image, rows in zip(images.values(), frame_rows, strict=True)
        }


def recognise_visdrone(root: Path) -> SequenceSource | None:
    directories = [directory for directory in list_subdirectories(root) if infer_split(directory.name)]
    files = {directory: found for directory in directories if (found := _find_visdrone_files(directory))}
    if files:
        # A directory of the DET task beside them makes a split ambiguous.
        labelled = [path for path in directories if path in files or find_subdirectory(path, ["annotations"])]
        paths = select_split_paths((infer_split(path.name), path) for path in labelled)
        files_by_split = {split: files[path] for split, path in paths.items() if path in files}
    elif root_files := _find_visdrone_files(root):
        files_by_split = {infer_root_split(root) or "train": root_files}
    else:
        return None
    return SequenceSource("VisDrone video", visdrone.CLASSES, _read_visdrone_labels, files_by_split)


def _find_visdrone_files(directory: Path) -> SplitFiles | None:
    directory = find_subdirectory(directory, [directory.name.lower()]) or directory
    sequence_root = find_subdirectory(directory, ["sequences"])
    label_root = find_subdirectory(directory, ["annotations"])
    if not (sequence_root and label_root and (label_paths := list_files(label_root, ".txt"))):
        return None
    return SplitFiles(
        {path.name: path for path in list_subdirectories(sequence_root)}, {path.stem: path for path in label_paths}
    )


def _read_visdrone_labels(path: Path) -> SequenceLabels:
    file, rows = _read_sequence_rows(path, "score,category,truncation,occlusion")
    visdrone.check_categories(file, rows[:, 7])
    rows = rows[rows[:, 7] != visdrone.OTHERS]
    return rows[:, 0], visdrone.convert_rows(rows[:, 2:8])


def recognise_uavdt(root: Path) -> SequenceSource | None:
    parents = [root, *list_subdirectories(root)]
    label_paths = {
        path.name[: -len(_UAVDT_LABEL_SUFFIX)]: path
        for parent in parents
        if (directory := find_subdirectory(parent, ["gt", f"{parent.name.lower()}/gt"]))
        for path in list_files(directory, _UAVDT_LABEL_SUFFIX)
    }
    if not label_paths:
        return None
    frame_directories = {
        directory.name: find_subdirectory(directory, ["img1"]) or directory
        for parent in parents
        for directory in list_subdirectories(find_subdirectory(parent, [parent.name.lower()]) or parent)
        if directory.name in label_paths
        and list_files(find_subdirectory(directory, ["img1"]) or directory, ".jpg", ".png")
    }
    if not frame_directories:
        return None
    split_by_name = _read_uavdt_splits(root)
    files_by_split = {split: SplitFiles({}, {}) for split in SPLITS}
    for name, label_path in label_paths.items():
        files = files_by_split[split_by_name.get(name) or ("test" if _UAVDT_TEST_PATTERN.fullmatch(name) else "train")]
        files.label_paths[name] = label_path
        if name in frame_directories:
            files.frame_directories[name] = frame_directories[name]
    files_by_split = {split: files for split, files in files_by_split.items() if files.frame_directories}
    return SequenceSource("UAVDT", UAVDT_CLASSES, _read_uavdt_labels, files_by_split)


def _read_uavdt_splits(root: Path) -> dict[str, str]:
    """Map each sequence to the split whose directory in `M_attr` has its attribute file."""
    attribute_root = find_subdirectory(root, ["m_attr/m_attr", "m_attr"])
    return {
        path.name[: -len("_attr.txt")].strip(): split
        for directory in (list_subdirectories(attribute_root) if attribute_root else [])
        if (split := infer_split(directory.name))
        for path in list_files(directory, "_attr.txt")
    }


def _read_uavdt_labels(path: Path) -> SequenceLabels:
    file, rows = _read_sequence_rows(path, "out-of-view,occlusion,category")
    file.reject_rows(~np.isin(rows[:, 8], (1, 2, 3)), "unknown class; UAVDT's categories are 1 to 3")
    labels = rows[:, 8] - 1
    region_path = path.with_name(path.name[: -len(_UAVDT_LABEL_SUFFIX)] + "_gt_ignore.txt")
    if region_path.exists():
        _, region_rows = _read_sequence_rows(region_path, "score,in-view,occlusion")
        rows = np.concatenate([rows, region_rows])
        labels = np.concatenate([labels, np.full(len(region_rows), IGNORED_REGION)])
    return rows[:, 0], Annotation.from_arrays(convert_xywh_to_xyxy(rows[:, 2:6]), labels)


def _read_sequence_rows(path: Path, last_column_names: str) -> tuple[NumberRows, np.ndarray]:
    column_names = f"frame,id,left,top,width,height,{last_column_names}"
    column_count = len(column_names.split(","))
    file = NumberRows(path, MAX_SEQUENCE_BOXES)
    file.reject_rows(file.lengths != column_count, f"expected {column_names}")
    rows = file.get_columns(column_count)
    file.reject_rows((rows[:, 0] < 0) | (rows[:, 0] % 1 != 0), "the frame number must be a whole number")
    return file, rows
