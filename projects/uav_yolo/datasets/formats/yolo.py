"""YOLO data sets, described by a `data.yaml` or by a text file of class names."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.findings import MISSING_IMAGE, Findings
from uav_yolo.datasets.formats import dota
from uav_yolo.datasets.formats.classes import ClassIndex, normalise_declared_names
from uav_yolo.datasets.formats.directories import (
    find_subdirectories,
    find_subdirectory,
    is_supported_image,
    list_dataset_images,
    list_files,
    normalise_file_name,
)
from uav_yolo.datasets.formats.layouts import (
    IMAGE_DIRECTORY_NAMES,
    Layout,
    find_layout,
    find_split_layouts,
    list_image_stems,
    list_label_names,
    match_labels,
)
from uav_yolo.datasets.formats.path_resolution import PathResolver
from uav_yolo.datasets.formats.source import (
    EMPTY_ANNOTATION,
    Annotation,
    ImageSize,
    Source,
    build_table,
)
from uav_yolo.datasets.formats.splits import infer_root_split, infer_split, is_split_name, select_split_paths
from uav_yolo.datasets.formats.text import read_lines
from uav_yolo.datasets.formats.yolo_extra_columns import detect_segment_labels
from uav_yolo.datasets.formats.yolo_labels import read_annotation
from uav_yolo.datasets.formats.yolo_yaml import YoloConfig, find_data_yaml, read_data_yaml
from uav_yolo.datasets.table import BoxTable

_CLASS_FILE_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_DARKNET_DIRECTORY_NAMES = ("obj_train_data", "obj")
_BACKGROUND_IMAGE = "images without a label (used as background images)"


class Yolo(Source):
    """A YOLO data set. If `config` declares no splits, they are inferred from the directory layout."""

    format = "YOLO"

    def __init__(self, config: YoloConfig) -> None:
        if not config.classes:
            raise UserError(f"{config.path} names no classes. List them in the order of the class indices.")
        names = normalise_declared_names(config.classes, config.path)
        self._class_index = ClassIndex(names)
        self._label_by_index = np.array(self._class_index.get_labels(names))
        self._config = replace(config, split_entries=config.split_entries or _infer_split_entries(config.path.parent))
        self.splits = tuple(filter(self._is_used, self._config.split_entries))

    @property
    def classes(self) -> tuple[str, ...]:
        return self._class_index.classes

    def read(self, split: str, findings: Findings) -> BoxTable:
        images = self.find_images(split, findings)
        label_paths = match_labels(images, _find_label_directory, ".txt", findings, _BACKGROUND_IMAGE)
        if images and not label_paths:
            raise UserError(
                f"No image of the {split} split has labels. Those of {images[0]} should be in "
                f"{images[0].stem}.txt, beside it or in a directory `labels` that mirrors `images`."
            )

        def get_annotation(image: Path, size: ImageSize) -> Annotation:
            if image not in label_paths:
                return EMPTY_ANNOTATION
            return read_annotation(
                label_paths[image],
                size,
                self._label_by_index,
                lambda: self._has_segment_labels,
                has_keypoints=self._config.has_keypoints,
            )

        images = [image for image in images if image in label_paths or is_supported_image(image)]
        return build_table(self.classes, images, get_annotation, findings)

    def find_images(self, split: str, findings: Findings) -> list[Path]:
        resolver, images = PathResolver(), []
        for entry in self._config.split_entries[split]:
            entry_images = self._list_entry_images(entry, resolver, findings)
            if entry_images is None or self._resolves_to_other_split(split, entry, entry_images, resolver):
                raise UserError(
                    f"{self._config.path}: the {split} split is at {entry!r}, which is not found. Correct it."
                )
            images += entry_images
        return list(dict.fromkeys(images))

    @cached_property
    def _has_segment_labels(self) -> bool:
        label_paths: list[Path] = []
        for split in self.splits:
            with suppress(UserError):  # It is reported when that split is read.
                images = self.find_images(split, Findings())
                label_paths += match_labels(
                    images, _find_label_directory, ".txt", Findings(), _BACKGROUND_IMAGE
                ).values()
        return detect_segment_labels(label_paths)

    def _list_entry_images(self, entry: str, resolver: PathResolver, findings: Findings) -> list[Path] | None:
        """List the images of a directory, list file or single image. Returns None if `entry` does not exist."""
        path = resolver.resolve(entry, self._config.base_directories)
        if path is None:
            return None
        if path.is_dir():
            return list_dataset_images(find_subdirectory(path, IMAGE_DIRECTORY_NAMES) or path)
        if path.suffix.lower() != ".txt":
            return [path]
        images = []
        for line in read_lines(path):
            if image := resolver.resolve(line, [path.parent, *self._config.base_directories]):
                images.append(image)
            else:
                findings.add_warning(MISSING_IMAGE, f"{path} lists {line}")
        return images

    def _resolves_to_other_split(self, split: str, entry: str, images: Sequence[Path], resolver: PathResolver) -> bool:
        """Whether `entry` resolved only without its prefix, and to all images of another split's entry."""
        if resolver.resolve(entry, self._config.base_directories, strip_prefix=False):
            return False
        absolute_paths = set(map(os.path.abspath, images))
        for other_split, other_entries in self._config.split_entries.items():
            if other_split == split:
                continue
            for other_entry in set(other_entries) - {entry}:
                other_images = self._list_entry_images(other_entry, resolver, Findings())
                if other_images and absolute_paths.issuperset(map(os.path.abspath, other_images)):
                    return True
        return False

    def _is_used(self, split: str) -> bool:
        """Tools declare splits that stay empty, and test splits that are missing or unlabelled."""
        if split == "train" or len(self._config.split_entries) == 1:
            return True
        findings = Findings()
        try:
            directories = {image.parent for image in self.find_images(split, findings)}
        except UserError:
            return split == "val"  # Reading it reports the error.
        if split == "val":
            return bool(directories or findings)
        return any(list_label_names(_find_label_directory(directory), ".txt", directory) for directory in directories)


def recognise(root: Path) -> Yolo | None:
    # Roboflow's export in DOTA's format has a `data.yaml` too.
    if dota.recognise(root) and not _find_labelled_layout(root):
        return None
    if yaml_path := find_data_yaml(root):
        return Yolo(read_data_yaml(yaml_path))
    if class_file := _find_class_file(root):
        return Yolo(YoloConfig(class_file, read_lines(class_file), _infer_split_entries(root), [root]))
    return None


def check_missing_class_file(root: Path) -> None:
    """Reject a directory that no reader recognises, if it has a text file for an image as YOLO has."""
    if layout := _find_labelled_layout(root):
        if (yaml_path := root / "data.yaml").is_file():
            raise UserError(f"{yaml_path} names no classes. Add `names`, in the order of the class indices.")
        raise UserError(
            f"{root} has YOLO labels in {layout.label_directory}, but no data.yaml, classes.txt or .names file. "
            f"Write the class names to {root / 'classes.txt'}, one on each line in the order of the class indices."
        )


def _find_labelled_layout(root: Path) -> Layout | None:
    return next((layout for layout in _list_layouts(root) if layout.match_labels(".txt", Findings())), None)


def _list_layouts(root: Path) -> list[Layout]:
    return list(filter(None, [*find_split_layouts(root, ".txt").values(), find_layout(root, ".txt")]))


def _find_class_file(root: Path) -> Path | None:
    label_directories = [layout.label_directory for layout in _list_layouts(root)]
    if not label_directories and not find_subdirectory(root, _DARKNET_DIRECTORY_NAMES):
        return None
    parents = [directory.parent for directory in label_directories if directory != root]
    for directory in (root, *label_directories, *parents):
        files = list_files(directory, ".names", *_CLASS_FILE_NAMES)
        if file := next((file for file in files if file.name.lower() in _CLASS_FILE_NAMES), None):
            return file
        match [file for file in files if file.suffix.lower() == ".names"]:
            case [file]:
                return file
            case [first, second, *_]:
                raise UserError(f"{first} and {second} could both name the classes. Remove one.")
    return None


def _infer_split_entries(root: Path) -> dict[str, list[str]]:
    """Infer the splits from image list files, or else split directories, or else the one image directory."""
    split_files = [file for file in list_files(root, ".txt") if is_split_name(file.stem)]
    # `val.txt` beside `val.jpg` is a label file.
    image_lists = [file for file in split_files if normalise_file_name(file.stem) not in list_image_stems(root)]
    paths = select_split_paths((infer_split(file.stem), file) for file in image_lists)
    if not paths:
        paths = {split: layout.image_directory for split, layout in find_split_layouts(root, ".txt").items()}
    if not paths:
        image_directory = find_subdirectory(root, (*IMAGE_DIRECTORY_NAMES, *_DARKNET_DIRECTORY_NAMES))
        paths = {infer_root_split(root) or "train": image_directory or root}
    return {split: [os.path.relpath(path, root)] for split, path in paths.items()}


def _find_label_directory(image_directory: Path) -> Path:
    """Find `image_directory/labels`, or the path with its last `images` replaced, or else `image_directory`."""
    candidates = find_subdirectories(image_directory, ["labels"])
    for ancestor in (image_directory, *image_directory.parents):
        if ancestor.name.lower() in IMAGE_DIRECTORY_NAMES:
            label_roots = find_subdirectories(ancestor.parent, ("labels", "annotations"))
            candidates += [label_root / image_directory.relative_to(ancestor) for label_root in label_roots]
            break
    for candidate in candidates:
        if list_label_names(candidate, ".txt", image_directory):
            return candidate
    return image_directory
