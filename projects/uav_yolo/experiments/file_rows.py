"""The rows of a table that are not trained for it: existing weights, and any detector's results."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_yolo.core.detection_limits import apply_overrides, list_standard_overrides
from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import write_json
from uav_yolo.core.suppression import Suppression
from uav_yolo.core.work_dir import WorkDir
from uav_yolo.datasets.table import BoxTable
from uav_yolo.evaluation.protocols import score, score_tiny_objects
from uav_yolo.evaluation.result_files import read_results
from uav_yolo.experiments.differences import list_test_settings
from uav_yolo.experiments.fingerprints import FingerprintedDataset
from uav_yolo.weights.paths import resolve_weights_path

WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".onnx")
RESULTS_SUFFIXES = (".json", ".zip")
# The lowest score of a complete file is a little above its floor.
_MAX_UNREPORTED_SCORE_FLOOR = 5 * Suppression.score_thr
# A file was capped if this fraction of its images, and several of them, have the same, highest number of detections.
_MIN_CAPPED_FRACTION, _MIN_CAPPED_IMAGE_COUNT = 0.1, 3


class FileScores(NamedTuple):
    """One split's scores. The fields are the keys of a stored file.

    Attributes:
        settings: As `differences.list_settings` names them, where they are known.
        model_name: The config that weights were trained with.
    """

    scores: dict[str, dict]
    settings: Mapping[str, object]
    model_name: str = ""
    notes: Sequence[str] = ()


def find_row_file(name: str) -> Path | None:
    """The weights or results that a table's argument names; None for a config."""
    path = resolve_weights_path(name)
    if path.suffix.lower() in (*WEIGHTS_SUFFIXES, *RESULTS_SUFFIXES):
        if not path.is_file():
            raise UserError(f"There is no file {path}. Check the path.")
        return path
    if not path.is_dir():
        return None
    return WorkDir(path).best if WorkDir(path).best.is_file() else path


class ResultsRow:
    """Scored whenever the table is shown, on the split that has its images."""

    def __init__(self, path: Path, data: FingerprintedDataset) -> None:
        split, submission = read_results(path, data.dataset)
        table, detections = submission.table, submission.detections
        self.qualifiers = ["results file", *submission.qualifiers]
        notes = [f"{path} is scored as it is, on the {split} split.", *submission.notes]
        scores = _add_tiny_objects(score(table, detections, file_order=True), table, detections)
        limits = _infer_score_floor(detections) | _infer_cap(detections)
        self._scores_by_split = {split: FileScores(scores, limits, notes=[" ".join(notes)])}

    def read_scores(self, split: str) -> FileScores | None:
        return self._scores_by_split.get(split)


class WeightsRow:
    """Scored by `--run`, and stored under a digest of the file and `imgsz`."""

    qualifiers = ("weights file",)

    def __init__(self, path: Path, data: FingerprintedDataset, runs_directory: Path, imgsz: int | None) -> None:
        self.path = path
        self.data = data
        self.runs_directory = runs_directory
        self.imgsz = imgsz

    @cached_property
    def directory(self) -> Path:
        digest = hashlib.sha256(self.path.read_bytes() + str(self.imgsz).encode()).hexdigest()[:10]
        return self.runs_directory / f"{re.sub(r'\W+', '_', self.path.stem)}-{digest}"

    def read_scores(self, split: str) -> FileScores | None:
        """None if they are missing or corrupt."""
        if split not in self.data.dataset.splits:
            return None
        try:
            return FileScores(**json.loads(self._get_scores_path(split).read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            return None

    def measure_scores(self, split: str, device_name: str | None) -> None:
        from uav_yolo.evaluation.scoring import evaluate_weights

        evaluation = evaluate_weights(
            self.path, self.data.dataset, split, imgsz=self.imgsz, device=device_name, standard_limits=True
        )
        card = evaluation.card
        model_config = apply_overrides(card.model, list_standard_overrides(card.model))
        settings = {"image size": evaluation.imgsz, **list_test_settings(model_config)}
        if self.path.suffix.lower() == ".onnx":  # An end-to-end graph has its cap as a constant.
            settings |= _infer_cap(evaluation.detections)
        scores = _add_tiny_objects(evaluation.scores, evaluation.table, evaluation.detections)
        write_json(self._get_scores_path(split), FileScores(scores, settings, card.name)._asdict())

    def _get_scores_path(self, split: str) -> Path:
        return self.directory / f"{split}-{self.data.compute_digest(split, with_angles=True)}.json"


def _add_tiny_objects(scores: dict[str, dict], table: BoxTable, detections: Sequence[Detections]) -> dict[str, dict]:
    return scores | {"coco": scores["coco"] | score_tiny_objects(table, detections)}


def _infer_score_floor(detections: Sequence[Detections]) -> dict[str, object]:
    """Empty unless the detections evidently have a higher floor than ours."""
    scores = Detections.concatenate(detections).scores
    is_higher = len(scores) and scores.min() > _MAX_UNREPORTED_SCORE_FLOOR
    return {"lowest score": float(f"{scores.min():.2g}")} if is_higher else {}


def _infer_cap(detections: Sequence[Detections]) -> dict[str, object]:
    """Empty unless the detections evidently have a lower cap than ours."""
    counts = np.array([len(rows) for rows in detections])
    is_capped = (counts == counts.max()).sum() >= max(_MIN_CAPPED_FRACTION * len(counts), _MIN_CAPPED_IMAGE_COUNT)
    return {"detection cap": int(counts.max())} if is_capped and 0 < counts.max() < Suppression.max_per_img else {}
