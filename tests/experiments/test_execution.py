import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from uav_yolo.cli import main
from uav_yolo.experiments.execution import Job, list_worker_gpus, run_jobs


def create_python_job(name, *scripts):
    return Job(name, Path(name, "log"), [[sys.executable, "-S", "-c", script] for script in scripts])


def test_gpus_run_concurrently_with_one_job_each():
    # A second job on a GPU fails at mkdir, and no job ends before both GPUs have been used.
    script = """
import os, time
gpu = os.environ["CUDA_VISIBLE_DEVICES"]
os.mkdir("busy" + gpu)
open("used" + gpu, "w")
deadline = time.time() + 20
while not (os.path.exists("used2") and os.path.exists("used5")):
    assert time.time() < deadline
    time.sleep(0.01)
os.rmdir("busy" + gpu)
"""
    messages = []
    jobs = [create_python_job(f"run{index}", script) for index in range(5)]
    assert run_jobs(jobs, ["2", "5"], messages.append) == []
    assert len(messages) == 5


@pytest.mark.parametrize(
    ("device_name", "visible_devices", "gpu_count", "expected"),
    [
        (None, None, 2, ["0", "1"]),
        ("cuda", "3, GPU-ab", 2, ["3", "GPU-ab"]),
        (None, "-1", 0, []),
        ("cuda:1", None, 2, []),
        ("cpu", None, 2, []),
    ],
)
def test_workers_get_only_visible_gpus(monkeypatch, device_name, visible_devices, gpu_count, expected):
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpu_count)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible_devices} if visible_devices else {})
    assert list_worker_gpus(device_name) == expected


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_interrupt_terminates_running_processes_and_starts_no_more(monkeypatch):
    processes, popen = [], subprocess.Popen

    def start_and_interrupt_at_second_process(*args, **kwargs):
        processes.append(popen(*args, **kwargs))
        if len(processes) == 2:
            time.sleep(0.1)  # Until the main thread waits for the results.
            os.kill(os.getpid(), signal.SIGINT)
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt_at_second_process)
    jobs = [create_python_job(f"run{index}", "import time; time.sleep(20)", "pass") for index in range(4)]
    # A process that is started in the background inherits an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_jobs(jobs, ["0", "1"], print)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert [process.returncode for process in processes] == [-signal.SIGTERM] * 2


def test_failed_command_skips_the_rest_of_its_job():
    job = create_python_job("run", "raise SystemExit('error: No data.')", "open('second', 'w')")
    (error,) = run_jobs([job], [], print)
    assert error.startswith("run failed: No data.")
    assert not Path("second").exists()


def test_failed_run_is_blank_and_the_others_continue(table, monkeypatch, capsys):
    monkeypatch.setenv("FAIL", "train yolov8_s_p2_visdrone")
    assert [record["runs"] for record in table.get_measured("if-yolo-5", "--run", expected_status=1)] == list("10111")
    assert "failed: Out of memory." in capsys.readouterr().err
    monkeypatch.delenv("FAIL")
    assert [record["runs"] for record in table.get_measured("if-yolo-5", "--run")] == list("11111")
    assert len(table.calls) == 6


def test_models_are_timed_once_after_all_runs_and_again_on_another_device(table):
    table.gpus = ["0", "1"]
    table("yolov8_s", "if_yolo_s", "--run", "--seeds", 2)
    assert {call["gpu"] for call in table.calls} == {"0", "1"}
    table("yolov8_s", "if_yolo_s", "--run")
    assert table.call_counts_at_timing == [8, 8]
    table.device_name = "GPU B"
    table("if_yolo_s", "--run")
    assert [record["fps"] for record in table("yolov8_s", "if_yolo_s")] == ["125.0000", ""]
    assert [record["timed_on"] for record in table("yolov8_s", "if_yolo_s", "--run")] == ["GPU B"] * 2


@pytest.mark.skipif(os.name != "posix", reason="runs a shell script")
def test_slurm_jobs_produce_the_same_runs_and_quote_names(table, write_config, tmp_path, capsys):
    table.data = table.data.rename(tmp_path / "it's $(touch ran) `touch ran`")
    options = [write_config("my model; touch ran.py"), "--work-dir", "100%j $HOME"]
    assert main(["table", *options, "--data", str(table.data), "--slurm"]) == 0
    script = capsys.readouterr().out
    assert table.calls == []
    assert "100%%j" in script
    sbatch = 'sbatch() { for option; do case $option in --wrap=*) sh -c "${option#--wrap=}";; esac; done; }\n'
    subprocess.run(["sh"], input=sbatch + script, text=True, check=True)
    assert table(*options)[0]["test_mAP50"] == "25.0000"
    assert not list(tmp_path.glob("ran*"))


def test_custom_imports_are_imported_for_timing(table, write_config, monkeypatch):
    Path("my_timed_layers.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    config = write_config("mine.py", "custom_imports = dict(imports=['my_timed_layers'])")
    table(config)
    assert not Path("imported").exists()
    table(config, "--run")
    assert Path("imported").exists()


@pytest.mark.parametrize(("device_name", "requests_gpu"), [("cuda", True), ("cpu", False)])
def test_slurm_jobs_get_the_device_even_if_the_submitting_node_lacks_it(table, capsys, device_name, requests_gpu):
    assert main(["table", "yolov8_s", "--data", str(table.data), "--slurm", "--device", device_name]) == 0
    script = capsys.readouterr().out
    assert script.count(f"--device={device_name}") == 2
    assert ("--gres=gpu:1" in script) == requests_gpu


def test_every_split_is_scored_at_the_stated_image_size(table):
    table("yolov8_s", "--run", "--imgsz", 320)
    assert {call["imgsz"] for call in table.calls} == {"320"}
    assert any("split" in call for call in table.calls)
