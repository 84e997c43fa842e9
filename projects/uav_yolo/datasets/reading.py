"""Opening a data set in whichever supported format it has."""

import shlex
from contextlib import suppress
from pathlib import Path

import numpy as np

from uav_yolo.core.class_names import find_near_spellings
from uav_yolo.core.errors import UserError
from uav_yolo.core.terminal import error_console
from uav_yolo.datasets.findings import INVALID_LABELS, Findings
from uav_yolo.datasets.formats import coco, cvat, dota, sequences, visdrone, voc, yolo
from uav_yolo.datasets.formats.directories import (
    find_subdirectory,
    list_children,
    list_dataset_images,
    list_subdirectories,
)
from uav_yolo.datasets.formats.source import EMPTY_ANNOTATION, Source, build_table, stack_annotations
from uav_yolo.datasets.formats.splits import CHALLENGE_SPLIT, infer_split
from uav_yolo.datasets.formats.yolo_yaml import YAML_SUFFIXES, read_data_yaml
from uav_yolo.datasets.plausibility import check_pixel_coordinates, find_misspelt_classes
from uav_yolo.datasets.table import BoxTable

# A directory may have its labels in several formats. Changing this order changes which of them users train on.
_RECOGNISERS = (
    sequences.recognise_visdrone,
    dota.recognise_by_content,
    visdrone.recognise,
    yolo.recognise,
    coco.recognise,
    dota.recognise,
    sequences.recognise_uavdt,
    voc.recognise_drone_vehicle,
    cvat.recognise,
    voc.recognise,
)
_MAX_NESTING_DEPTH = 2
_HOLDOUT_BLOCK_COUNT = 20


class DataSet:
    """A data set's classes and splits. Files are parsed when first needed, and nothing is written.

    Attributes:
        root: The data set's directory.
        source: The reader of its format, which knows the splits as they are on disk.
        uses_holdout: Whether "val" is held out of the only split on disk; see `compute_holdout_mask`.
        splits: Those of "train", "val" and "test" that have labels.
        challenge_directory: The directory of unlabelled test images, which `read` calls `CHALLENGE_SPLIT`, or None.
    """

    def __init__(self, root: Path, source: Source) -> None:
        self.root = root
        self.source = source
        self.uses_holdout = source.allows_holdout and source.splits == ("train",)
        self.splits = ("train", "val") if self.uses_holdout else source.splits
        self.challenge_directory = _find_challenge_directory(root, source)
        self._tables: dict[str, BoxTable] = {}
        self._inspections: dict[str, tuple[BoxTable, Findings]] = {}

    @property
    def format(self) -> str:
        return self.source.format

    @property
    def classes(self) -> tuple[str, ...]:
        return self.source.classes

    @property
    def validation_split(self) -> str:
        """The split to score on while training: "val", or "test" where there is only that."""
        return "test" if "val" not in self.splits and "test" in self.splits else "val"

    def read(self, split: str) -> BoxTable:
        """Read one split, and cache it. Its warnings are printed once, to stderr.

        Raises:
            UserError: The split does not exist or is empty, or a file of it is corrupt or ambiguous.
        """
        if split not in self._tables:
            self._check_split_exists(split)
            is_held_out = self.uses_holdout and split != CHALLENGE_SPLIT
            self._tables |= self._read_holdout_splits() if is_held_out else {split: self._read_source_split(split)}
        return self._tables[split]

    def inspect_split(self, split: str) -> tuple[BoxTable, Findings]:
        """Return the valid part of `CHALLENGE_SPLIT` or of one of `source.splits`, with its errors and warnings."""
        if split not in self._inspections:
            findings = Findings()
            table = stack_annotations(self.classes, [], [], [])
            with findings.catch_error("splits that cannot be read"):
                table = self._read_table(split, findings)
                if not len(table) and not findings.errors:
                    example = f" ({findings[0].kind}: {findings[0].detail})" if findings else ""
                    raise UserError(f"The {split} split of {self.root} has no labelled images{example}.")
            with findings.catch_error(INVALID_LABELS):
                check_pixel_coordinates(table)
            if self.uses_holdout and split == "train":
                self._report_unused_val_directories(table, findings)
            self._inspections[split] = table, findings
        table, findings = self._inspections[split]
        return table, Findings(findings)

    def _report_unused_val_directories(self, train_table: BoxTable, findings: Findings) -> None:
        for directory in list_subdirectories(self.root):
            if infer_split(directory.name) == "val" and set(list_dataset_images(directory)) - set(train_table.images):
                findings.add_warning("validation directories without labels (not used)", directory)

    def _check_split_exists(self, split: str) -> None:
        if split == CHALLENGE_SPLIT and not self.challenge_directory:
            raise UserError(
                f"{self.root} has no unlabelled test images, such as VisDrone2019-DET-test-challenge/images."
            )
        if split not in (*self.splits, CHALLENGE_SPLIT):
            hint = f" To download it, run: {_format_download_command(self.root)}" if self.format == "VisDrone" else ""
            alternatives = " and ".join(self.splits) or f"the unlabelled split {CHALLENGE_SPLIT}"
            raise UserError(f"{self.root} has no labelled {split} split, only {alternatives}.{hint}")

    def _read_table(self, split: str, findings: Findings) -> BoxTable:
        if split == CHALLENGE_SPLIT and self.challenge_directory:
            images = list_dataset_images(self.challenge_directory)
            return build_table(self.classes, images, lambda *_: EMPTY_ANNOTATION, findings)
        return self.source.read(split, findings)

    def _read_source_split(self, split: str) -> BoxTable:
        table, findings = self.inspect_split(split)
        if split != "train" and "train" in self.splits:
            if self.source.splits_may_overlap:
                self._report_training_images(table, findings)
            # The training split is parsed only if a misspelling is possible.
            if find_near_spellings(table.list_used_classes(), self.classes):
                findings += find_misspelt_classes(self.inspect_split("train")[0], table, split)
        self._report_findings(findings, split)
        return table

    def _report_training_images(self, table: BoxTable, findings: Findings) -> None:
        with suppress(UserError):  # Scoring needs no training split, so its errors are ignored.
            train_images = set(self.source.find_images("train", Findings()))
            for image in table.images:
                if image in train_images:
                    findings.add_warning("images that are also trained on, which inflates scores", image)

    def _read_holdout_splits(self) -> dict[str, BoxTable]:
        table = self._read_source_split("train")
        if len(table) < 2:
            raise UserError(f"{self.root} has one image. Training and validation need at least one each.")
        train_table, val_table = split_holdout(table)
        self._report_findings(find_misspelt_classes(train_table, val_table, "val"), "val")
        error_console.print(
            f"{self.root} has no validation split, so {len(val_table)} of its {len(table)} images "
            "are held out of training and used for scoring."
        )
        return {"train": train_table, "val": val_table}

    def _report_findings(self, findings: Findings, split: str) -> None:
        """Raise the first error, or print the warnings."""
        if errors := findings.errors:
            command = f"uav-yolo data check {shlex.quote(str(self.root))}"
            remainder_hint = f"\nTo see this and {len(errors) - 1} more, run: {command}" if len(errors) > 1 else ""
            raise UserError(errors[0].detail + remainder_hint)
        for kind, group in findings.group_by_kind().items():
            error_console.print(f"warning: {split} split: {kind}: {len(group)}, such as {group[0].detail}")


def _find_challenge_directory(root: Path, source: Source) -> Path | None:
    for directory in list_subdirectories(root) if source.splits else [root]:
        name = directory.resolve().name.lower()
        if infer_split(name) == "test" and ("challenge" in name or "test" not in source.splits):
            image_directory = find_subdirectory(directory, ["images", f"{name}/images"])
            if image_directory and list_children(image_directory):
                return image_directory
    return None


def split_holdout(table: BoxTable) -> tuple[BoxTable, BoxTable]:
    """Divide a table of at least two images into a training and a validation split."""
    is_val = compute_holdout_mask(len(table))
    name_order = np.argsort([str(image) for image in table.images])
    return table.select_images(name_order[~is_val]), table.select_images(name_order[is_val])


def compute_holdout_mask(image_count: int) -> np.ndarray:
    """Mark the validation images among `image_count` images in name order: every fifth of 20 contiguous blocks.

    Consecutive frames of a flight are near-duplicates, so holding out single images would inflate the score.
    """
    block_count = min(image_count, _HOLDOUT_BLOCK_COUNT)
    block_indices = np.arange(image_count) * block_count // image_count
    # Counting from the last block holds out at least one.
    return (block_count - 1 - block_indices) % 5 == 0


def open_dataset(root: Path | str) -> DataSet:
    """Recognise the data set in the directory `root`, or the one that a YOLO `data.yaml` describes.

    Raises:
        UserError: There is no data set there, or there are several.
    """
    root = Path(root).expanduser()
    if root.is_file():
        if root.suffix.lower() not in YAML_SUFFIXES:
            raise UserError(f"{root} is a file. Pass the data set's directory; extract it first if it is an archive.")
        return DataSet(root.parent, yolo.Yolo(read_data_yaml(root)))
    if not list_children(root):
        state = "is empty" if root.is_dir() else "does not exist"
        raise UserError(
            f"{root} {state}. Pass your data set's directory, or download VisDrone: {_format_download_command(root)}"
        )
    # Archives often nest a data set one or two directories deep, as in VOCdevkit/VOC2012.
    directories, visited_directories = [root], []
    for _ in range(_MAX_NESTING_DEPTH + 1):
        datasets = [DataSet(directory, source) for directory in directories if (source := _recognise_source(directory))]
        if len(datasets) > 1:
            raise UserError(
                f"{root} contains several data sets. Pass one, such as {datasets[0].root} or {datasets[1].root}."
            )
        if datasets:
            return datasets[0]
        visited_directories += directories
        directories = [child for directory in directories for child in list_subdirectories(directory)]
    for directory in visited_directories:
        yolo.check_missing_class_file(directory)
    raise UserError(
        f"{root} contains no labels in a known format. Expected VisDrone (SPLIT/annotations/*.txt), YOLO "
        "(data.yaml or classes.txt), COCO (annotations/*.json), Pascal VOC or UAV-ROD (annotations/*.xml), "
        "DOTA (labelTxt/*.txt), CVAT (annotations.xml), DroneVehicle or UAVDT (frames and GT/*_gt_whole.txt). "
        f"To download VisDrone, run: {_format_download_command(root)}"
    )


def _recognise_source(directory: Path) -> Source | None:
    for recognise in _RECOGNISERS:
        if source := recognise(directory):
            return source
    return None


def _format_download_command(root: Path) -> str:
    """Return the command that downloads VisDrone, with `--out root` if the name of `root` suits that."""
    name = root.name.lower()
    is_visdrone_root = "visdrone" in name and not infer_split(name)
    return "uav-yolo data get visdrone" + (f" --out {shlex.quote(str(root))}" if is_visdrone_root else "")
