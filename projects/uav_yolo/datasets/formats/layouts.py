"""Finding a split's image and label directories, and matching the files in them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import IMAGE_SUFFIXES
from uav_yolo.datasets.findings import INVALID_LABELS, MISSING_IMAGE, MISSING_LABEL, Findings
from uav_yolo.datasets.formats.directories import (
    find_subdirectories,
    find_subdirectory,
    list_dataset_images,
    list_files,
    list_names,
    list_subdirectories,
    normalise_file_name,
)
from uav_yolo.datasets.formats.splits import infer_root_split, infer_split, select_split_paths
from uav_yolo.datasets.formats.text import read_head

IMAGE_DIRECTORY_NAMES = ("images", "jpegimages", "imgs", "img")
LABEL_DIRECTORY_NAMES = ("annotations", "labels")

_METADATA_FILE_NAMES = frozenset({"classes.txt", "readme.txt", "train.txt", "val.txt", "valid.txt", "test.txt"})


@dataclass(frozen=True)
class Layout:
    """The directories of one split. The two may be the same."""

    image_directory: Path
    label_directory: Path

    def match_labels(self, suffix: str, findings: Findings, images: Sequence[Path] | None = None) -> dict[Path, Path]:
        """Map each labelled image to its label file. `images` defaults to all in `image_directory`."""
        if images is None:
            images = list_dataset_images(self.image_directory)
        return match_labels(images, self._get_label_directory, suffix, findings)

    def read_first_line(self) -> str:
        """Read the first line of the first text label file that is not blank, to recognise the format."""
        names = list_label_names(self.label_directory, ".txt", self.image_directory)
        heads = (read_head(self.label_directory / name).strip() for name in names)
        return next((head.splitlines()[0] for head in heads if head), "")

    def _get_label_directory(self, image_directory: Path) -> Path:
        return self.label_directory / image_directory.relative_to(self.image_directory)


def find_layout(directory: Path, suffix: str, label_names: Sequence[str] = LABEL_DIRECTORY_NAMES) -> Layout | None:
    """Find the layout of one split, if `directory` has label files that end in `suffix`."""
    # Windows' "Extract all" repeats an archive's top-level directory.
    directory = find_subdirectory(directory, [directory.name.lower()]) or directory
    image_directory = find_subdirectory(directory, IMAGE_DIRECTORY_NAMES) or directory
    for label_directory in (*find_subdirectories(directory, label_names), image_directory):
        if list_label_names(label_directory, suffix, image_directory):
            return Layout(image_directory, label_directory)
    return None


def find_split_layouts(
    root: Path,
    suffix: str,
    label_names: Sequence[str] = LABEL_DIRECTORY_NAMES,
    is_in_format: Callable[[Layout], bool] = bool,
) -> dict[str, Layout]:
    """Find the splits stored as `SPLIT/images` or `images/SPLIT` whose label files end in `suffix`."""
    layouts = {}
    for directory in list_subdirectories(root):
        if infer_split(directory.name) and (layout := find_layout(directory, suffix, label_names)):
            layouts[directory] = layout
    if not layouts and (image_root := find_subdirectory(root, IMAGE_DIRECTORY_NAMES)):
        for label_root in find_subdirectories(root, label_names):
            for directory in list_subdirectories(image_root):
                if list_label_names(label_root / directory.name, suffix, directory):
                    layouts[directory] = Layout(directory, label_root / directory.name)
    if not any(map(is_in_format, layouts.values())):
        return {}
    split_directories = select_split_paths((infer_split(directory.name), directory) for directory in layouts)
    return {split: layouts[directory] for split, directory in split_directories.items()}


def find_split_files(root: Path, suffix: str, is_in_format: Callable[[Path], bool]) -> dict[str, Path]:
    """Find each split's one annotation file, by the name of the file or of its directory."""

    def list_annotation_files(directory: Path) -> list[Path]:
        parents = [directory, *find_subdirectories(directory, ["annotations"])]
        return [file for parent in parents for file in list_files(parent, suffix) if is_in_format(file)]

    candidates = []
    for directory in list_subdirectories(root):
        if split := infer_split(directory.name):
            candidates += [(split, file) for file in list_annotation_files(directory)]
    root_files = list_annotation_files(root)
    candidates += [(split, file) for file in root_files if (split := infer_split(file.stem))]
    if candidates:
        return select_split_paths(candidates)
    if len(root_files) > 1:
        raise UserError(
            f"{root_files[0]} and {root_files[1]} could be any split. Put train, val or test in their names."
        )
    return {infer_root_split(root) or "train": root_files[0]} if root_files else {}


def list_label_names(label_directory: Path, suffix: str, image_directory: Path) -> list[str]:
    """List the label files. A name such as `val.txt` counts only if `image_directory` has an image of that stem."""
    return [
        name
        for name in list_names(label_directory, suffix)
        if name.lower() not in _METADATA_FILE_NAMES
        or normalise_file_name(name[: -len(suffix)]) in list_image_stems(image_directory)
    ]


def list_image_stems(directory: Path) -> set[str]:
    return {normalise_file_name(name.rpartition(".")[0]) for name in list_names(directory, *IMAGE_SUFFIXES)}


def match_labels(
    images: Sequence[Path],
    get_label_directory: Callable[[Path], Path],
    suffix: str,
    findings: Findings,
    missing_label_kind: str = MISSING_LABEL,
) -> dict[Path, Path]:
    """Map images to the label files of the same stem, and report unmatched files on either side.

    Args:
        get_label_directory: Returns the label directory for an image directory.
        missing_label_kind: The kind of finding for an image without a label file.
    """
    images_by_directory = defaultdict(list)
    for image in images:
        images_by_directory[str(image).removesuffix(image.name)].append(image)  # Much faster than `image.parent`.
    image_by_label: dict[Path, Path] = {}
    for directory_images in images_by_directory.values():
        directory = directory_images[0].parent
        label_directory = get_label_directory(directory)
        labels = [label_directory / name for name in list_label_names(label_directory, suffix, directory)]
        # An exact match takes precedence over one that ignores case.
        label_by_stem = {normalise_file_name(label.stem): label for label in labels}
        label_by_stem |= {label.stem: label for label in labels}
        for image in directory_images:
            label = label_by_stem.get(image.stem) or label_by_stem.get(normalise_file_name(image.stem))
            if label is None:
                findings.add_warning(missing_label_kind, image)
            elif (first_image := image_by_label.setdefault(label, image)) is not image:
                message = f"{label} matches both {first_image.name} and {image.name}. Rename one."
                findings.add_error(INVALID_LABELS, message)
        if unmatched_labels := [label for label in labels if label not in image_by_label]:
            # Where splits are lists of files from one directory, a label's image may be in another split.
            image_stems = list_image_stems(directory)
            for label in unmatched_labels:
                if normalise_file_name(label.stem) not in image_stems:
                    findings.add_warning(MISSING_IMAGE, label)
    return {image: label for label, image in image_by_label.items()}
