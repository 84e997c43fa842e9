"""`uav_yolo.train` and `uav_yolo.evaluate`. Their arguments are the options of `uav-yolo train` and `test`."""

import dataclasses
import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from mmengine.hooks import Hook

from uav_yolo.core.configs import list_shipped_configs
from uav_yolo.core.detection_limits import list_cap_overrides
from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional
from uav_yolo.core.terminal import error_console
from uav_yolo.core.work_dir import WorkDir, get_default_work_dir
from uav_yolo.datasets.dataset import share_dataset
from uav_yolo.datasets.reading import DataSet, open_dataset
from uav_yolo.datasets.table import trainable
from uav_yolo.evaluation.config_check import check_weights_match_config
from uav_yolo.evaluation.metric import ProtocolMetric, group_by_protocol
from uav_yolo.evaluation.protocols import score
from uav_yolo.evaluation.scoring import Evaluation, evaluate_weights
from uav_yolo.inference.detector import get_default_conf
from uav_yolo.openmmlab.configs import find_user_keys, load_config
from uav_yolo.openmmlab.launchers import is_main_process, select_process_device, validate_launcher
from uav_yolo.openmmlab.process_state import preserve_process_state
from uav_yolo.training.automatic_settings import MEASURED_IMGSZ, RunInputs
from uav_yolo.training.errors import translate_batch_errors, translate_config_errors
from uav_yolo.training.hooks.progress import ProgressHook
from uav_yolo.training.preflight import check_weights_will_load
from uav_yolo.training.resuming import lock_work_dir, resolve_checkpoint_path, select_checkpoint
from uav_yolo.training.run_config import RunConfig, RunOptions, resolve_run_config
from uav_yolo.training.runner import DetectionRunner
from uav_yolo.training.validation import DetectorTestLoop, DetectorValLoop
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.files import is_openmmlab_checkpoint, read_checkpoint, read_weights
from uav_yolo.weights.paths import resolve_weights_path
from uav_yolo.weights.sppf_configs import lacks_sppf_activation
from uav_yolo.weights.training_scale import measure_scale

type PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainingRun:
    """The results of `train`.

    Attributes:
        weights: The averaged weights with the best validation score.
        checkpoint: The state after the last epoch, which `resume` continues.
    """

    work_dir: Path
    weights: Path
    checkpoint: Path

    @property
    def scores(self) -> dict[str, dict]:
        """`{protocol: {metric: fraction}}` of `weights` on the validation split."""
        return json.loads(WorkDir(self.work_dir).metrics.read_bytes())


def train(
    config: PathLike,
    data: PathLike | None = None,
    *,
    epochs: int | None = None,
    minutes: float | None = None,
    imgsz: int | None = None,
    batch_size: int | None = None,
    weights: PathLike | None = None,
    pretrained: bool | None = None,
    oriented: bool | None = None,
    work_dir: PathLike | None = None,
    resume: bool | PathLike = False,
    device: str | None = None,
    seed: int | None = None,
    recipe: str | None = None,
    auto_scale_lr: bool | None = None,
    amp: bool | None = None,
    capture: bool | None = None,
    tensorboard: bool | None = None,
    launcher: str = "none",
    cfg_options: Mapping[str, object] | None = None,
    hooks: Sequence[Hook] = (),
    verbose: bool = True,
    start_time: float | None = None,
) -> TrainingRun:
    """Train a model. An argument left at None keeps the config's value, or that of the run being resumed.

    Args:
        config: A config's path, or a name from `uav-yolo models`.
        data: The root of a data set in any supported format.
        minutes: Fit the whole call into this time. With `epochs`, the run ends at whichever limit is first.
        weights: Weights to fine-tune, or "default" for the shipped ones. A resumed run ignores them.
        pretrained: False downloads no pretrained backbone, and trains the stages that the config freezes.
        oriented: Give an anchor-free YOLO an angle. Default: only if `weights` and the labels are oriented.
        resume: A checkpoint or a work dir, or True for the checkpoint in `work_dir` if there is one.
        auto_scale_lr: Multiply the learning rate by the total batch size over `auto_scale_lr.base_batch_size`.
        cfg_options: Dotted config keys and their values, such as `{"train_cfg.val_interval": 10}`.
        hooks: MMEngine hooks in addition to the config's.
        verbose: Whether to print the progress and each validation's scores.
        start_time: The value of `time.monotonic` from which `minutes` is counted. Default: that of the call.

    Raises:
        UserError: An argument, a setting or the data is invalid. The message names it.
    """
    start_time = time.monotonic() if start_time is None else start_time
    validate_launcher(launcher)
    base_config = load_config(Path(config))
    options = RunOptions(
        data=data,
        imgsz=imgsz,
        epochs=epochs,
        minutes=minutes,
        batch_size=batch_size,
        seed=seed,
        recipe=recipe,
        oriented=oriented,
        pretrained=pretrained,
        auto_scale_lr=auto_scale_lr,
        amp=amp,
        capture=capture,
        tensorboard=tensorboard,
        device=device,
        launcher=launcher,
        cfg_options=dict(cfg_options or {}),
    )
    configured_work_dir = options.cfg_options.get("work_dir", base_config.get("work_dir"))
    files, checkpoint = _locate_run(Path(base_config.filename).stem, work_dir, configured_work_dir, resume, launcher)
    if checkpoint:
        options = _restore_options(options, checkpoint)
    run_config = resolve_run_config(base_config, options)
    load_from = checkpoint or weights or run_config.load_from

    # Errors that can be detected now must not leave a work dir behind.
    dataset = open_dataset(run_config.data_root)
    is_cpu = select_process_device(device, launcher).type == "cpu"
    if not checkpoint:
        run_config = resolve_run_config(base_config, options, _read_run_inputs(run_config, dataset, weights, is_cpu))
    if base_config.get("is_stock"):
        check_weights_will_load(run_config, dataset.classes)
    if options.tensorboard:
        import_optional("tensorboard")

    overrides = {"work_dir": str(files.path), "resume": bool(checkpoint), "load_from": load_from and str(load_from)}
    with (
        lock_work_dir(files, checkpoint) if is_main_process(launcher) else nullcontext(),
        share_dataset(run_config.data_root, dataset),
        _open_runner(run_config, overrides, hooks, verbose) as runner,
    ):
        with translate_config_errors(run_config.path):
            runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
            _ = runner.train_loop, runner.val_loop  # Reading these properties builds the loops.
        if isinstance(runner.val_loop, DetectorValLoop):
            # The option overrides the scale as it does for `test`, so a table's rows are scored at its stated size.
            runner.val_loop.imgsz = run_config.imgsz if imgsz else None
        if time_budget := runner.train_loop.time_budget:
            time_budget.start_time = start_time
        runner.train()
    return TrainingRun(files.path, files.best, files.last)


def evaluate(
    weights: PathLike = "default",
    data: PathLike | None = None,
    *,
    split: str = "val",
    imgsz: int | None = None,
    tile: bool | None = None,
    tta: bool = False,
    cap: int | None = None,
    device: str | None = None,
    fast: bool | None = None,
    config: PathLike | None = None,
    work_dir: PathLike | None = None,
    launcher: str = "none",
    cfg_options: Mapping[str, object] | None = None,
    hooks: Sequence[Hook] = (),
) -> Evaluation:
    """Score weights under every protocol, by default at the scale and with the tiles that `Detector` uses.

    Args:
        weights: A `.safetensors`, `.pth` or `.onnx` file, or "default" for the shipped weights.
        data: The root of a data set. Default: that of `config`, or of the run that produced the weights.
        imgsz, tile: As `Detector` takes them.
        tta: Merge each image's detections with those of its mirror image.
        cap: Replaces every protocol's limit on detections.
        fast: False computes in float32, where the default is the device's fastest precision.
        config: Builds the model and runs its hooks, evaluators and test pipeline. `launcher`, `cfg_options` and
            `hooks` need one, and `work_dir` keeps its log. With `tile`, `tta` or ONNX it only names the data.

    Raises:
        UserError: An argument, a setting or the data is invalid. The message names it.
    """
    validate_launcher(launcher)
    weights_path = resolve_weights_path(weights)
    options = RunOptions(data=data, imgsz=imgsz, device=device, launcher=launcher, cfg_options=dict(cfg_options or {}))
    # An OpenMMLab checkpoint runs with its config's own test pipeline, not with the converted config.
    checkpoint_config = Path(config) if config and is_openmmlab_checkpoint(weights_path) else None
    is_foreign = weights_path.suffix.lower() == ".onnx" or checkpoint_config is not None
    if config and not is_foreign:
        loaded_weights = read_weights(weights_path)
        card = loaded_weights.card
        options = dataclasses.replace(options, imgsz=imgsz or card.imgsz, oriented=card.oriented)
        options = dataclasses.replace(options, sppf_activation=not lacks_sppf_activation(card.model))
        run_config = resolve_run_config(load_config(Path(config)), options)
        with translate_config_errors(run_config.path):
            check_weights_match_config(loaded_weights, run_config.create_config().model)
    if config and not (is_foreign or tile or tta):
        evaluation = _evaluate_with_runner(
            run_config, weights_path, card, split, imgsz, tile, cap, fast, work_dir, hooks
        )
        if cap and evaluation.detections:
            scores = score(evaluation.table, evaluation.detections, list(evaluation.scores), cap=cap)
            return dataclasses.replace(evaluation, scores=scores)
        return evaluation

    if launcher != "none" or cfg_options or hooks:
        raise UserError(
            "--launcher, --cfg-options and hooks need a CONFIG, and do not apply to --tile, --tta, an ONNX file "
            "or an OpenMMLab checkpoint."
        )
    if config:
        data = resolve_run_config(load_config(Path(config)), options).data_root
    dataset = open_dataset(Path(data) if data else _find_data_root(weights_path))
    with preserve_process_state(), translate_batch_errors():
        settings: dict = dict(imgsz=imgsz, tile=tile, tta=tta, cap=cap, device=device, fast=fast)
        return evaluate_weights(weights_path, dataset, split, config=checkpoint_config, **settings)


def _restore_options(options: RunOptions, checkpoint_path: Path) -> RunOptions:
    card, checkpoint = read_checkpoint(checkpoint_path)
    options = options.with_defaults(checkpoint["options"])
    if options.minutes and not options.epochs and checkpoint.get("time_progress") is None:
        # The run began without a time limit, and its position in the schedule is relative to its epochs.
        return dataclasses.replace(options, epochs=card.recipe["epochs"])
    return options


def _read_run_inputs(
    run_config: RunConfig, dataset: DataSet, weights: PathLike | None, is_cpu: bool
) -> RunInputs | None:
    """None if the training split has no boxes, which building the data set reports."""
    initial_weights = weights or run_config.load_from
    initial_card = read_weights(resolve_weights_path(initial_weights)).card if initial_weights else None
    table, _ = trainable(dataset.read("train"))
    if (data_scale := measure_scale(table, MEASURED_IMGSZ)) is None:
        return None
    if run_config.options.oriented and not table.has_oriented_labels:
        raise UserError(
            f"--oriented needs oriented labels, and every training box of {run_config.data_root} is upright. "
            "Leave out --oriented, or export the labels with their angles."
        )
    user_keys = find_user_keys(run_config.path) if run_config.path else frozenset()
    return RunInputs(data_scale, len(table), is_cpu, user_keys, initial_card, bool(weights), table.has_oriented_labels)


def _locate_run(
    config_stem: str, work_dir: PathLike | None, configured_work_dir: str | None, resume: bool | PathLike, launcher: str
) -> tuple[WorkDir, Path | None]:
    """The work dir of a run, and the checkpoint that it continues."""
    # MMDetection's tools accept "auto" for the bare flag.
    if not resume or resume is True or Path(resume) == Path("auto"):
        resume = bool(resume)
    else:
        resume = resolve_checkpoint_path(Path(resume))
        work_dir = work_dir or resume.parent
    work_dir = work_dir or configured_work_dir
    files = WorkDir(Path(work_dir)) if work_dir else get_default_work_dir(config_stem, bool(resume))
    if isinstance(resume, Path) and not is_main_process(launcher):
        # Rank 0 may have copied the checkpoint into the work dir already, which would look like an earlier run.
        return files, resume
    checkpoint = select_checkpoint(files, resume)
    if resume and not checkpoint and is_main_process(launcher):
        error_console.print(f"{files.path} has no checkpoint, so the run starts from the beginning.")
    return files, checkpoint


def _find_data_root(weights_path: Path) -> Path:
    """The data of the run whose work dir holds the weights, or else that of the shipped config that they name."""
    files = WorkDir(weights_path.parent)
    if weights_path in (files.best, files.last) and files.record.is_file():
        try:
            return Path(json.loads(files.record.read_bytes())["data_root"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{files.record} is corrupt. Name the data set with --data.") from error
    is_onnx = weights_path.suffix.lower() == ".onnx"
    if not is_onnx and (config_path := list_shipped_configs().get(read_weights(weights_path).card.name)):
        return resolve_run_config(load_config(config_path), RunOptions()).data_root
    raise UserError(f"{weights_path} does not record the path of its data. Name the data set with --data.")


def _evaluate_with_runner(
    run_config: RunConfig,
    weights_path: Path,
    card: ModelCard,
    split: str,
    imgsz: int | None,
    tile: bool | None,
    cap: int | None,
    fast: bool | None,
    work_dir: PathLike | None,
    hooks: Sequence[Hook],
) -> Evaluation:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        overrides = {
            "work_dir": str(Path(work_dir, "test")) if work_dir else temporary_directory,
            "load_from": str(weights_path),
            "test_dataloader.dataset.split": split,
        }
        cap_overrides = list_cap_overrides(run_config.create_config().model, cap)
        overrides |= {f"model.{key}": value for key, value in cap_overrides.items()}
        with _open_runner(run_config, overrides, hooks, verbose=True) as runner:
            with translate_config_errors(run_config.path):
                loop = runner.test_loop
            if isinstance(loop, DetectorTestLoop):
                loop.weights_card, loop.tile = card, tile
                loop.imgsz = run_config.imgsz if imgsz else None
                loop.fast = loop.fast if fast is None else fast
            metrics = [metric for metric in loop.evaluator.metrics if isinstance(metric, ProtocolMetric)]
            if not metrics:
                raise UserError("test_evaluator must include ProtocolMetric. List it beside any other metric.")
            scores = group_by_protocol(runner.test())
    dataset = loop.dataloader.dataset
    scales = loop.scales if isinstance(loop, DetectorTestLoop) else []
    detections, conf = metrics[0].detections, get_default_conf(card)
    return Evaluation(dataset.split, dataset.imgsz, dataset.table, detections, scores, conf, scales, card)


@contextmanager
def _open_runner(
    run_config: RunConfig, overrides: Mapping[str, object], hooks: Sequence[Hook], verbose: bool
) -> Iterator[DetectionRunner]:
    """A runner whose changes to the process's global state end with the context."""
    with preserve_process_state(), translate_batch_errors(), ExitStack() as stack:
        with translate_config_errors(run_config.path):
            runner = DetectionRunner.from_run_config(run_config, overrides)
        if verbose:
            hooks = [*hooks, stack.enter_context(ProgressHook(run_config.explanations))]
        for hook in hooks:
            runner.register_hook(hook)
        yield runner
