"""Measure every shipped config, and rewrite model-index.yml and the list that `uav-yolo models` prints.

The papers' figures and the order of the rows are kept from the existing list; new models are appended.
"""

import csv
import io
from pathlib import Path

import yaml
from mmengine.config import Config

from uav_yolo.core.configs import CONFIG_ROOT, find_config, list_shipped_configs
from uav_yolo.core.files import write_text
from uav_yolo.core.terminal import track_progress
from uav_yolo.core.zoo import MEASURED_IMGSZ, ZOO_FILE, ZooEntry, get_model_name, get_reconstruction_note, read_zoo
from uav_yolo.models.complexity import Complexity, measure_complexity
from uav_yolo.openmmlab.configs import load_config

REPOSITORY = CONFIG_ROOT.parent
INDEX_HEADER = (
    "# Written by tools/update_zoo.py. FLOPs are twice the multiply-adds of one "
    f"{MEASURED_IMGSZ} x {MEASURED_IMGSZ} image.\n"
)
DATASET_NAMES = {"visdrone": "VisDrone2019-DET", "uav_rod": "UAV-ROD"}
PAPER_TITLES = {
    "IF-YOLO": "Unmanned Aerial Vehicle Object Detection Based on Information-Preserving and Fine-Grained "
    "Feature Aggregation",
    "Aero-YOLO": "Aero-YOLO: An Efficient Vehicle and Pedestrian Detection Algorithm Based on Unmanned Aerial Imagery",
}


def get_collection_name(path: Path) -> str:
    if path.parent != CONFIG_ROOT:
        return path.parent.name.capitalize()
    return next((name for name in PAPER_TITLES if path.stem.startswith(name.lower().replace("-", "_"))), "Others")


def create_index_entry(path: Path, config: Config, complexity: Complexity) -> dict:
    dataset_name = Path(config.data_root).name
    note = get_reconstruction_note(path.stem)
    return {
        "Name": path.stem,
        "In Collection": get_collection_name(path),
        "Config": path.relative_to(REPOSITORY).as_posix(),
        "Metadata": {
            "Training Data": DATASET_NAMES.get(dataset_name, dataset_name),
            "Epochs": config.train_cfg.max_epochs,
            "Batch Size": config.train_dataloader.batch_size,
            "Parameters": complexity.params,
            "FLOPs": complexity.flops,
            **({"Note": note} if note else {}),
        },
    }


def write_model_index(models: list[dict]) -> None:
    collections = [
        {"Name": name, "README": "docs/models.md"} for name in sorted({model["In Collection"] for model in models})
    ]
    for collection in collections:
        if title := PAPER_TITLES.get(collection["Name"]):
            collection["Paper"] = {"Title": title}
    index = yaml.safe_dump({"Collections": collections, "Models": models}, sort_keys=False)
    write_text(REPOSITORY / "model-index.yml", INDEX_HEADER + index)


def write_zoo_file(complexities: dict[str, Complexity]) -> None:
    paper_figures = {name: (entry.paper_params_m, entry.paper_gflops) for name, entry in read_zoo().items()}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(ZooEntry._fields)
    for name in paper_figures | complexities:
        if complexity := complexities.get(name):
            gflops = round(complexity.flops / 1e9, 2)
            writer.writerow(
                ZooEntry(name, complexity.params, gflops, complexity.proposals, *paper_figures.get(name, ("", "")))
            )
    write_text(ZOO_FILE, text.getvalue())


def main() -> None:
    models, complexities = [], {}
    for stem, path in track_progress(list_shipped_configs().items(), "Measuring"):
        config = load_config(path)
        complexity = measure_complexity(config.model, MEASURED_IMGSZ)
        models.append(create_index_entry(path, config, complexity))
        if find_config(get_model_name(stem)) == path:
            complexities[get_model_name(stem)] = complexity
    write_model_index(models)
    write_zoo_file(complexities)


if __name__ == "__main__":
    main()
