"""Downloading VisDrone. A split's directory is created only once it is complete and verified."""

import hashlib
import lzma
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
from filelock import FileLock, Timeout

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import is_system_file
from uav_yolo.core.terminal import track_progress
from uav_yolo.datasets.findings import Findings
from uav_yolo.datasets.formats.layouts import find_layout
from uav_yolo.datasets.formats.visdrone import read_annotation
from uav_yolo.datasets.resumable_download import download_file
from uav_yolo.datasets.table import IGNORED_REGION

DEFAULT_MIRROR_URL = "https://github.com/ultralytics/assets/releases/download/v0.0.0"
CREDIT = "VisDrone2019-DET is by the AISKYEYE team, Tianjin University, for non-commercial use (CC BY-NC-SA 3.0)."
MAX_BYTES = 4 * 2**30
"""The limit for one archive, compressed or extracted."""
MAX_MEMBERS = 100_000

_WORK_DIRECTORY_NAME = ".download"
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Archive:
    """One split's archive and its expected counts. The authors publish no checksums."""

    name: str
    images: int
    objects: int


ARCHIVES = {
    "train": Archive("VisDrone2019-DET-train", 6471, 343_205),
    "val": Archive("VisDrone2019-DET-val", 548, 38_759),
    "test": Archive("VisDrone2019-DET-test-dev", 1610, 75_102),
}


def download_split(archive: Archive, output_directory: Path, base_url: str) -> bool:
    """Download and extract one split into `output_directory`, resuming an interrupted call.

    An archive that the user has placed in `output_directory` is extracted instead of a download, and is kept.

    Returns:
        False if the split was already present.
    """
    if not base_url.lower().startswith(("https://", "http://")):
        raise UserError(f"--url must begin with https:// or http://, but is {base_url!r}.")
    work_directory = output_directory / _WORK_DIRECTORY_NAME
    work_directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(work_directory / f"{archive.name}.lock", timeout=0):
            return _download_locked(archive, output_directory, f"{base_url.rstrip('/')}/{archive.name}.zip")
    except Timeout:
        raise UserError(f"Another process is downloading {archive.name} to {output_directory}. Wait for it.") from None


def _download_locked(archive: Archive, output_directory: Path, url: str) -> bool:
    split_directory, work_directory = output_directory / archive.name, output_directory / _WORK_DIRECTORY_NAME
    if split_directory.exists():
        if mismatch := _describe_count_mismatch(split_directory, archive):
            raise UserError(f"{split_directory} exists but {mismatch}. Move it, or choose another --out.")
        return False
    user_zip = output_directory / f"{archive.name}.zip"
    # The URL is part of the name, so that bytes from two mirrors are never concatenated.
    url_digest = hashlib.sha256(url.encode()).hexdigest()[:8]
    downloaded_zip = work_directory / f"{archive.name}-{url_digest}.zip"
    zip_path = user_zip if user_zip.is_file() else downloaded_zip
    if not zip_path.is_file():
        download_file(url, downloaded_zip, archive.name, MAX_BYTES)
    staging_directory = work_directory / archive.name
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        if cause := _extract_archive(zip_path, staging_directory) or _describe_count_mismatch(
            staging_directory, archive
        ):
            if zip_path == user_zip:
                raise UserError(f"{user_zip} {cause}. Replace it, or remove it to download the archive.")
            rejected_zip = downloaded_zip.replace(work_directory / f"{archive.name}-rejected.zip")
            raise UserError(f"{url} {cause}. It is kept as {rejected_zip}. Run again, or try another --url.")
        staging_directory.rename(split_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    downloaded_zip.unlink(missing_ok=True)
    return True


def _extract_archive(zip_path: Path, directory: Path) -> str | None:
    """Extract the images and annotations as regular files, checking CRCs. Returns the cause of a failure, or None."""
    try:
        with zipfile.ZipFile(zip_path) as zip_file:
            members = zip_file.infolist()
            if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_BYTES:
                return f"exceeds the limit of {MAX_MEMBERS:,} files or {MAX_BYTES // 2**30} GB when extracted"
            for member in track_progress(members, "Extracting"):
                name = member.filename.replace("\\", "/")
                parts = PurePosixPath(name).parts
                if ".." in parts or PureWindowsPath(name).anchor or ":" in name:
                    return f"contains a path outside the output directory, {name!r}"
                is_data = parts[-2:-1] in (("images",), ("annotations",)) and not any(map(is_system_file, parts))
                if is_data and not name.endswith("/"):
                    # The last two components are the same in archives with and without a top-level directory.
                    path = directory.joinpath(*parts[-2:])
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with zip_file.open(member) as source, path.open("wb") as destination:
                        shutil.copyfileobj(source, destination)
    except _ARCHIVE_ERRORS as error:
        return f"is a corrupt archive ({error})"
    return None


def _describe_count_mismatch(directory: Path, archive: Archive) -> str | None:
    """Describe how the split in `directory` differs from the published counts, or return None."""
    layout = find_layout(directory, ".txt")
    label_paths = layout.match_labels(".txt", Findings()) if layout else {}
    try:
        labels = [read_annotation(path).labels for path in label_paths.values()]
    except UserError as error:
        return f"contains an invalid annotation ({error})"
    object_count = sum(np.count_nonzero(image_labels != IGNORED_REGION) for image_labels in labels)
    if (len(label_paths), object_count) == (archive.images, archive.objects):
        return None
    return (
        f"contains {len(label_paths):,} labelled images with {object_count:,} objects, "
        f"not {archive.images:,} with {archive.objects:,}"
    )
