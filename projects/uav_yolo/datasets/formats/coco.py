"""COCO data sets, in the layouts of COCO, TinyPerson, Roboflow, CVAT, Label Studio and FiftyOne."""

import codecs
import re
from dataclasses import replace
from pathlib import Path

from uav_yolo.datasets.findings import Findings
from uav_yolo.datasets.formats.coco_json import read_coco_file
from uav_yolo.datasets.formats.directories import find_subdirectory, list_files
from uav_yolo.datasets.formats.layouts import find_split_files
from uav_yolo.datasets.formats.single_file_source import AnnotationFile, SingleFileSource
from uav_yolo.datasets.formats.splits import infer_split
from uav_yolo.datasets.formats.text import read_head
from uav_yolo.datasets.table import BoxTable

_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
_STANDARD_NAME_PREFIXES = ("instances_", "_annotations.coco.")
_ANNOTATION_NAME_PATTERN = re.compile(r"annotation|label|coco|^result\.json")
_NO_IMAGES_PATTERN = re.compile(r'"images"\s*:\s*\[\s*\]')
_SAMPLE_BYTES = 2**16


class Coco(SingleFileSource):
    format = "COCO"

    def __init__(self, root: Path, annotation_paths: dict[str, Path]) -> None:
        super().__init__(root)
        self._annotation_paths = annotation_paths
        self.splits = tuple(annotation_paths)

    def _read_files(self) -> dict[str, AnnotationFile]:
        return {split: read_coco_file(path) for split, path in self._annotation_paths.items()}

    def read(self, split: str, findings: Findings) -> BoxTable:
        records = self.find_images(split, findings)
        table = self._build_table(split, records, findings)
        return replace(
            table,
            image_ids=tuple(records[image].id for image in table.images),
            category_ids=tuple(self._files[split].category_ids.get(name) for name in self.classes),
        )


def recognise(root: Path) -> Coco | None:
    paths = _find_tiny_person_files(root) or find_split_files(root, ".json", _may_be_annotation_file)
    # Tools write a file for a split to which no image was assigned.
    used_paths = {
        split: path
        for split, path in paths.items()
        if split == "train" or not _NO_IMAGES_PATTERN.search(read_head(path, _SAMPLE_BYTES))
    }
    return Coco(root, used_paths or paths) if paths else None


def _find_tiny_person_files(root: Path) -> dict[str, Path]:
    """Of its many variants, select the one-class task of its benchmark, or else the files without dense images."""
    candidates = []
    for directory_name, stem_suffix in (("annotations/task", "_all"), ("annotations", "")):
        directory = find_subdirectory(root, [directory_name])
        files = {file.stem: file for file in list_files(directory, ".json")} if directory else {}
        stems = {split: f"tiny_set_{split}{stem_suffix}" for split in ("train", "test")}
        candidates.append({split: files[stem] for split, stem in stems.items() if stem in files})
    # Any other file of the data set, such as a user's validation split, makes it an ordinary COCO one.
    has_val_file = any(infer_split(stem) == "val" for stem in files)
    return {} if has_val_file else max(candidates, key=len)


def _may_be_annotation_file(path: Path) -> bool:
    """Search only the head and tail of the file. A corrupt one counts, or its split would be dropped silently."""
    name = path.name.lower()
    if name.startswith(_OTHER_TASK_PREFIXES):
        return False
    if name.startswith(_STANDARD_NAME_PREFIXES) and "result" not in name:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
        file.seek(max(path.stat().st_size - _SAMPLE_BYTES, 0))
        sample = (sample + file.read()).removeprefix(codecs.BOM_UTF8).strip()
    is_complete = sample[:1] + sample[-1:] in (b"{}", b"[]")
    has_annotation_name = infer_split(path.stem) or _ANNOTATION_NAME_PATTERN.search(name)
    if not sample[:1].isascii() or (has_annotation_name and not is_complete):
        return True
    # Result files have none of these keys, and Label Studio's `notes.json` has only "categories".
    return b'"file_name"' in sample or b'"annotations"' in sample or (b'"categories"' in sample and b'"bbox"' in sample)
