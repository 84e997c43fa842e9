"""The plans of the papers' tables. `quoted.csv` contains their values as printed."""

import csv
from decimal import Decimal
from pathlib import Path

from uav_yolo.datasets.download import ARCHIVES
from uav_yolo.datasets.formats import visdrone
from uav_yolo.reports.tables.plans import COSTS, METRICS, Benchmark, Paper, Row, TablePlan

VISDRONE = Benchmark(
    "VisDrone2019",
    "visdrone",
    visdrone.CLASSES,
    {split: archive.images for split, archive in ARCHIVES.items()},
    {split: archive.objects for split, archive in ARCHIVES.items()},
)
UAV_ROD = Benchmark("UAV-ROD", "uav_rod", ("car",), {"train": 1150, "test": 427}, {})
IF_YOLO = Paper("IF-YOLO", "if_yolo", 300, prints_fractions=False)
AERO_YOLO = Paper("Aero-YOLO", "aero_yolo", 100, prints_fractions=True)

_TEST_DEV = "Our test split is test-dev. The paper reports 3,190 test images, of which only these 1,610 have labels."
_FOUR_LEVELS = "The paper prints its four-level models about 0.85M parameters too large."
_PAPER_LATENCY = "The paper's latencies are from an RTX 3090, by its own method."
_PARAMETER_SCALE = "The paper prints the parameters of Aero-YOLO and YOLOv8 ten times too large."
_ORIENTED = "The paper does not say how it scores the oriented models."
_RECALL = "The paper's R is probably the recall at the lowest confidence; ours is at the best F1. Do not compare them."
_CHARTS = "The paper only charts these models. The quoted values are those of its Table 6."
_CHARTS_TABLE = "aero-yolo-figures"

_TABLES = {
    "if-yolo-1": ("Table 1: IPFA in YOLOv5 and YOLOv8", IF_YOLO, VISDRONE, (_TEST_DEV,)),
    "if-yolo-2": ("Table 2: necks, with and without CSFM", IF_YOLO, VISDRONE, (_TEST_DEV, _FOUR_LEVELS)),
    "if-yolo-3": ("Table 3: where IPFA goes", IF_YOLO, VISDRONE, (_TEST_DEV, _FOUR_LEVELS, _PAPER_LATENCY)),
    "if-yolo-4": ("Table 4: against other detectors", IF_YOLO, VISDRONE, (_TEST_DEV, _FOUR_LEVELS)),
    "if-yolo-5": ("Table 5: ablation", IF_YOLO, VISDRONE, (_FOUR_LEVELS,)),
    "aero-yolo-5": ("Table 5: UAV-ROD", AERO_YOLO, UAV_ROD, (_PARAMETER_SCALE, _ORIENTED)),
    "aero-yolo-6": ("Table 6: ablation at every size", AERO_YOLO, VISDRONE, (_RECALL,)),
    _CHARTS_TABLE: ("Figures 7 to 9: against other detectors", AERO_YOLO, VISDRONE, (_CHARTS, _RECALL)),
}
TABLE_NAMES = tuple(_TABLES)

_CHARTED_MODELS = {
    **{f"aero_yolo_{size}": f"Aero-YOLO-{size}" for size in "nsmlxeuo"},
    **{f"yolov8_{size}": f"YOLOv8-{size}" for size in "nsmlx"},
    **{f"yolov5_{size}": f"YOLOv5-{size}" for size in "nsmlx"},
    **{f"yolov8_{size}_mobilenetv3": f"YOLOv8-{size} + MobileNetV3" for size in "nsmlx"},
    "ssdlite_mobilenetv2": "MobileNetV2-SSD",
    "li_yolov8_s": "Li et al.",
}
_ORIENTED_MODELS = ("rotated_retinanet_r50", "ts4net_r50", "cfc_net_r50", "yolov5_m_csl")


def get_paper_table(name: str) -> TablePlan:
    """`name` is one of `TABLE_NAMES`."""
    title, paper, benchmark, caveats = _TABLES[name]
    if name == _CHARTS_TABLE:
        quoted_rows = {row.label: row for row in get_paper_table("aero-yolo-6").rows}
        rows = [
            quoted_rows.get(label) or _create_row(label, model, paper, benchmark)
            for model, label in _CHARTED_MODELS.items()
        ]
    else:
        rows = _read_quoted_rows(name, paper, benchmark)
    return TablePlan(f"{paper.name}, {title}", tuple(rows), paper, benchmark, caveats)


def _read_quoted_rows(name: str, paper: Paper, benchmark: Benchmark) -> list[Row]:
    """The file has one record for each label and split."""
    with Path(__file__).with_name("quoted.csv").open(encoding="utf-8", newline="") as file:
        records = [record for record in csv.DictReader(file) if record["table"] == name]
    percent_exponent = 2 if paper.prints_fractions else 0
    rows: dict[str, Row] = {}
    for record in records:
        label = record["label"]
        row = rows.setdefault(label, _create_row(label, record["model"], paper, benchmark))
        for metric in filter(record.get, METRICS):
            row.quoted[record["split"], metric] = Decimal(record[metric]).scaleb(percent_exponent)
        for cost in filter(record.get, COSTS):
            row.quoted[None, cost] = Decimal(record[cost])
    return list(rows.values())


def _create_row(label: str, model: str, paper: Paper, benchmark: Benchmark) -> Row:
    recipe = f"{paper.recipe}_adam" if model.endswith("_adam") else paper.recipe
    return Row(label, f"{model}_{benchmark.stem}", recipe, is_oriented=model in _ORIENTED_MODELS)
