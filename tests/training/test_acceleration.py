"""Every accelerated step computes what the eager one does, or falls back to it."""

import copy

import pytest
import torch
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import uav_yolo.training  # noqa: F401
from uav_yolo.core.configs import DEMO_CONFIG
from uav_yolo.core.errors import UserError
from uav_yolo.device import get_rounding_error
from uav_yolo.models.building import build_model
from uav_yolo.models.heads.grid import make_square_levels
from uav_yolo.models.heads.targets import Capacity, Targets
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.training.acceleration import uses_static_step
from uav_yolo.training.acceleration.captured_update import CapturedUpdate
from uav_yolo.training.acceleration.self_check import MismatchError, compute_relative_error
from uav_yolo.training.acceleration.static_step import MIN_ROW_COUNT, StaticStep
from uav_yolo.training.optim.ema import ModelEMA
from uav_yolo.training.optim.wrapper import SummingOptimWrapper

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
SIDE = 64
# The second batch outgrows the first graph while gradients are accumulated; the third returns to it.
BOX_COUNTS_AND_STEPS = (20, False), (MIN_ROW_COUNT + 1, True), (0, False), (30, True)


def build_seeded_model(name=DEMO_CONFIG):
    torch.manual_seed(0)
    return build_model(load_config(name).model).train()


def build_wrapper(model, precision="float32", recipe="if_yolo_s"):
    with DefaultScope.overwrite_default_scope("mmyolo"):
        return build_optim_wrapper(model, {**load_config(recipe).optim_wrapper, "precision": precision})


def make_batch(box_count, device="cpu"):
    start = torch.rand(box_count, 2) * (SIDE - 24)
    end = start + 4 + 20 * torch.rand(box_count, 2)
    image_indices = torch.randint(2, (box_count,)).sort().values
    rows = torch.column_stack([image_indices, torch.randint(10, (box_count,)), start, end])
    images = torch.randint(256, (2, 3, SIDE, SIDE), dtype=torch.uint8).to(device)
    return {"inputs": images, "data_samples": {"bboxes_labels": rows}}


class StaticTrainer:
    def __init__(self, model, precision="float32", recipe="if_yolo_s", compiled=False):
        self.model, self.wrapper, self.ema = model, build_wrapper(model, precision, recipe), ModelEMA(model, span=0.5)
        self.passes = StaticStep(model, self.wrapper, batch_size=2, side=SIDE, compiled=compiled)
        self.update = CapturedUpdate(self.passes, self.wrapper, self.ema)

    def __call__(self, batch, step_due=True):
        losses = self.passes(batch)
        if step_due:
            self.update()
        return losses


@pytest.fixture
def warnings_logged(monkeypatch):
    messages = []
    monkeypatch.setattr(MMLogger, "warning", lambda _, message, *values: messages.append(message % values))
    return messages


@pytest.mark.parametrize(
    ("device", "precision", "tolerance"),
    [
        ("cpu", "float32", 2e-3),
        pytest.param("cuda", "float32", 2e-2, marks=needs_gpu),
        pytest.param("cuda", "float16", 5e-2, marks=needs_gpu),
        pytest.param("cuda", "bfloat16", 1e-1, marks=needs_gpu),
    ],
)
def test_the_static_step_gives_the_eager_losses_and_weights(device, precision, tolerance, warnings_logged):
    eager_model = build_seeded_model().to(device)
    trainer = StaticTrainer(copy.deepcopy(eager_model), precision)
    eager_wrapper = build_wrapper(eager_model, precision)
    for box_count, eager_wrapper.step_due in BOX_COUNTS_AND_STEPS:
        batch = make_batch(box_count, device)
        losses = trainer(batch, eager_wrapper.step_due)
        expected = dict(eager_model.train_step(batch, eager_wrapper))
        torch.testing.assert_close(losses, expected, rtol=tolerance, atol=1e-4)
    torch.testing.assert_close(
        trainer.model.state_dict(), eager_model.state_dict(), rtol=tolerance, atol=tolerance / 10
    )
    assert warnings_logged == []


def compute_gradient(model, batch, dtype, compiled=False):
    model = copy.deepcopy(model).to(dtype)
    model.backbone.register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))
    # The loss is never compiled, and always runs in float32.
    model.bbox_head.register_forward_hook(lambda _, __, outputs: tuple(output.float() for output in outputs))
    model.bbox_head.proj = model.bbox_head.proj.float()
    trainer = StaticTrainer(model, compiled=compiled)
    trainer(batch, step_due=False)
    assert trainer.passes.is_compiled == compiled
    return trainer.passes.gradient_sum


@pytest.mark.slow
def test_the_compiled_gradient_is_as_near_to_float64_as_the_eager_one():
    """The eager float32 gradient's own error, about 1e-4, is the scale of rounding."""
    model, batch = build_seeded_model(), make_batch(20)
    reference = compute_gradient(model, batch, torch.float64)
    eager_error = compute_relative_error(compute_gradient(model, batch, torch.float32), reference)
    compiled_error = compute_relative_error(compute_gradient(model, batch, torch.float32, compiled=True), reference)
    assert compiled_error <= 3 * eager_error < 1e-2


@needs_gpu
@pytest.mark.parametrize("recipe", ["if_yolo_s", "yolov8_n_gsconv_c3_sa_adam", "uav_yolo_n"])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_the_captured_update_follows_the_learning_rate_as_the_eager_one_does(recipe, precision, warnings_logged):
    captured, eager = (StaticTrainer(build_seeded_model().cuda(), precision, recipe) for _ in range(2))
    eager.update._can_capture = False
    for step_index in range(6):
        gradient = torch.randn_like(eager.passes.gradient_sum)
        if precision == "float16" and step_index == 4:
            gradient[0] = torch.inf
        for trainer in (captured, eager):
            trainer.passes.gradient_sum.copy_(trainer.wrapper.scale_loss(gradient))
            for group in trainer.wrapper.optimizer.param_groups:
                group["lr"] = 0.01 / (1 + step_index)
            trainer.update()
    assert captured.update.is_captured and warnings_logged == []
    torch.testing.assert_close(captured.ema.model.state_dict(), eager.ema.model.state_dict(), rtol=1e-4, atol=1e-4)


@needs_gpu
def test_a_layer_that_synchronises_falls_back_and_leaves_the_generator_usable(warnings_logged):
    model = build_seeded_model().cuda()
    model.backbone.register_forward_pre_hook(lambda _, inputs: inputs[0] + 0 * torch.rand(1, device="cuda").item())
    trainer = StaticTrainer(model)
    assert all(trainer(make_batch(20, "cuda"))["loss"].isfinite() for _ in range(3))
    assert not trainer.passes.is_captured
    assert "without a CUDA graph" in warnings_logged[0]
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def raise_compiler_error(outputs):
    raise RuntimeError("no compiler\nwith a long explanation")


def double_gradient(outputs):
    return tuple(2 * output - output.detach() for output in outputs)


def shift_outputs(outputs):
    return tuple(output + 1 for output in outputs)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [(raise_compiler_error, "no compiler"), (double_gradient, "gradient"), (shift_outputs, "losses")],
)
def test_a_wrong_compiled_step_falls_back_without_a_trace(corrupt, cause, monkeypatch, warnings_logged):
    monkeypatch.setattr(torch, "compile", lambda network, **_: lambda images: (corrupt(network(images)[0]), None))
    checked, eager = StaticTrainer(build_seeded_model(), compiled=True), StaticTrainer(build_seeded_model())
    for batch in (make_batch(20), make_batch(30)):
        torch.testing.assert_close(checked(batch), eager(batch), rtol=0, atol=0)
    torch.testing.assert_close(checked.model.state_dict(), eager.model.state_dict(), rtol=0, atol=0)
    (message,) = warnings_logged
    assert "without torch.compile" in message and cause in message
    assert "long explanation" not in message


def test_a_check_that_passes_leaves_no_trace(monkeypatch, warnings_logged):
    monkeypatch.setattr(torch, "compile", lambda network, **_: network)
    checked, eager = StaticTrainer(build_seeded_model(), compiled=True), StaticTrainer(build_seeded_model())
    for batch in (make_batch(20), make_batch(30)):
        generator_state = torch.get_rng_state()
        torch.testing.assert_close(checked(batch, step_due=False), eager(batch, step_due=False), rtol=0, atol=0)
        assert torch.equal(torch.get_rng_state(), generator_state)
    assert checked.passes.is_compiled and warnings_logged == []
    assert torch.equal(checked.passes.gradient_sum, eager.passes.gradient_sum)
    torch.testing.assert_close(checked.model.state_dict(), eager.model.state_dict(), rtol=0, atol=0)


def test_a_hook_can_freeze_layers_during_the_run():
    trainer = StaticTrainer(build_seeded_model())
    trainer(make_batch(20))
    trainer.model.backbone.requires_grad_(False)
    before = copy.deepcopy(dict(trainer.model.named_parameters()))
    trainer(make_batch(20))
    changed = {name for name, value in trainer.model.named_parameters() if not torch.equal(value, before[name])}
    assert {name.partition(".")[0] for name in changed} == {"neck", "bbox_head"}


def test_a_loss_weight_that_changes_every_batch_ends_acceleration(monkeypatch, warnings_logged):
    monkeypatch.setattr(torch, "compile", lambda network, **_: network)
    trainer = StaticTrainer(build_seeded_model(), compiled=True)
    for trainer.model.bbox_head.box_weight in (7.5, 7.4, 7.3):
        assert trainer.passes.is_compiled
        trainer(make_batch(5))
    assert not trainer.passes.is_compiled
    assert "attributes change" in warnings_logged[0]


@pytest.mark.parametrize("factor", [0, 2])
def test_a_scaled_gradient_is_refused_however_sensitive_the_network_is(factor):
    passes = StaticTrainer(build_seeded_model()).passes
    expected = torch.randn_like(passes.gradient_sum)
    passes.gradient_sum.copy_(factor * expected)
    with pytest.raises(MismatchError, match="gradient norms"):
        passes._check_gradient(expected, perturbed=torch.randn_like(expected))


def test_fused_sgd_survives_an_overflow_in_its_first_step():
    parameter = torch.nn.Parameter(torch.zeros(1000))
    wrapper = SummingOptimWrapper(torch.optim.SGD([parameter], lr=1, momentum=0.9, fused=True), precision="float16")
    for gradient in (torch.inf, 0):
        wrapper.update_params(gradient * parameter.sum())
    assert wrapper.optimizer.state[parameter]["momentum_buffer"].abs().max() == 0
    assert parameter.abs().max() == 0


def test_cuda_rounds_float32_convolutions_to_tf32():
    errors = [get_rounding_error(torch.device(name), torch.float32) for name in ("cpu", "cuda")]
    assert errors == [2**-24, 2**-11]


@pytest.mark.parametrize(
    ("name", "train_cfg", "has_pipeline"),
    [
        ("yolov5_n", {"capture": True}, False),
        (DEMO_CONFIG, {"capture": True}, True),
        (DEMO_CONFIG, {"capture": False, "compile": True}, False),
    ],
)
def test_an_impossible_request_to_capture_is_refused(name, train_cfg, has_pipeline):
    with pytest.raises(UserError, match="capture"):
        uses_static_step(build_seeded_model(name), train_cfg, has_pipeline)


def test_a_capacity_in_the_batch_changes_nothing():
    """On a GPU the eager step passes one, so that the host need not wait."""
    model, batch = build_seeded_model(), make_batch(30)
    rows, head = batch["data_samples"]["bboxes_labels"], model.bbox_head
    capacity = head.assigner.compute_capacity(rows, make_square_levels(SIDE, head.featmap_strides))
    bounded = {**batch, "data_samples": {"bboxes_labels": rows, "capacity": capacity}}
    torch.testing.assert_close(*(model(**model.data_preprocessor(each), mode="loss") for each in (batch, bounded)))


class RefuseHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        on_host = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf) and leaf.is_cpu and leaf.ndim]
        assert not on_host, f"{func} copies from the host"
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", [DEMO_CONFIG, "aero_yolo_n"])
def test_the_recorded_function_never_synchronises(name):
    model = build_seeded_model(name)
    wrapper = build_wrapper(model)
    # Meta tensors have no values, so reading one back raises.
    wrapper.parameters, wrapper.device = list(model.to("meta").parameters()), torch.device("meta")
    wrapper.autocast = torch.enable_grad
    step = StaticStep(model, wrapper, batch_size=2, side=SIDE, compiled=False)
    targets = Targets(torch.zeros(64, 6, device="meta"), Capacity(4096, 64))
    with RefuseHostTensors():
        assert set(step._accumulate(targets, step._run_network)) == {"loss", "loss_cls", "loss_bbox", "loss_dfl"}


def test_a_run_with_the_static_step_resumes_exactly(train, tmp_path):
    options = "--capture", "--device", "cpu", "--cfg-options", "train_cfg.schedule.final_lr_ratio=1"
    assert train(tmp_path / "whole", "--epochs", 2, *options) == 0
    for epochs in (1, 2):
        assert train(tmp_path / "parts", "--resume", "--epochs", epochs, *options) == 0
    whole, parts = (torch.load(tmp_path / run / "last.pth", weights_only=True) for run in ("whole", "parts"))
    torch.testing.assert_close(whole["averaged"], parts["averaged"], rtol=0, atol=0)
