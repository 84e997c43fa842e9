"""A mock of `train` and `test`. Every score is 0.4 + seed / 10 on val and 0.25 from `test`."""

import json
import os
import struct
import sys
from pathlib import Path

command, config, *arguments = sys.argv[1:]
options = dict(argument[2:].partition("=")[::2] for argument in arguments)
is_oriented = "oriented" in config or any(name in config for name in ("retinanet", "ts4net", "cfc_net", "csl"))
call = {"command": command, "config": Path(config).stem, "gpu": os.environ.get("CUDA_VISIBLE_DEVICES"), **options}
with Path("calls.jsonl").open("a") as calls:
    print(json.dumps(call), file=calls)
if os.environ.get("FAIL") == f"{command} {call['config']}":
    sys.exit("error: Out of memory.")


def format_scores(value):
    metrics = dict.fromkeys(("P", "R", "F1", "mAP50", "mAP50_95"), value)
    metrics |= {"mAP75": value / 2, "per_class_mAP50": {"car": value + 0.1, "van": value - 0.1}}
    coco = {"mAP50": value - 0.03, "mAP_s": 0.2} | ({"mAP_8_16": 0.1} if "tiny-objects" in options else {})
    if is_oriented:
        return json.dumps({"coco": coco, "dota": {"mAP50": value}})
    return json.dumps({"ultralytics_8_1": metrics, "ultralytics": metrics, "coco": coco})


if command == "test":
    Path(options["json"]).write_text(format_scores(0.25))
    sys.exit()

work_dir = Path(options["work-dir"])
recipe = {key.replace("-", "_"): int(options[key]) for key in ("epochs", "batch-size", "seed")}
recipe["name"] = options.get("recipe") or ("aero_yolo" if "yolov8_n" in config or "uav_rod" in config else "if_yolo")
card = {"format_version": 1, "name": call["config"], "model": {}, "classes": [], "imgsz": int(options["imgsz"])}
header = json.dumps({"__metadata__": {"uav_yolo": json.dumps({**card, "recipe": recipe})}}).encode()
(work_dir / "best.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
(work_dir / "metrics.json").write_text(format_scores(0.4 + recipe["seed"] / 10))
(work_dir / "run.json").write_text(json.dumps({"epochs": recipe["epochs"], "history": [{}] * recipe["epochs"]}))
