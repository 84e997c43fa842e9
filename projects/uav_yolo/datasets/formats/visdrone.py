"""VisDrone2019-DET in its published layout: `VisDrone2019-DET-SPLIT/{images,annotations}`."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uav_yolo.core.geometry import convert_xywh_to_xyxy
from uav_yolo.datasets.findings import Findings
from uav_yolo.datasets.formats.directories import find_subdirectory, list_names
from uav_yolo.datasets.formats.layouts import Layout, find_layout, find_split_layouts
from uav_yolo.datasets.formats.source import Annotation, Source, build_table, stack_annotations
from uav_yolo.datasets.formats.splits import infer_root_split
from uav_yolo.datasets.formats.text import NumberRows
from uav_yolo.datasets.table import IGNORED_REGION, BoxTable

CLASSES = (
    "pedestrian",
    "people",
    "bicycle",
    "car",
    "van",
    "truck",
    "tricycle",
    "awning-tricycle",
    "bus",
    "motor",
)
"""Categories 1 to 10. Category 0 is an ignored region."""
OTHERS = 11

_YOLO_ROW_PATTERN = re.compile(r"\d+(\s+[01]?\.\d+){4,}")


def read_rows(path: Path) -> np.ndarray:
    """Read an annotation or result file as (n, 6) float64 `left, top, w, h, score, category`, in file order.

    Raises:
        UserError: With the file, the line and the cause, for a row that is not VisDrone's.
    """
    file = NumberRows(path)
    file.reject_rows(
        (file.lengths < 6) | (file.lengths > 8),
        "expected left,top,width,height,score,category and at most two more numbers",
    )
    rows = file.get_columns(6)
    check_categories(file, rows[:, 5])
    return rows


def check_categories(file: NumberRows, categories: np.ndarray) -> None:
    file.reject_rows(
        (categories < 0) | (categories > OTHERS) | (categories % 1 != 0),
        f"unknown class; VisDrone's categories are 0 to {OTHERS}",
    )


def read_annotation(path: Path) -> Annotation:
    rows = read_rows(path)
    return convert_rows(rows[rows[:, 5] != OTHERS])


def convert_rows(rows: np.ndarray) -> Annotation:
    """Convert rows as `read_rows` returns them, without the category `OTHERS`."""
    scores, categories = rows[:, 4], rows[:, 5]
    is_region = categories == 0
    labels = np.where(is_region, IGNORED_REGION, categories - 1)
    return Annotation.from_arrays(convert_xywh_to_xyxy(rows[:, :4]), labels, crowd=~is_region & (scores == 0))


def read_annotation_table(
    annotation_files: Sequence[Path], images: Sequence[Path], sizes: Sequence[Sequence[int]] | np.ndarray
) -> BoxTable:
    """Build the table from parallel annotation files, images and (width, height) pairs. No image is opened."""
    if not len(annotation_files) == len(images) == len(sizes):
        raise ValueError("annotation_files, images and sizes must have the same length")
    return stack_annotations(CLASSES, images, sizes, [read_annotation(file) for file in annotation_files])


class VisDrone(Source):
    format = "VisDrone"
    classes = CLASSES
    splits_may_overlap = False

    def __init__(self, layouts: dict[str, Layout], *, allows_holdout: bool = False) -> None:
        self._layouts = layouts
        self.splits = tuple(layouts)
        self.allows_holdout = allows_holdout

    def find_images(self, split: str, findings: Findings) -> dict[Path, Path]:
        return self._layouts[split].match_labels(".txt", findings)

    def read(self, split: str, findings: Findings) -> BoxTable:
        label_paths = self.find_images(split, findings)
        return build_table(CLASSES, label_paths, lambda image, _: read_annotation(label_paths[image]), findings)


def recognise(root: Path) -> VisDrone | None:
    layouts = {split: layout for split, layout in find_split_layouts(root, ".txt").items() if _is_visdrone(layout)}
    root_layout = find_layout(root, ".txt")
    if not (root_layout and _is_visdrone(root_layout)):
        return VisDrone(layouts) if layouts or _is_challenge_directory(root) else None
    if layouts:
        # The test-dev archive has no top-level directory, so it is extracted beside the other splits.
        layouts.setdefault("test", root_layout)
        return VisDrone(layouts)
    split = infer_root_split(root)
    return VisDrone({split or "train": root_layout}, allows_holdout=split is None)


def _is_challenge_directory(directory: Path) -> bool:
    return "test-challenge" in directory.resolve().name.lower() and bool(find_subdirectory(directory, ["images"]))


def _is_visdrone(layout: Layout) -> bool:
    """Whether the labels are in a directory `annotations` that does not belong to YOLO, COCO or VOC."""
    directory = layout.label_directory
    if "annotations" not in (directory.name.lower(), directory.parent.name.lower()):
        return False
    suffix_counts = Counter(name.lower().rpartition(".")[2] for name in list_names(directory))
    is_mostly_text = suffix_counts["txt"] > max(suffix_counts["xml"], suffix_counts["json"])
    if not is_mostly_text or (directory / "classes.txt").exists():
        return False
    return not _YOLO_ROW_PATTERN.fullmatch(layout.read_first_line().strip())
