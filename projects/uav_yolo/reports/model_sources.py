"""The work dirs and weights files that a report is given: their cards, training history, data and labels."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from uav_yolo.core.errors import UserError
from uav_yolo.core.work_dir import WorkDir
from uav_yolo.core.zoo import get_model_name
from uav_yolo.weights.card import ModelCard, read_card
from uav_yolo.weights.paths import resolve_weights_path


class ModelSource(NamedTuple):
    """`path` is a work dir or a weights file. The latter has no `history` and no `data_root`."""

    path: Path
    weights: Path
    card: ModelCard
    history: Sequence[dict] = ()
    planned_epochs: int = 0
    data_root: Path | None = None


def read_model_sources(paths: Sequence[Path]) -> list[ModelSource]:
    """One source for each distinct path. `default` is the shipped weights."""
    distinct_paths = {path.resolve(): path for path in map(resolve_weights_path, paths)}
    return [_read_model_source(path) for path in distinct_paths.values()]


def find_common_data_root(sources: Sequence[ModelSource]) -> Path:
    roots = list(dict.fromkeys(source.data_root for source in sources if source.data_root))
    if not roots:
        raise UserError("A weights file does not record the path of its data. Specify a labelled data set with --data.")
    if len(roots) > 1:
        raise UserError(f"The runs used different data, {roots[0]} and {roots[1]}. Specify one for all with --data.")
    if not roots[0].exists():
        raise UserError(f"The runs' data, {roots[0]}, no longer exists. Specify its path with --data.")
    return roots[0]


def create_unique_labels(sources: Sequence[ModelSource]) -> list[str]:
    """The first that are unique of: the model names, those with seeds, the file names, and the paths."""
    model_names = [get_model_name(source.card.name) for source in sources]
    have_seeds = all("seed" in source.card.recipe for source in sources)
    names_with_seeds = [
        f"{name} (seed {source.card.recipe['seed']})" if have_seeds and model_names.count(name) > 1 else name
        for name, source in zip(model_names, sources, strict=True)
    ]
    file_names = [source.path.resolve().name for source in sources]
    paths = [str(source.path) for source in sources]
    candidates = model_names, names_with_seeds, file_names, paths
    return next(labels for labels in candidates if len(set(labels)) == len(labels))


def _read_model_source(path: Path) -> ModelSource:
    if path.suffix.lower() == ".onnx":
        raise UserError(f"Reports need PyTorch weights. Specify the .safetensors file that {path} was exported from.")
    if path.is_file():
        from uav_yolo.weights.files import read_weights

        return ModelSource(path, path, read_weights(path).card)
    work_dir = WorkDir(path)
    if not work_dir.best.is_file():
        raise UserError(f"{path} is neither a weights file nor a work dir with {work_dir.best.name}. Check the path.")
    card = read_card(work_dir.best)
    if not work_dir.record.is_file():
        return ModelSource(path, work_dir.best, card)
    try:
        record = json.loads(work_dir.record.read_bytes())
        return ModelSource(path, work_dir.best, card, record["history"], record["epochs"], Path(record["data_root"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{work_dir.record} is corrupt. Specify {work_dir.best} instead, with --data.") from error
