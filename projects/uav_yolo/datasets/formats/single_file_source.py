"""The reader of data sets in which one annotation file lists a split's images: COCO and CVAT."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from uav_yolo.core.images import list_images
from uav_yolo.datasets.findings import INVALID_LABELS, MISSING_IMAGE, MISSING_LABEL, Findings
from uav_yolo.datasets.formats.classes import ClassIndex
from uav_yolo.datasets.formats.directories import find_subdirectory, list_subdirectories, normalise_file_name
from uav_yolo.datasets.formats.layouts import IMAGE_DIRECTORY_NAMES
from uav_yolo.datasets.formats.path_resolution import PathResolver
from uav_yolo.datasets.formats.shapes import ImageShapes
from uav_yolo.datasets.formats.source import Annotation, ImageSize, Source, build_table, check_declared_size
from uav_yolo.datasets.formats.splits import infer_split
from uav_yolo.datasets.table import BoxTable

_SAMPLE_IMAGE_COUNT = 20

type RecordId = int | str


@dataclass(frozen=True)
class ImageRecord:
    id: RecordId
    file_name: str
    shapes: ImageShapes


@dataclass
class AnnotationFile:
    """One split's part of a parsed file.

    Attributes:
        category_ids: Each normalised class name's id, in class order.
        findings: The annotations that were skipped.
    """

    path: Path
    category_ids: dict[str, RecordId]
    images: list[ImageRecord] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)


class SingleFileSource(Source):
    def __init__(self, root: Path) -> None:
        self._root = root

    @abstractmethod
    def _read_files(self) -> dict[str, AnnotationFile]:
        """Parse the annotation file of each split."""

    @cached_property
    def _files(self) -> dict[str, AnnotationFile]:
        return self._read_files()

    @cached_property
    def _class_index(self) -> ClassIndex:
        """Merged by name, since separately exported splits may number their categories differently."""
        return ClassIndex([name for file in self._files.values() for name in file.category_ids])

    @property
    def classes(self) -> tuple[str, ...]:
        return self._class_index.classes

    def read(self, split: str, findings: Findings) -> BoxTable:
        return self._build_table(split, self.find_images(split, findings), findings)

    def _build_table(self, split: str, records: dict[Path, ImageRecord], findings: Findings) -> BoxTable:
        file = self._files[split]
        findings += file.findings

        def get_annotation(image: Path, size: ImageSize) -> Annotation:
            shapes = records[image].shapes
            check_declared_size(file.path, shapes.declared_size, image, size)
            return shapes.build_annotation(self._class_index)

        return build_table(self.classes, records, get_annotation, findings)

    def find_images(self, split: str, findings: Findings) -> dict[Path, ImageRecord]:
        """Map each image file to its record, and report unmatched files and records."""
        file, resolver = self._files[split], PathResolver()
        image_directory = self._select_image_directory(split, resolver)
        records: dict[Path, ImageRecord] = {}
        for record in file.images:
            if (image := resolver.resolve(record.file_name, [image_directory])) is None:
                findings.add_warning(MISSING_IMAGE, f"{file.path} lists {record.file_name}")
            elif records.setdefault(image, record) is not record:
                findings.add_error(INVALID_LABELS, f"{file.path} lists {image} twice. Merge the two entries.")
        self._report_unlisted_images({image.parent for image in records}, findings)
        return records

    def _report_unlisted_images(self, directories: Collection[Path], findings: Findings) -> None:
        """Splits may share a directory, so an image is unlabelled only if no split lists it."""
        listed_names = set()
        for file in self._files.values():
            for record in file.images:
                _, _, base_name = record.file_name.replace("\\", "/").rpartition("/")
                listed_names.add(normalise_file_name(base_name))
        for directory in sorted(directories):
            for image in list_images(directory):
                if normalise_file_name(image.name) not in listed_names:
                    findings.add_warning(MISSING_LABEL, image)

    def _select_image_directory(self, split: str, resolver: PathResolver) -> Path:
        """Select the candidate in which most of a sample of the split's file names resolve."""
        file_names = [record.file_name for record in self._files[split].images]
        sample_names = file_names[:: len(file_names) // _SAMPLE_IMAGE_COUNT + 1]

        def count_resolved(directory: Path) -> int:
            return sum(resolver.resolve(name, [directory]) is not None for name in sample_names)

        return max(self._list_candidate_directories(split), key=count_resolved)

    def _list_candidate_directories(self, split: str) -> list[Path]:
        """List the directories that may contain the split's images, in order of precedence."""
        annotation_path = self._files[split].path
        subdirectories = list_subdirectories(self._root)
        if image_root := find_subdirectory(self._root, IMAGE_DIRECTORY_NAMES):
            subdirectories += list_subdirectories(image_root)
        subset_name = annotation_path.stem.removeprefix("instances_")
        parents = [directory for directory in subdirectories if directory.name == subset_name]
        parents += [directory for directory in subdirectories if infer_split(directory.name) == split]
        parents += [annotation_path.parent, self._root]
        candidates = []
        for parent in parents:
            if image_directory := find_subdirectory(parent, (*IMAGE_DIRECTORY_NAMES, "data")):
                candidates.append(image_directory)
            candidates.append(parent)
        return candidates
