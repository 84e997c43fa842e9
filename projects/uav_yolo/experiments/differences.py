"""How the settings of a table's rows differ from one another, apart from their networks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from uav_yolo.core.configs import RECIPE_DIRECTORY
from uav_yolo.core.detection_limits import apply_overrides, get_detection_cap, get_nms_threshold, get_score_floor
from uav_yolo.core.suppression import Suppression
from uav_yolo.experiments.runs import Run

if TYPE_CHECKING:
    from mmengine.config import Config

STANDARD_LIMITS = {"score floor": Suppression.score_thr, "detection cap": Suppression.max_per_img}
# The first is a setting of its own, and the others change only the speed.
_IGNORED_KEYS = ("train_cfg.max_epochs", "train_cfg.capture", "train_cfg.compile")
_MAX_NAMED_KEY_COUNT = 3


def list_settings(run: Run, has_standard_limits: bool) -> dict[str, object]:
    """The settings that every run has, by display name. `has_standard_limits` is False until it is rescored."""
    config, model_config = run.config, run.mmengine_config.model
    if has_standard_limits:
        model_config = apply_overrides(model_config, run.limit_overrides)
    return {
        "recipe": config.recipe or "of its config",
        "epochs": config.epochs,
        "image size": config.imgsz,
        "batch size": config.batch_size,
        **list_test_settings(model_config),
    }


def list_test_settings(model_config: Mapping) -> dict[str, object]:
    return {
        "score floor": get_score_floor(model_config),
        "detection cap": get_detection_cap(model_config),
        "NMS IoU": get_nms_threshold(model_config) or "none",
    }


def find_common_settings(settings_by_row: Sequence[Mapping[str, object]]) -> dict[str, object]:
    """The most frequent value of each setting. The earlier row wins a tie."""
    names = dict.fromkeys(name for settings in settings_by_row for name in settings)
    return {name: Counter(settings[name] for settings in settings_by_row).most_common(1)[0][0] for name in names}


def format_settings(settings: Mapping[str, object], common_settings: Mapping[str, object] = {}) -> list[str]:
    """The settings that differ from `common_settings`."""
    return [f"{name} {value}" for name, value in settings.items() if value != common_settings.get(name)]


def list_recipe_changes(run: Run, all_runs: Sequence[Run]) -> list[str]:
    """What the run's config adds to its recipe or changes in it, apart from `--cfg-options`, which all runs share."""
    from uav_yolo.openmmlab.pretraining import uses_pretrained_weights

    config, recipe = run.mmengine_config, _find_recipe(run, all_runs)
    changes = _describe_section(run, recipe, "train_cfg")
    if config.get("is_stock"):
        changes.append(f"{config.optim_wrapper.optimizer.type} at lr {config.optim_wrapper.optimizer.lr:g}")
    else:
        changes += _describe_section(run, recipe, "optim_wrapper")
    if config.train_dataloader.dataset.get("pipeline"):
        changes.append("own augmentation")
    changes += [f"own {key}" for key in ("param_scheduler", "custom_hooks") if config.get(key)]
    if run.config.load_from:
        changes.append(f"from {run.config.load_from.name}")
    if uses_pretrained_weights(config.model):
        changes.append("pretrained")
    return changes


def _find_recipe(run: Run, all_runs: Sequence[Run]) -> Config:
    """The shipped recipe that the run names, or else the config of the first run with the same name."""
    from uav_yolo.openmmlab.configs import load_config

    if (path := RECIPE_DIRECTORY / f"{run.config.recipe}.py").is_file():
        return load_config(path)
    return next(other for other in all_runs if other.config.recipe == run.config.recipe).mmengine_config


def _describe_section(run: Run, recipe: Config, section: str) -> list[str]:
    actual, expected = (dict(_flatten(config[section], section)) for config in (run.mmengine_config, recipe))
    shared_keys = [*_IGNORED_KEYS, *run.config.options.cfg_options]
    if run.mmengine_config.get("is_stock"):
        shared_keys.append("train_cfg.schedule.warmup_bias_lr")  # It belongs to the optimiser, which is named.
    changed_keys = [
        key
        for key in expected | actual
        if actual.get(key) != expected.get(key) and not any(f"{key}.".startswith(f"{name}.") for name in shared_keys)
    ]
    if len(changed_keys) > _MAX_NAMED_KEY_COUNT:
        return [f"own {section}"]
    # `type` alone would not say of what.
    return [f"{key.removesuffix('.type').rpartition('.')[2]} {actual.get(key)}" for key in changed_keys]


def _flatten(node: object, dotted_key: str) -> Iterator[tuple[str, object]]:
    if isinstance(node, Mapping):
        for key, value in node.items():
            yield from _flatten(value, f"{dotted_key}.{key}")
    else:
        yield dotted_key, list(node) if isinstance(node, tuple) else node
