"""The reader of data sets that have one label file for each image and no class list: Pascal VOC and DOTA."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.findings import MISSING_IMAGE, Findings
from uav_yolo.datasets.formats.classes import ClassIndex
from uav_yolo.datasets.formats.directories import list_dataset_images, normalise_file_name
from uav_yolo.datasets.formats.layouts import Layout
from uav_yolo.datasets.formats.shapes import ImageShapes
from uav_yolo.datasets.formats.source import Annotation, ImageSize, Source, build_table, check_declared_size
from uav_yolo.datasets.formats.text import read_lines
from uav_yolo.datasets.table import BoxTable


class PerImageSource(Source):
    """A data set whose classes are the names in use, sorted.

    Args:
        suffix: The suffix of a label file.
        read_label_file: Parses one label file.
        layouts: Each split's directories.
        image_sets: For splits that share their directories, the file that lists each one's images.
    """

    def __init__(
        self,
        format_name: str,
        suffix: str,
        read_label_file: Callable[[Path], ImageShapes],
        layouts: dict[str, Layout],
        image_sets: dict[str, Path] | None = None,
    ) -> None:
        self.format = format_name
        self.splits = tuple(layouts)
        self._suffix = suffix
        self._read_label_file = read_label_file
        self._layouts = layouts
        self._image_sets = image_sets or {}

    @property
    def classes(self) -> tuple[str, ...]:
        return self._class_index.classes

    def find_images(self, split: str, findings: Findings) -> dict[Path, Path]:
        label_paths, match_findings = self._matches_by_split[split]
        findings += match_findings
        return label_paths

    def read(self, split: str, findings: Findings) -> BoxTable:
        label_paths = self.find_images(split, findings)

        def get_annotation(image: Path, size: ImageSize) -> Annotation:
            shapes = self._parsed_files[label_paths[image]]
            if isinstance(shapes, UserError):
                raise shapes
            check_declared_size(label_paths[image], shapes.declared_size, image, size)
            return shapes.build_annotation(self._class_index)

        return build_table(self.classes, label_paths, get_annotation, findings)

    @cached_property
    def _class_index(self) -> ClassIndex:
        files = [file for file in self._parsed_files.values() if isinstance(file, ImageShapes)]
        return ClassIndex(sorted({name for file in files for name in file.names}))

    @cached_property
    def _matches_by_split(self) -> dict[str, tuple[dict[Path, Path], Findings]]:
        matches = {}
        for split, layout in self._layouts.items():
            findings = Findings()
            images = _read_image_set(self._image_sets[split], layout, findings) if self._image_sets else None
            matches[split] = layout.match_labels(self._suffix, findings, images), findings
        return matches

    @cached_property
    def _parsed_files(self) -> dict[Path, ImageShapes | UserError]:
        """Every split's label files. An error is stored, and raised only when the file's split is read."""
        paths = {path for label_paths, _ in self._matches_by_split.values() for path in label_paths.values()}
        files: dict[Path, ImageShapes | UserError] = {}
        for path in paths:
            try:
                files[path] = self._read_label_file(path)
            except UserError as error:
                files[path] = UserError(str(error))  # Without the traceback, which holds the file's content.
        return files


def _read_image_set(path: Path, layout: Layout, findings: Findings) -> list[Path]:
    """Return the images that an `ImageSets` file names, with or without their suffixes."""
    images_by_name = defaultdict(list)
    for image in list_dataset_images(layout.image_directory):
        name = image.relative_to(layout.image_directory).as_posix()
        for key in (name, name.removesuffix(image.suffix)):
            images_by_name[normalise_file_name(key)].append(image)
    images = []
    for line in read_lines(path):
        name = normalise_file_name(line.rstrip(", ").replace("\\", "/"))
        if name in images_by_name:
            images += images_by_name[name]
        else:
            findings.add_warning(MISSING_IMAGE, f"{path} lists {line}")
    return list(dict.fromkeys(images))
