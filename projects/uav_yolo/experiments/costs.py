"""Each model's size and latency, measured after all training and stored in the directory of its first run."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from uav_yolo.core.errors import UserError
from uav_yolo.core.files import write_json
from uav_yolo.experiments.experiment import Experiment
from uav_yolo.experiments.runs import Run
from uav_yolo.reports.cost import Cost, measure_cost

_COST_FILE_NAME = "cost.json"


class _Model(NamedTuple):
    """`directory` stores the cost. The `custom_imports` of `config_path` register the user's modules."""

    label: str
    weights: Path
    directory: Path
    config_path: Path | None = None
    imgsz: int | None = None


def read_cost(directory: Path) -> Cost | None:
    """None if the file is missing or corrupt."""
    try:
        return Cost(**json.loads((directory / _COST_FILE_NAME).read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return None


def measure_missing_costs(experiment: Experiment, device_name: str | None, log: Callable[[str], None]) -> list[str]:
    """Measure, sequentially, the models without a latency on this device. Returns the error messages."""
    from uav_yolo.device import get_device_name, select_device
    from uav_yolo.openmmlab.configs import load_config

    device, dataset = select_device(device_name), experiment.data.dataset
    errors = []
    for model in _list_models(experiment):
        stored_cost = read_cost(model.directory)
        if stored_cost and stored_cost.device == get_device_name(device):
            continue
        log(f"Timing {model.label}")
        try:
            if model.config_path:
                load_config(model.config_path)
            cost = measure_cost(model.weights, dataset.read(dataset.validation_split).images, device, model.imgsz)
        except (UserError, RuntimeError) as error:
            errors.append(f"{model.directory.name} could not be timed: {error}")
            continue
        # A busy device gives no latency, which must not replace a stored one.
        if cost.ms or not stored_cost:
            write_json(model.directory / _COST_FILE_NAME, cost._asdict())
    return errors


def _list_models(experiment: Experiment) -> Iterator[_Model]:
    """An ONNX file is omitted: it cannot run in PyTorch, so its latency would not be comparable."""
    for row in experiment.plan.rows:
        if run := next(filter(_has_usable_weights, experiment.list_row_runs(row)), None):
            yield _Model(row.label, run.work_dir.best, run.work_dir.path, run.config_path)
    for weights_row in experiment.list_weights_rows():
        if weights_row.directory.exists() and weights_row.path.suffix.lower() != ".onnx":
            yield _Model(str(weights_row.path), weights_row.path, weights_row.directory, imgsz=weights_row.imgsz)


def _has_usable_weights(run: Run) -> bool:
    try:
        return run.is_trained()
    except UserError:
        return False
