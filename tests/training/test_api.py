"""`uav_yolo.train` and `uav_yolo.evaluate`, and the scoring path that they share."""

import json
import multiprocessing
import os
import pickle
import random
import re
import shutil
from dataclasses import asdict

import cv2
import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope

import uav_yolo
from uav_yolo.cli import main
from uav_yolo.core.configs import find_config
from uav_yolo.core.errors import UserError
from uav_yolo.evaluation.protocols import score
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.weights.card import read_card

IMGSZ = 192
FROZEN_RUN = {"optim_wrapper.optimizer.lr": 0.0, "train_cfg.augmentation.crop": 64}


@pytest.fixture(scope="module")
def pseudo_labelled_data(scenes, tmp_path_factory):
    """Images of three sizes, labelled with the default weights' best detections, so that those score above 0."""
    root = tmp_path_factory.mktemp("pseudo_labelled")
    detector = uav_yolo.Detector(imgsz=IMGSZ, conf=0.001, device="cpu", fast=False)
    (root / "data.yaml").write_text(f"names: {detector.classes}\ntrain: images/train\nval: images/val\n")
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for index, path in enumerate(sorted((scenes / "images" / split).iterdir())[:5]):
            width, height = [(320, 240), (250, 333), (401, 200)][index % 3]
            image = cv2.resize(cv2.imread(str(path)), (width, height))
            cv2.imwrite(str(root / "images" / split / f"{index}.png"), image)
            detections = detector(image).detections[:5]
            boxes = detections.boxes / [width, height, width, height]
            rows = np.column_stack([detections.labels, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
            np.savetxt(root / "labels" / split / f"{index}.txt", rows, fmt=["%d", *["%.6f"] * 4])
    return root


@pytest.fixture(scope="module")
def frozen_run(pseudo_labelled_data, tmp_path_factory):
    """One epoch from the default weights, at a learning rate of 0."""
    return uav_yolo.train(
        "uav_yolo_n",
        data=str(pseudo_labelled_data),
        epochs=1,
        imgsz=IMGSZ,
        weights="default",
        work_dir=str(tmp_path_factory.mktemp("frozen")),
        device="cpu",
        cfg_options=FROZEN_RUN,
    )


def write_config(directory, settings):
    path = directory / "custom.py"
    path.write_text(f"_base_ = {str(find_config('uav_yolo_n'))!r}\n{settings}")
    return path


def test_evaluation_gives_the_scores_of_validation_with_and_without_a_config(frozen_run, pseudo_labelled_data):
    assert 0.1 < frozen_run.scores["coco"]["mAP50_95"] < 1
    assert uav_yolo.evaluate(str(frozen_run.weights), device="cpu").scores == frozen_run.scores
    evaluation = uav_yolo.evaluate(frozen_run.checkpoint, pseudo_labelled_data, config="uav_yolo_n", device="cpu")
    assert evaluation.scores == frozen_run.scores


def test_evaluation_scores_the_detections_of_a_detector(pseudo_labelled_data):
    options = dict(imgsz=IMGSZ, device="cpu", fast=False)
    for tile in (False, True):
        evaluation = uav_yolo.evaluate("default", pseudo_labelled_data, tile=tile, **options)
        results = uav_yolo.Detector(conf=0.001, multi_label=True, tile=tile, **options)(list(evaluation.table.images))
        for actual, expected in zip(evaluation.detections, results, strict=True):
            np.testing.assert_allclose(actual.boxes, expected.detections.boxes, atol=1e-3)
            np.testing.assert_array_equal(actual.labels, expected.detections.labels)


@pytest.mark.parametrize("config", [[], ["uav_yolo_n"]])
def test_the_command_takes_an_optional_config(pseudo_labelled_data, tmp_path, config):
    options = ["--imgsz", IMGSZ, "--cap", 2, "--device", "cpu", "--json", tmp_path / "scores.json"]
    assert main(["test", *config, "--data", str(pseudo_labelled_data), "default", *map(str, options)]) == 0
    evaluation = uav_yolo.evaluate("default", pseudo_labelled_data, imgsz=IMGSZ, device="cpu")
    expected_scores = score(evaluation.table, evaluation.detections, cap=2)
    actual_scores = json.loads((tmp_path / "scores.json").read_text())
    assert actual_scores.pop("counting") == asdict(evaluation.counting)
    assert actual_scores == expected_scores != evaluation.scores


def test_a_config_sets_the_score_threshold(pseudo_labelled_data):
    def get_lowest_score(score_threshold):
        options = dict(imgsz=IMGSZ, config="uav_yolo_n", cfg_options={"model.test_cfg.score_thr": score_threshold})
        evaluation = uav_yolo.evaluate("default", pseudo_labelled_data, **options)
        return np.concatenate([detections.scores for detections in evaluation.detections]).min()

    assert get_lowest_score(0.0001) < 0.001 < 0.002 < get_lowest_score(0.002)


def test_stock_evaluators_and_visualisation_hooks_get_the_predictions(pseudo_labelled_data, tmp_path):
    settings = """
test_evaluator = [dict(type="ProtocolMetric"), dict(type="mmdet.DumpDetResults", out_file_path=PATH)]
custom_hooks = [dict(type="mmdet.DetVisualizationHook", draw=True, score_thr=0.01, test_out_dir="drawn")]
""".replace("PATH", repr(str(tmp_path / "results.pkl")))
    config = write_config(tmp_path, settings)
    evaluation = uav_yolo.evaluate("default", pseudo_labelled_data, imgsz=IMGSZ, config=config, work_dir=tmp_path)
    assert len(list(tmp_path.glob("test/*/drawn/*.png"))) == 5
    samples = pickle.loads((tmp_path / "results.pkl").read_bytes())
    assert sorted(sample["img_id"] for sample in samples) == list(range(5))
    for sample in samples:
        np.testing.assert_array_equal(sample["pred_instances"]["bboxes"], evaluation.detections[sample["img_id"]].boxes)


def test_a_stock_test_pipeline_does_the_preprocessing(pseudo_labelled_data, tmp_path):
    class InputShapeHook(Hook):
        def before_test_iter(self, runner, batch_idx, data_batch=None):
            input_shapes.update(image.shape[1:] for image in data_batch["inputs"])

    settings = """
test_dataloader = dict(dataset=dict(pipeline=[
    dict(type="LoadImageFromFile"),
    dict(type="mmdet.Resize", scale=(640, 640), keep_ratio=True),
    dict(type="mmdet.Pad", size=(640, 640), pad_val=dict(img=(114, 114, 114))),
    dict(type="mmdet.PackDetInputs"),
]))
"""
    input_shapes, config = set(), write_config(tmp_path, settings)
    evaluation = uav_yolo.evaluate(
        "default", pseudo_labelled_data, imgsz=IMGSZ, config=config, hooks=[InputShapeHook()]
    )
    assert input_shapes == {(IMGSZ, IMGSZ)}
    assert evaluation.scores["coco"]["mAP50"] > 0.3


def test_weights_outside_their_work_dir_need_the_data(finished_run, tmp_path):
    weights = shutil.copy(finished_run / "best.safetensors", tmp_path)
    with pytest.raises(UserError, match="Name the data set with --data"):
        uav_yolo.evaluate(weights)


def test_the_best_epoch_is_kept(tiny_config, scenes, tmp_path):
    class ScoreHook(Hook):
        def after_val_epoch(self, runner, metrics=None):
            metrics["coco/mAP50_95"] = [0.2, 0.5, 0.3][runner.epoch - 1]

    run = uav_yolo.train(tiny_config, scenes, work_dir=tmp_path, hooks=[ScoreHook()])
    assert read_card(run.weights).recipe["epoch"] == 2
    assert run.scores["coco"]["mAP50_95"] == 0.5


def test_the_terminal_shows_the_device_the_precision_and_logged_warnings(tiny_config, scenes, tmp_path, capsys):
    class LoggingHook(Hook):
        def before_train_epoch(self, runner):
            runner.logger.info("an info record")
            runner.logger.warning("a warning record")

    uav_yolo.train(tiny_config, scenes, epochs=1, work_dir=tmp_path, device="cpu", amp=False, hooks=[LoggingHook()])
    output, error_output = capsys.readouterr()
    assert re.fullmatch(r"Training tiny .* on CPU \(.*\) in float32", output.splitlines()[0])
    assert "warning: a warning record" in error_output
    assert "an info record" not in output + error_output
    assert "an info record" in next(tmp_path.glob("*/*.log")).read_text()


def test_the_device_does_not_follow_mmengines_global_one(train, tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "meta")
    assert train(tmp_path, "--epochs", 1, "--device", "cpu") == 0
    assert "device" not in load_config(tmp_path / "tiny.py")


def test_an_unusable_device_is_rejected_before_any_file_is_written(train, tmp_path, capsys):
    assert train(tmp_path / "run", "--device", "cuda:99") == 1
    assert "'cuda:99'" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def get_process_state():
    return {
        "environment": dict(os.environ),
        "cudnn": (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "threads": (torch.get_num_threads(), cv2.getNumThreads()),
        "start_method": multiprocessing.get_start_method(allow_none=True),
        "scope": DefaultScope.get_current_instance(),
        "loggers": list(MMLogger._instance_dict),
        "generators": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),  # noqa: NPY002
    }


def test_repeated_and_failed_calls_leave_no_global_state(tiny_config, scenes, tmp_path, monkeypatch):
    class FailingHook(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            log_handlers.extend(handler for handler in runner.logger.handlers if hasattr(handler, "stream"))
            raise KeyboardInterrupt

    log_handlers = []
    options = dict(epochs=1, device="cpu", cfg_options={"randomness.deterministic": True})
    # Reset to the defaults, so that a leak from an earlier test cannot hide the same leak here.
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    multiprocessing.set_start_method(None, force=True)
    cv2.setNumThreads(-1)
    expected_state = get_process_state()
    with pytest.raises(KeyboardInterrupt):
        uav_yolo.train(tiny_config, scenes, work_dir=tmp_path / "failed", hooks=[FailingHook()], **options)
    runs = [uav_yolo.train(tiny_config, scenes, work_dir=tmp_path / name, **options) for name in ("first", "second")]
    uav_yolo.evaluate(runs[0].weights)
    uav_yolo.evaluate(runs[0].weights, scenes, config=tiny_config)
    assert get_process_state() == expected_state
    assert [handler.stream for handler in log_handlers] == [None]
    assert runs[0].weights.read_bytes() == runs[1].weights.read_bytes()


def test_validation_has_the_training_size_if_a_config_option_overrides_imgsz(tiny_config, scenes, tmp_path):
    factors = []

    class ScaleHook(Hook):
        def after_val(self, runner):
            factors.extend(scale.factor for scale in runner.val_loop.scales)

    options = dict(epochs=1, imgsz=32, cfg_options={"imgsz": 64}, hooks=[ScaleHook()], device="cpu", verbose=False)
    uav_yolo.train(tiny_config, scenes, work_dir=tmp_path / "run", **options)
    assert set(factors) == {64 / 320}
