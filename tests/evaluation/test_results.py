import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.evaluation import results
from uav_yolo.evaluation.protocols import score
from uav_yolo.evaluation.results import write_coco, write_visdrone
from uav_yolo.evaluation.submission import read_detections

DETECTION_ROWS = [(1, 2, 3, 4.5, 0, 0.25), (5, 6, 7, 8, 1, 0.75)]


def test_visdrone_files_are_sorted_by_score_and_exist_for_every_image(tmp_path, create_table, create_detections):
    write_visdrone(tmp_path, create_table([], []), create_detections([*DETECTION_ROWS, (0, 0, 1, 1, 9, 0.5)], []))
    assert {file.name: file.read_text().splitlines() for file in tmp_path.iterdir()} == {
        "000.txt": [
            "5.0,6.0,7.0,8.0,0.75,2,-1,-1",
            "0.0,0.0,1.0,1.0,0.5,10,-1,-1",
            "1.0,2.0,3.0,4.5,0.25,1,-1,-1",
        ],
        "001.txt": [],
    }


@pytest.mark.parametrize(("classes", "labels"), [(("van", "car"), [3, 4]), (("cow", "car"), [1, 0])])
def test_visdrone_names_keep_their_categories(tmp_path, create_table, create_detections, classes, labels):
    write_visdrone(tmp_path, create_table([], classes=classes), create_detections(DETECTION_ROWS))
    assert read_detections(tmp_path / "000.txt").labels.tolist() == labels


@pytest.mark.parametrize("seed", range(8))
def test_written_files_score_the_same_as_the_detections(tmp_path, create_scene, seed):
    table, detections = create_scene(seed, step=2.5)
    rng = np.random.default_rng(seed)
    detections = [
        Detections((rows.boxes + seed % 2 * rng.random((len(rows), 1))).astype(np.float32), rows.scores, rows.labels)
        for rows in detections
    ]
    write_visdrone(tmp_path, table, detections)
    reloaded = [read_detections(file) for file in sorted(tmp_path.iterdir())]
    assert score(table, reloaded, file_order=True) == score(table, detections)


def test_results_are_overwritten_but_annotations_are_not(tmp_path, create_table, create_detections):
    table = create_table([], [])
    write_visdrone(tmp_path, table, create_detections(DETECTION_ROWS, DETECTION_ROWS))
    write_visdrone(tmp_path, table, create_detections(DETECTION_ROWS[:1], []))
    (tmp_path / "001.txt").write_text("1,2,3,4,1,4,0,0\n")
    with pytest.raises(UserError, match=r"001\.txt is not a result file"):
        write_visdrone(tmp_path, table, create_detections([], []))
    assert [len(file.read_text().splitlines()) for file in sorted(tmp_path.iterdir())] == [1, 1]


def test_images_with_equal_stems_get_separate_files(tmp_path, create_table, create_detections):
    detections = create_detections(DETECTION_ROWS, [])
    flights = replace(create_table([], []), images=(Path("/data/north/a.jpg"), Path("/data/south/a.jpg")))
    write_visdrone(tmp_path, flights, detections)
    assert [len(read_detections(tmp_path / flight / "a.txt")) for flight in ("north", "south")] == [2, 0]
    with pytest.raises(UserError, match="two images are named 'a'"):
        write_visdrone(tmp_path, replace(flights, images=(Path("a.jpg"), Path("a.png"))), detections)


def test_eleven_classes_do_not_fit_visdrone_files(tmp_path, create_table, create_detections):
    with pytest.raises(UserError, match="COCO JSON"):
        write_visdrone(tmp_path, create_table([], classes="abcdefghijk"), create_detections([]))


def test_coco_json_uses_the_data_sets_ids(tmp_path, create_table, create_detections):
    path, table = tmp_path / "results.json", create_table([], [], classes="ab")
    detections = create_detections([], [*DETECTION_ROWS, (0, 0, 1, 1, -1, 0.9)])
    write_coco(path, replace(table, image_ids=(7, 0), category_ids=(0, None)), detections)
    assert json.loads(path.read_text()) == [dict(image_id=0, category_id=0, bbox=[1, 2, 3, 4.5], score=0.25)]
    write_coco(path, table, detections)
    assert [(row["image_id"], row["category_id"]) for row in json.loads(path.read_text())] == [
        ("001", 2),
        ("001", 1),
    ]


def test_interrupted_write_leaves_no_earlier_results(tmp_path, create_table, create_detections, monkeypatch):
    table, detections = create_table([], []), create_detections(DETECTION_ROWS, DETECTION_ROWS)
    write_visdrone(tmp_path, table, detections)
    monkeypatch.setattr(results, "write_text", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        write_visdrone(tmp_path, table, detections)
    assert list(tmp_path.iterdir()) == []
