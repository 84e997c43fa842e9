"""Reads any detector's VisDrone result files with their annotations, and rejects input that would be scored wrongly."""

import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import convert_xywh_to_xyxy
from uav_yolo.core.images import list_images, read_image_size
from uav_yolo.core.terminal import track_progress
from uav_yolo.datasets.formats import visdrone
from uav_yolo.datasets.formats.directories import list_children
from uav_yolo.datasets.formats.source import MAX_COORDINATE
from uav_yolo.datasets.formats.text import MEGABYTE, read_text
from uav_yolo.datasets.table import BoxTable, find_invalid_objects
from uav_yolo.evaluation.agreement import Agreement, check_agreement
from uav_yolo.evaluation.results import DOTA_FILE_PREFIX, is_zip_path

MAX_OUTSIDE_FRACTION = 0.05
"""If a larger fraction of the objects is outside their images, the image sizes are rejected."""
MAX_RESULTS_BYTES = 1024 * MEGABYTE
MAX_DETECTIONS = 10_000_000


@dataclass(frozen=True)
class Submission:
    """The arguments for `score`, with rows in file order, and warnings about the files.

    `qualifiers` are short forms of those notes that must stand beside the scores in a table.
    """

    table: BoxTable
    detections: list[Detections]
    notes: list[str]
    qualifiers: Sequence[str] = ()

    def with_agreement_notes(self, path: Path, agreement: Agreement) -> Submission:
        """Return a copy with the findings of `check_agreement` for the results at `path`."""
        notes_by_qualifier = dict(check_agreement(path, self.table, self.detections, agreement))
        return replace(self, notes=[*self.notes, *notes_by_qualifier.values()], qualifiers=list(notes_by_qualifier))


def read_submission(
    annotations: Path, results: Path, sizes: Path | None = None, *, allow_missing: bool = False
) -> Submission:
    """Pair the text files of two directories by stem.

    Args:
        annotations: The directory of annotation files. They determine which images are scored.
        results: The directory or `.zip` file of result files.
        sizes: JSON of `{stem: [width, height]}`; by default, the sibling directory `images` is read.
        allow_missing: Count an image without a result file as one without detections.
    """
    annotation_files = _list_text_files(annotations)
    stems = list(annotation_files)
    with open_results_directory(results) as directory:
        result_files = _list_text_files(directory)
        if all(stem.startswith(DOTA_FILE_PREFIX) for stem in result_files):
            raise UserError(f"{results} has DOTA's files. Specify the data set's root with --data, not --annotations.")
        notes = list(check_pairing(stems, result_files.keys(), directory, allow_missing))
        table = _read_table(annotation_files, annotations, sizes)
        detections = read_result_files(stems, result_files)
    submission = Submission(table, detections, [*notes, *check_rows(stems, detections)])
    return submission.with_agreement_notes(results, Agreement.measure(table, detections))


@contextmanager
def open_results_directory(path: Path) -> Iterator[Path]:
    """Yield `path`, or the directory of the extracted text files if it is a `.zip` file."""
    if not (is_zip_path(path) and path.is_file()):
        yield path
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = _extract_text_files(path, Path(temporary_directory))
        try:
            yield directory
        except UserError as error:
            raise UserError(str(error).replace(temporary_directory, str(path))) from None


def read_result_files(stems: Sequence[str], result_files: Mapping[str, Path]) -> list[Detections]:
    """An image without a file has no detections."""
    detections, detection_count = [], 0
    for stem in track_progress(stems, "Reading results"):
        detections.append(read_detections(result_files[stem]) if stem in result_files else Detections.empty())
        detection_count += len(detections[-1])
        if detection_count > MAX_DETECTIONS:
            raise create_detection_limit_error(result_files[stem].parent, MAX_DETECTIONS)
    return detections


def create_detection_limit_error(path: Path, limit: int) -> UserError:
    return UserError(f"{path} has more than {limit:,} detections. Keep only the highest-scoring ones of each image.")


def read_detections(path: Path) -> Detections:
    """One result file, in file order. Categories 0 and 11 become the labels -1 and 10, of no class."""
    rows = visdrone.read_rows(path)
    if (rows[:, 2:4] < 0).any():
        raise UserError(f"{path} has a box of negative size. Rows must begin with left,top,width,height.")
    return Detections(convert_xywh_to_xyxy(rows[:, :4]), rows[:, 4], rows[:, 5].astype(np.int64) - 1)


def _extract_text_files(archive_path: Path, output_directory: Path) -> Path:
    """Returns the deepest directory that contains all of them."""
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = [member for member in archive.infolist() if member.filename.lower().endswith(".txt")]
            if sum(member.file_size for member in members) > MAX_RESULTS_BYTES:
                raise UserError(f"{archive_path} expands to more than the limit of {MAX_RESULTS_BYTES // MEGABYTE} MB.")
            archive.extractall(output_directory, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{archive_path} cannot be extracted ({error}). Create or copy it again.") from error
    files = list_images(output_directory, recursive=True, suffixes={".txt"})
    return Path(os.path.commonpath([file.parent for file in files] or [output_directory]))


def _list_text_files(directory: Path) -> dict[str, Path]:
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory. Specify the directory with one .txt file for each image.")
    files = {file.stem: file for file in list_children(directory) if file.suffix.lower() == ".txt"}
    if not files:
        raise UserError(f"{directory} contains no .txt file. Specify the directory with one for each image.")
    return files


def check_pairing(
    stems: Sequence[str], result_stems: Collection[str], results: Path, allow_missing: bool
) -> Iterator[str]:
    """Raise `UserError` if `result_stems` do not cover `stems`, and yield a note on any other mismatch."""
    missing = [stem for stem in stems if stem not in result_stems]
    if len(missing) == len(stems):
        raise UserError(
            f"no file in {results} is named like an annotation file, such as {stems[0]}.txt. "
            "Check that both directories are for the same split."
        )
    if missing and not allow_missing:
        raise UserError(
            f"{results} has no result file for {_summarise_stems(missing)}. Finish the detector's run or, if it writes "
            "no file for an image without detections, add --allow-missing."
        )
    if missing:
        yield f"There is no result file for {_summarise_stems(missing)}, so every object there is a false negative."
    if extra_stems := sorted(set(result_stems).difference(stems)):
        yield f"There is no annotation file for {_summarise_stems(extra_stems)}, so those results are not scored."


def _read_table(files: dict[str, Path], directory: Path, sizes_file: Path | None) -> BoxTable:
    _check_are_annotations(files.values())
    stems = list(files)
    sizes_source = sizes_file or _find_image_directory(directory)
    sizes = _read_sizes_file(sizes_source, stems) if sizes_file else _read_image_sizes(sizes_source, stems)
    table = visdrone.read_annotation_table(list(files.values()), list(files.values()), sizes)
    is_outside = find_invalid_objects(table)["outside the image"]
    if is_outside.sum() > MAX_OUTSIDE_FRACTION * len(is_outside):
        image_index = table.image_indices[is_outside.argmax()]
        width, height = sizes[image_index]
        raise UserError(
            f"{is_outside.sum():,} of {len(is_outside):,} annotated boxes are outside the sizes from {sizes_source}, "
            f"where {stems[image_index]} is {width} wide and {height} high. "
            "Specify --sizes with the [width, height] at which the images were annotated."
        )
    return table


def _check_are_annotations(files: Collection[Path]) -> None:
    """Swapped directories would parse without error. Only the first non-empty file is checked."""
    for file in files:
        scores = visdrone.read_rows(file)[:, 4]
        if not np.isin(scores, (0, 1)).all():
            raise UserError(
                f"{file} has scores other than 0 and 1, as a result file does. "
                "Check that --annotations and --results are not swapped."
            )
        if len(scores):
            return


def _find_image_directory(annotations: Path) -> Path:
    # The images may be beside a symbolic link or beside its target.
    for directory in (annotations.absolute(), annotations.resolve()):
        if (images := directory.parent / "images").is_dir():
            return images
    raise UserError(
        f"scoring needs the images' sizes, and there is no directory 'images' beside {annotations}. "
        'Specify --sizes, a JSON file such as {"stem": [width, height]}.'
    )


def _read_image_sizes(directory: Path, stems: Sequence[str]) -> list[Sequence[int]]:
    images = {image.stem: image for image in list_images(directory)}
    if missing := [stem for stem in stems if stem not in images]:
        raise UserError(
            f"{directory} has no image for {_summarise_stems(missing)}. Restore the images or specify --sizes."
        )
    return [read_image_size(images[stem]) for stem in track_progress(stems, "Reading image sizes")]


def _read_sizes_file(path: Path, stems: Sequence[str]) -> list[Sequence[int]]:
    format_hint = 'Write it as {"stem": [width, height]}, with positive integers.'
    try:
        sizes = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON ({error}). {format_hint}") from None
    if invalid_stems := [stem for stem in stems if not (isinstance(sizes, dict) and _is_valid_size(sizes.get(stem)))]:
        raise UserError(f"{path} has no usable size for {_summarise_stems(invalid_stems)}. {format_hint}")
    return [sizes[stem] for stem in stems]


def _is_valid_size(size: object) -> bool:
    return (
        isinstance(size, list)
        and len(size) == 2
        and all(type(side) in (int, float) and 0 < side <= MAX_COORDINATE and side % 1 == 0 for side in size)
    )


def check_rows(stems: Sequence[str], detections: Sequence[Detections]) -> Iterator[str]:
    unsorted_stems = [stem for stem, rows in zip(stems, detections, strict=True) if (np.diff(rows.scores) > 0).any()]
    if unsorted_stems:
        yield (
            f"The rows for {_summarise_stems(unsorted_stems)} are not in descending score. Like the official "
            "toolkit, the visdrone protocol caps detections in file order: sort the rows before you submit them."
        )
    labels = np.concatenate([rows.labels for rows in detections])
    if count := (labels < 0).sum():
        yield (
            f"Category 0 is an ignored region and is not scored, yet {count:,} of the rows have it. "
            "If the detector numbers its classes from 0, add 1 to every category."
        )
    scores = np.concatenate([rows.scores for rows in detections])
    if ((scores < 0) | (scores > 1)).any():
        yield "Some scores are outside 0 to 1, where P, R and F1 are not defined."


def _summarise_stems(stems: Sequence[str]) -> str:
    return stems[0] if len(stems) == 1 else f"{stems[0]} and {len(stems) - 1:,} more"
