import pytest
import torch

from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.training.batch_norm import count_recalibration_batches, recalibrate_batch_norm
from uav_yolo.weights.files import read_weights


def test_the_statistics_become_the_mean_over_the_batches(tiny_config):
    torch.manual_seed(0)
    model = build_model(load_config(tiny_config).model).eval()
    layer = next(module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d))
    momentum, variances = layer.momentum, []
    layer.register_forward_pre_hook(lambda _, inputs: variances.append(inputs[0].var(dim=(0, 2, 3))))
    batches = [{"inputs": torch.randint(max_value, (2, 3, 64, 64), dtype=torch.uint8)} for max_value in (64, 256)]
    recalibrate_batch_norm(model, batches)
    torch.testing.assert_close(layer.running_var, (variances[0] + variances[1]) / 2)
    assert (layer.momentum, layer.training) == (momentum, False)


@pytest.mark.parametrize(("trained_batch_count", "expected"), [(1, 1), (20, 3), (500, 8), (501, 0)])
def test_only_short_runs_are_recalibrated(trained_batch_count, expected):
    assert count_recalibration_batches(trained_batch_count, batch_size=8) == expected


def test_a_short_run_saves_no_initial_variance(finished_run):
    # After nine steps, running statistics would still hold 76% of the initial variance of 1.
    tensors = read_weights(finished_run / "best.safetensors").tensors
    assert next(tensor for key, tensor in tensors.items() if key.endswith("running_var")).median() < 0.3
