"""`--minutes`, under a mock clock that only batches and validated images advance."""

import json
from dataclasses import fields, replace
from types import SimpleNamespace

import pytest
from mmengine.hooks import Hook

import uav_yolo
from uav_yolo.core.errors import UserError
from uav_yolo.core.work_dir import WorkDir
from uav_yolo.evaluation.counting import CountingScores
from uav_yolo.evaluation.metric import ProtocolMetric
from uav_yolo.training import time_budget
from uav_yolo.training.hooks import run_files
from uav_yolo.weights.card import read_card
from uav_yolo.weights.files import read_weights, write_weights

BATCH_SECONDS = 5
FINAL_LR = 0.01 * 0.05


class MockClock(Hook):
    def __init__(self):
        self.seconds, self.seconds_per_image, self.interrupted_epoch, self.learning_rates = 0, 0.1, None, []

    def before_train_epoch(self, runner):
        if runner.epoch == self.interrupted_epoch:
            raise KeyboardInterrupt

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.seconds += BATCH_SECONDS
        self.learning_rates.append(runner.optim_wrapper.param_groups[0]["lr"])


@pytest.fixture
def clock(monkeypatch):
    clock, process = MockClock(), ProtocolMetric.process

    def process_and_advance(metric, data_batch, data_samples):
        clock.seconds += clock.seconds_per_image * len(data_samples)
        process(metric, data_batch, data_samples)

    monkeypatch.setattr(ProtocolMetric, "process", process_and_advance)
    monkeypatch.setattr(time_budget, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


@pytest.fixture
def train_timed(clock, tiny_config, scenes, tmp_path):
    """Each call starts at 0 on the clock, and takes 10 seconds to start up."""

    def run_training(**options):
        clock.seconds = 10
        return uav_yolo.train(
            tiny_config, scenes, work_dir=tmp_path, device="cpu", hooks=[clock], start_time=0, **options
        )

    return run_training


def test_the_schedule_fills_the_time_and_ends_at_its_final_rate(train_timed, clock, tmp_path):
    run = train_timed(minutes=1.5)
    assert 75 < clock.seconds <= 90
    assert max(clock.learning_rates) > 0.006
    assert clock.learning_rates[-1] == pytest.approx(FINAL_LR)
    history = json.loads((tmp_path / "run.json").read_text())["history"]
    assert len(history) > 3  # The config's max_epochs is no limit.
    assert history[-1]["scores"]
    assert WorkDir(tmp_path).is_finished

    checkpoint = run.checkpoint.read_bytes()
    train_timed(resume=True)
    assert run.checkpoint.read_bytes() == checkpoint


def test_epochs_end_the_run_if_they_are_the_earlier_limit(train_timed, clock):
    train_timed(minutes=10, epochs=2)
    assert len(clock.learning_rates) == 6
    assert clock.learning_rates[-1] < max(clock.learning_rates) / 2


def test_a_slow_validation_gets_fewer_images(train_timed, clock, capsys):
    clock.seconds_per_image = 4
    run = train_timed(minutes=1.5)
    assert clock.seconds <= 90
    data = read_card(run.weights).data
    assert data["scored_images"] < data["val_images"] == 5
    assert f"time for {data['scored_images']} of its 5 images" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("first_options", "resumed_options", "max_seconds"),
    [({"minutes": 2}, {}, 100), ({"minutes": 2}, {"minutes": 0.75}, 45), ({"epochs": 8}, {"minutes": 0.75}, 45)],
)
def test_a_resumed_run_completes_the_schedule_in_time(train_timed, clock, first_options, resumed_options, max_seconds):
    clock.interrupted_epoch = 3
    with pytest.raises(KeyboardInterrupt):
        train_timed(**first_options)
    clock.interrupted_epoch, clock.learning_rates = None, []
    train_timed(resume=True, **resumed_options)
    assert clock.seconds <= max_seconds
    assert clock.learning_rates[0] < 0.007
    assert clock.learning_rates == sorted(clock.learning_rates, reverse=True)
    assert clock.learning_rates[-1] == pytest.approx(FINAL_LR)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0.2}, "leaves no time to train"),
        ({"minutes": 0}, "positive number"),
        ({"minutes": float("nan")}, "positive number"),
        ({"minutes": 1, "cfg_options": {"param_scheduler": [{"type": "ConstantLR"}]}}, "param_scheduler"),
    ],
)
def test_an_impossible_limit_is_rejected(train_timed, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        train_timed(**options)
    assert not WorkDir(tmp_path).holds_results


def test_mosaic_ends_before_the_time_does(train_timed, clock):
    uses_mosaic = []
    clock.after_train_epoch = lambda runner: uses_mosaic.append(runner.train_dataloader.uses_mosaic)
    train_timed(minutes=2, cfg_options={"train_cfg.augmentation.mosaic_off_epochs": 2})
    assert uses_mosaic[:3] == [True] * 3
    assert not uses_mosaic[-1]


def test_a_score_on_a_sample_is_not_compared_with_one_on_the_whole_split(train_timed, clock, capsys, monkeypatch):
    # So short a run detects nothing, and would state no threshold.
    counting = CountingScores(**{field.name: 1 for field in fields(CountingScores)})
    monkeypatch.setattr(run_files, "calibrate_validation", lambda _: counting)
    clock.seconds_per_image = 4
    path = train_timed(minutes=1.5).weights
    weights = read_weights(path)
    assert f"best on {weights.card.data['scored_images']} of the 5 val images" in capsys.readouterr().out
    write_weights(path, replace(weights.card, scores={"coco": {"mAP50_95": 1.0}}), weights.tensors)
    train_timed(resume=True, epochs=weights.card.recipe["epoch"] + 1)
    assert "scored_images" not in read_card(path).data
