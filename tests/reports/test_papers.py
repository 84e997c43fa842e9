import csv
from decimal import Decimal

import pytest

from uav_yolo.core.configs import RECIPE_DIRECTORY, list_shipped_configs
from uav_yolo.reports.tables.papers import TABLE_NAMES, get_paper_table
from uav_yolo.reports.tables.plans import COSTS, METRICS

COMPARATORS = {
    "Li et al.": "li_yolov8_s",
    "Drone-YOLO-s": "drone_yolo_s",
    "TPH-YOLOv5": "tph_yolov5_l",
    "UAV-YOLOv8": "uav_yolov8_s",
    "R-RetinaNet": "rotated_retinanet_r50",
    "TS4Net": "ts4net_r50",
    "YOLOv5m-CSL": "yolov5_m_csl",
    "CFC-Net": "cfc_net_r50",
}


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_every_row_has_a_shipped_config_and_its_papers_recipe(name):
    plan, shipped_configs = get_paper_table(name), list_shipped_configs()
    for row in plan.rows:
        assert row.config in shipped_configs
        assert row.recipe == plan.paper.recipe + "_adam" * ("Adam" in row.label)
        assert (RECIPE_DIRECTORY / f"{row.recipe}.py").exists()


def test_quoted_values_match_the_papers_in_percent(shared):
    with (shared / "spec" / "paper_results.csv").open() as file:
        printed_records = list(csv.DictReader(file))
    for paper, table_number in {(record["paper"], record["table"]) for record in printed_records}:
        records = [record for record in printed_records if (record["paper"], record["table"]) == (paper, table_number)]
        labels = dict.fromkeys(record["row_label"] for record in records)
        rows = dict(zip(labels, get_paper_table(f"{paper.lower()}-{table_number}").rows, strict=True))
        for record in records:
            row, scale = rows[record["row_label"]], 100 if paper == "Aero-YOLO" else 1
            model_name = row.config.removesuffix("_visdrone").removesuffix("_uav_rod")
            assert model_name == (record["name"] or COMPARATORS[row.label])
            for key in METRICS:
                assert row.quoted.get((record["split"], key)) == (Decimal(record[key]) * scale if record[key] else None)
            for key in COSTS[:3]:
                assert row.quoted.get((None, key)) == (Decimal(record[key]) if record[key] else None)


def test_charted_models_quote_only_what_a_table_prints():
    rows = {row.config: row for row in get_paper_table("aero-yolo-figures").rows}
    assert rows["aero_yolo_o_visdrone"].quoted["val", "mAP50"] == Decimal("43.9")
    assert rows["yolov5_s_visdrone"].quoted == {}
