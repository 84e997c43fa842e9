"""Runs `uav-yolo` commands on a simulated device, and reports what the host did in each training batch.

python run_simulated.py cuda|cuda-float16|mps REPORT.json 'COMMAND ARGUMENTS...' ...
"""

import json
import shlex
import sys
from pathlib import Path

# These register operators, which has to precede the simulator's dispatch mode.
import torch._dynamo  # noqa: F401
import torchvision  # noqa: F401
from simulated_device import State, install_backend


def main(kind, report_path, *commands):
    sys.path.append(str(Path.cwd()))
    install_backend(kind)
    from uav_yolo.cli import main as run_command
    from uav_yolo.models.heads.targets import Capacity
    from uav_yolo.training.acceleration import static_step
    from uav_yolo.training.loop import RecipeTrainLoop

    # The padding that a GPU gets would dominate the run time.
    static_step.MIN_ROW_COUNT, static_step.MIN_CAPACITY = 128, Capacity(pairs=2048, boxes_per_image=64)

    run_iter, reports = RecipeTrainLoop.run_iter, []

    def run_counted_iter(loop, *args):
        run_iter(loop, *args)
        reports[-1]["batches"].append(dict(State.counts))
        State.counts.clear()

    RecipeTrainLoop.run_iter = run_counted_iter
    for command in commands:
        State.counts.clear()
        reports.append({"batches": []})
        assert run_command(["--traceback", *shlex.split(command), "--device", "sim"]) == 0
        reports[-1]["remainder"] = dict(State.counts)
    Path(report_path).write_text(json.dumps(reports))


if __name__ == "__main__":
    main(*sys.argv[1:])
