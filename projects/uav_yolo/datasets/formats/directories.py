"""Directory listings that ignore case and system files."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES, is_system_file, list_images

_FRAME_NUMBER_PATTERN = re.compile(r"[0-9]{1,9}$")


def normalise_file_name(name: str) -> str:
    """Return the key by which macOS and Windows compare file names."""
    return unicodedata.normalize("NFC", name).lower()


def list_children(directory: Path) -> list[Path]:
    """List `directory` in name order without system files. The list is empty if it is not a readable directory."""
    return [directory / name for name in list_names(directory)]


def list_names(directory: Path, *suffixes: str) -> list[str]:
    """The names of `list_children`, which are much cheaper than paths, that end in any lower-case `suffixes`."""
    try:
        names = os.listdir(directory)  # noqa: PTH208
    except OSError, ValueError:
        return []
    return sorted(name for name in names if name.lower().endswith(suffixes or "") and not is_system_file(name))


def list_subdirectories(directory: Path) -> list[Path]:
    _, names, _ = next(os.walk(directory), (None, [], None))
    return [directory / name for name in sorted(names) if not is_system_file(name)]


def list_files(directory: Path, *suffixes: str) -> list[Path]:
    """List the children of `directory` that end in one of the lower-case `suffixes`, ignoring case."""
    return [directory / name for name in list_names(directory, *suffixes)]


def list_dataset_images(directory: Path, *, recursive: bool = True) -> list[Path]:
    """List the images, including those of an unsupported format without a converted copy, so that reading fails."""
    try:
        images = list_images(directory, recursive=recursive, suffixes=IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES)
    except PermissionError as error:
        raise UserError(f"{error.filename} is not readable. Check its permissions.") from None
    if all(map(is_supported_image, images)):
        return images
    supported_stems = {image.with_suffix("") for image in images if is_supported_image(image)}
    return [image for image in images if is_supported_image(image) or image.with_suffix("") not in supported_stems]


def is_supported_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def index_frames(directory: Path) -> dict[int, Path]:
    """Map frame numbers, in order, to the images whose stems end in them."""
    frames: dict[int, Path] = {}
    for image in list_dataset_images(directory, recursive=False):
        if match := _FRAME_NUMBER_PATTERN.search(image.stem):
            other_image = frames.setdefault(int(match[0]), image)
            if other_image is not image:
                raise UserError(f"{other_image} and {image.name} have the same frame number. Remove or rename one.")
    return dict(sorted(frames.items()))


def find_subdirectories(directory: Path, names: Sequence[str]) -> list[Path]:
    """Find the subdirectories at the lower-case relative paths `names`, ignoring case, in the order of `names`."""
    children = {child.name.lower(): child for child in list_subdirectories(directory)}
    subdirectories = []
    for name in names:
        child_name, _, remainder = name.partition("/")
        if child := children.get(child_name):
            subdirectories += find_subdirectories(child, [remainder]) if remainder else [child]
    return subdirectories


def find_subdirectory(directory: Path, names: Sequence[str]) -> Path | None:
    return next(iter(find_subdirectories(directory, names)), None)
