"""The papers' recipe, step by step."""

import copy
import math

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from torch import nn

import uav_yolo
import uav_yolo.training
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.training.optim.ema import ModelEMA
from uav_yolo.training.optim.muon import NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS, orthogonalise
from uav_yolo.training.optim.schedule import Schedule
from uav_yolo.training.run_config import RunOptions, resolve_run_config


def build_wrapper(model, **overrides):
    with DefaultScope.overwrite_default_scope("mmyolo"):
        return build_optim_wrapper(model, {**load_config("if_yolo_s").optim_wrapper, **overrides})


def build_seeded_model(name):
    torch.manual_seed(0)
    return build_model(load_config(name).model)


def test_one_step_moves_every_parameter_of_if_yolo():
    model = build_seeded_model("if_yolo_s")
    before = copy.deepcopy(dict(model.named_parameters()))
    # An untrained level predicts boxes 15 strides wide, so each of these finds its anchors at another level.
    rows = torch.tensor([[0, 0, 0, 0, side, side] for side in (60.0, 120, 240, 448)])
    images = torch.randint(256, (1, 3, 448, 448), dtype=torch.uint8)
    wrapper = build_wrapper(model, optimizer=dict(type="SGD", lr=1), max_grad_norm=None)
    model.train_step({"inputs": images, "data_samples": {"bboxes_labels": rows}}, wrapper)
    assert [name for name, parameter in model.named_parameters() if torch.equal(parameter, before[name])] == []


def test_the_optimiser_holds_parameters_of_any_name():
    model = build_seeded_model("aero_yolo_n")
    assert sorted(map(id, build_wrapper(model).parameters)) == sorted(map(id, model.parameters()))


@pytest.mark.parametrize(("name", "dtype"), [("yolov8_n", torch.bfloat16), ("ssdlite_mobilenetv2", torch.float32)])
def test_only_our_own_detectors_get_mixed_precision_by_default(name, dtype, scenes, tmp_path, monkeypatch):
    class StopBeforeTraining(Hook):
        def before_train(self, runner):
            self.dtype, runner.train_loop.stop_training = runner.optim_wrapper.dtype, True

    monkeypatch.setattr("uav_yolo.device.has_native_bfloat16", lambda _: True)
    uav_yolo.train(name, data=scenes, imgsz=64, work_dir=tmp_path, hooks=[hook := StopBeforeTraining()])
    assert hook.dtype == dtype


@pytest.mark.parametrize("constructor", ["RecipeOptimConstructor", "DefaultOptimWrapperConstructor"])
@pytest.mark.parametrize("optimizer_type", ["SGD", "AdamW", "MuonWithAdam"])
def test_per_layer_learning_rates_scale_each_optimisers_own_step(optimizer_type, constructor):
    def compute_changes(**settings):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3))
        before = [layer.weight.detach().clone() for layer in model]
        wrapper = build_wrapper(model, optimizer=dict(type=optimizer_type, lr=0.1, weight_decay=0), **settings)
        wrapper.update_params(model(torch.randn(2, 4, 8, 8)).square().sum())
        return [layer.weight.detach() - weight for layer, weight in zip(model, before, strict=True)]

    first, second = compute_changes()
    overrides = compute_changes(constructor=constructor, paramwise_cfg=dict(custom_keys={"0.": dict(lr_mult=0.1)}))
    torch.testing.assert_close(overrides, [0.1 * first, second], atol=1e-6, rtol=1e-3)


def test_a_learning_rate_multiplier_holds_in_warm_up_and_adds_no_decay():
    model = nn.Sequential(nn.Conv2d(1, 1, 1))
    optimizer = build_wrapper(model, paramwise_cfg=dict(custom_keys={"0.": dict(lr_mult=0)})).optimizer
    Schedule().apply(optimizer, 0.5, 0)
    assert [(group["lr"], group["weight_decay"]) for group in optimizer.param_groups] == [(0, 0.0005), (0, 0)]


def test_only_kernels_decay():
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1))
    model.gate = nn.Parameter(torch.zeros(1, 1, 1, 1))
    groups = {
        group["role"]: (len(group["params"]), group["weight_decay"]) for group in build_wrapper(model).param_groups
    }
    assert groups == {"kernel": (1, 0.0005), "bias": (2, 0), "other": (2, 0)}


@pytest.mark.parametrize(("max_grad_norm", "step"), [(None, 12), (10, 10)])
def test_gradients_are_summed_and_then_clipped(max_grad_norm, step):
    model = nn.Linear(1, 1, bias=False)
    start = model.weight.item()
    wrapper = build_wrapper(model, optimizer=dict(type="SGD", lr=1), max_grad_norm=max_grad_norm)
    for wrapper.step_due in (False, False, True):
        wrapper.update_params(4 * model.weight.sum())
    assert start - model.weight.item() == pytest.approx(step, abs=1e-4)


def test_warm_up_and_decay():
    optimizer = build_wrapper(nn.Conv2d(1, 1, 1)).optimizer

    def get_hyperparameters(schedule, batch, epoch):
        schedule.apply(optimizer, schedule.compute_warmup_progress(batch, batches_per_epoch=200), epoch / 100)
        kernel, bias = optimizer.param_groups
        return kernel["lr"], bias["lr"], kernel["momentum"]

    assert get_hyperparameters(Schedule(), 0, 0) == pytest.approx((0, 0.1, 0.8))
    assert get_hyperparameters(Schedule(), 300, 0) == pytest.approx((0.005, 0.055, 0.8685))
    assert get_hyperparameters(Schedule(), 5000, 25)[0] == pytest.approx(0.0001 + 0.0099 * (1 + math.sqrt(0.5)) / 2)
    assert get_hyperparameters(Schedule("linear"), 5000, 25)[0] == pytest.approx(0.0001 + 0.0099 * 0.75)
    assert get_hyperparameters(Schedule(), 20_000, 100) == pytest.approx((0.0001, 0.0001, 0.937))


@pytest.mark.parametrize(("every_batch", "progress"), [(False, [0, 0, 0.5, 0.5]), (True, [0, 0.25, 0.5, 0.75])])
def test_the_rate_falls_by_epochs_or_by_batches(every_batch, progress):
    assert [
        Schedule(every_batch=every_batch).compute_decay_progress(batch, 2, epoch_count=2) for batch in range(4)
    ] == progress


@pytest.mark.parametrize(("batch_size", "due", "decay"), [(2, [3, 5], 0.0005), (3, [2, 3], 0.0005 * 9 / 8)])
def test_the_loop_steps_on_enough_images_and_at_an_epochs_end(tiny_config, scenes, tmp_path, batch_size, due, decay):
    class StepRecorder(Hook):
        def before_train(self, runner):
            self.due = []

        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            self.due += [batch_idx] * runner.optim_wrapper.step_due
            self.updates, self.decay = (
                runner.train_loop.ema.updates,
                runner.optim_wrapper.param_groups[0]["weight_decay"],
            )

    overrides = {"train_cfg.schedule.warmup_epochs": 0, "optim_wrapper.images_per_step": 8}
    options = dict(data=scenes, epochs=1, batch_size=batch_size, recipe="if_yolo", cfg_options=overrides)
    uav_yolo.train(tiny_config, work_dir=tmp_path, hooks=[steps := StepRecorder()], **options)
    assert steps.due == due
    assert steps.decay == pytest.approx(decay)


def test_the_average_follows_weights_and_statistics():
    model = nn.BatchNorm1d(1)
    ema = ModelEMA(model, decay=0.9, ramp_steps=2)
    nn.init.constant_(model.weight, 3)
    model.running_mean.fill_(2)
    ema.update()
    decay = 0.9 * (1 - math.exp(-0.5))
    assert ema.model.weight.item() == pytest.approx(decay + 3 * (1 - decay))
    assert ema.model.running_mean.item() == pytest.approx(2 * (1 - decay))


def test_the_other_papers_recipe_can_be_swapped_in():
    def resolve_config(recipe):
        return resolve_run_config(load_config("yolov8_s"), RunOptions(recipe=recipe)).create_config()

    config = resolve_config("aero_yolo")
    assert (config.train_cfg.max_epochs, config.train_cfg.schedule.decay) == (100, "linear")
    assert resolve_config("aero_yolo_adam").optim_wrapper.optimizer.type == "Adam"


@pytest.mark.parametrize("shape", [(2, 8, 72), (2, 64, 9)])
def test_muon_evens_out_singular_values(shape):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(torch.randn(shape) * torch.logspace(0, -1, shape[2])))
    assert 0.6 < values.min() <= values.max() < 1.3


@pytest.mark.parametrize("rank", [1, 4, 64])
@pytest.mark.parametrize("column_count", [64, 576])
def test_muon_applies_its_polynomial_to_each_singular_value_in_float32(column_count, rank):
    torch.manual_seed(0)
    matrix = (torch.randn(64, rank) * torch.logspace(0, -4, rank)) @ torch.randn(rank, column_count)
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values /= values.norm()
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        values = linear * values + cubic * values**3 + quintic * values**5
    error = orthogonalise(matrix[None])[0] - left * values @ right
    assert torch.linalg.matrix_norm(error, ord=2) < 0.02
