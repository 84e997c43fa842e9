import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from uav_yolo.cli import main
from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import compute_oriented_corners
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.evaluation import result_files
from uav_yolo.evaluation.protocols import score
from uav_yolo.evaluation.result_files import read_results
from uav_yolo.evaluation.results import write_coco, write_dota, write_visdrone

BOX = np.array([[40, 30, 30, 10, 0.6]])
RECORD = {"image_id": "val 0", "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """YOLO-OBB labels with one van in each image."""
    monkeypatch.chdir(tmp_path)
    corners = " ".join(map(str, (compute_oriented_corners(BOX)[0] / (96, 64)).ravel()))
    for split, stems in {"train": ["a"], "val": ["val 0", "007"], "test": ["test0", "test1"]}.items():
        for directory in ("images", "labels"):
            Path("data", directory, split).mkdir(parents=True)
        for stem in stems:
            Image.new("RGB", (96, 64)).save(f"data/images/{split}/{stem}.png")
            Path(f"data/labels/{split}/{stem}.txt").write_text(f"1 {corners}\n")
    Path("data/data.yaml").write_text("names: [car, van]\ntrain: images/train\nval: images/val\ntest: images/test\n")
    return open_dataset("data")


@pytest.fixture
def detections():
    return [Detections.from_boxes(BOX, np.array([value]), np.array([1])) for value in (0.9, 0.8)]


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_coco, "r.json"),
        (write_dota, "r"),
        (write_dota, "r.zip"),
        (write_visdrone, "r"),
        (write_visdrone, "r.zip"),
    ],
)
def test_written_results_are_read_back_on_their_split(dataset, detections, write, name, split):
    write(Path(name), dataset.read(split), detections)
    actual_split, submission = read_results(Path(name), dataset)
    actual, expected = Detections.concatenate(submission.detections), Detections.concatenate(detections)
    assert (actual_split, actual.labels.tolist(), actual.scores.tolist()) == (split, [1, 1], [0.9, 0.8])
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-4)
    if write is not write_visdrone:
        np.testing.assert_allclose(actual.oriented_boxes, expected.oriented_boxes, atol=1e-4)


def test_score_command_gives_coco_and_dota_for_oriented_results(dataset, detections):
    write_dota(Path("r.zip"), dataset.read("val"), detections)
    assert main(["score", "--data", "data", "--results", "r.zip", "--tiny-objects", "--json", "s.json"]) == 0
    scores = json.loads(Path("s.json").read_text())
    assert {name: metrics["mAP50_95"] for name, metrics in scores.items()} == {"coco": 1, "dota": 1}
    assert scores["coco"]["mAP_16_32"] == 1 and "mAP_8_16" not in scores["coco"]


@pytest.mark.parametrize("id_type", [int, float])
def test_a_numeric_image_id_matches_a_stem_with_leading_zeros(dataset, id_type):
    Path("r.json").write_text(json.dumps([RECORD | {"image_id": id_type(7), "category_id": id_type(1)}]))
    _, submission = read_results(Path("r.json"), dataset)
    assert [
        path.stem for path, rows in zip(submission.table.images, submission.detections, strict=True) if len(rows)
    ] == ["007"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"annotations": []}, "not a list"),
        ([RECORD | {"image_id": 1}], "the image '1', which the val split does not have"),
        ([RECORD | {"category_id": 0}], r"category_id 0, but the data's categories are 1 \(car\), 2 \(van\)"),
        ([RECORD | {"bbox": [1, 2, 3, 4, 0.5]}], "each bbox must have 4"),
        ([RECORD | {"bbox": [9, 9, -3, 4]}], "negative size"),
        ([RECORD | {"score": None}], "each score must have 1"),
        ([{"image_id": "val 0"}], "without 'category_id'"),
    ],
)
def test_invalid_coco_results_are_rejected(dataset, content, message):
    Path("r.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        read_results(Path("r.json"), dataset)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"Task1_car.txt": "\n007 0.5 1 2 3 4\n", "Task1_van.txt": ""}, r"r\.zip.Task1_car.txt, line 2"),
        ({"Task1_car.txt": ""}, "has no Task1_van.txt"),
        ({"Task1_bus.txt": ""}, "is unexpected"),
        ({"out/007.txt": "1,2,3,4,0.5,1\n", "out/val 0.txt": ""}, r"category 1, but the data's are 4 \(car\)"),
        ({"007.txt": ""}, "no result file for val 0"),
    ],
)
def test_invalid_archives_are_rejected(dataset, files, message):
    with zipfile.ZipFile("r.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    with pytest.raises(UserError, match=message):
        read_results(Path("r.zip"), dataset)


def test_only_an_archive_of_results_is_replaced(dataset, detections):
    for _ in range(2):
        write_visdrone(Path("r.zip"), dataset.read("val"), detections)
    with zipfile.ZipFile("r.zip", "a") as archive:
        archive.writestr("annotations/a.txt", "1,2,3,4,1,4,0,0\n")
    with pytest.raises(UserError, match="not an archive of results"):
        write_visdrone(Path("r.zip"), dataset.read("val"), detections)


def write_coco_dataset(image_counts):
    """Each split has the ids 1, 2, ... for the files 0.png, 1.png, ... Returns each split's perfect results."""
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(["car", "van", "bus"])]
    results_by_split = {}
    for split_index, (split, image_count) in enumerate(image_counts.items()):
        Path("coco", split).mkdir(parents=True)
        images, annotations = [], []
        for index in range(image_count):
            Image.new("RGB", (400, 200)).save(f"coco/{split}/{index}.png")
            images.append({"id": index + 1, "file_name": f"{index}.png", "width": 400, "height": 200})
            top = 60 * split_index + 12 * index
            annotations += [
                {"image_id": index + 1, "category_id": category_id, "bbox": [12 * column, top, 10, 10]}
                for column, category_id in enumerate([1] * 20 + [2] * 4 + [3] * 4)
            ]
        annotations = [annotation | {"id": index} for index, annotation in enumerate(annotations)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        Path("coco", split, "_annotations.coco.json").write_text(json.dumps(content))
        results_by_split[split] = [annotation | {"score": 0.9} for annotation in annotations]
    return results_by_split


@pytest.fixture
def perfect_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_coco_dataset({"train": 1, "val": 4, "test": 3})


def read_records(records):
    Path("r.json").write_text(json.dumps(records))
    return read_results(Path("r.json"), open_dataset("coco"))


def compute_map50(submission):
    return score(submission.table, submission.detections)["coco"]["mAP50"]


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("id_offset", [0, -1], ids=["coco ids", "numeric file names"])
def test_ambiguous_image_ids_are_paired_by_the_detected_objects(perfect_results, split, id_offset):
    records = [record | {"image_id": record["image_id"] + id_offset} for record in perfect_results[split]]
    actual_split, submission = read_records(records)
    assert (actual_split, compute_map50(submission), submission.qualifiers) == (split, 1, [])


def test_dota_results_name_images_by_file_even_if_the_data_has_ids(perfect_results):
    _, submission = read_records(perfect_results["val"])
    write_dota(Path("r.zip"), submission.table, submission.detections)
    assert compute_map50(read_results(Path("r.zip"), open_dataset("coco"))[1]) == 1


def renumber_categories(records, ids):
    return [record | {"category_id": ids.get(record["category_id"], record["category_id"])} for record in records]


def test_another_class_order_is_rejected(perfect_results):
    with pytest.raises(UserError, match="it detects car as van, van as car"):
        read_records(renumber_categories(perfect_results["val"], {1: 2, 2: 1}))


@pytest.mark.parametrize(
    ("category_ids", "expected"), [({2: 3, 3: 2}, ["class order in doubt"]), ({2: 1, 3: 1}, [])], ids=["swap", "errors"]
)
def test_swapped_rare_classes_are_named_but_misclassified_ones_are_not(perfect_results, category_ids, expected):
    assert read_records(renumber_categories(perfect_results["val"], category_ids))[1].qualifiers == expected


def test_boxes_in_other_pixels_are_named(perfect_results):
    records = [record | {"bbox": [value / 2 for value in record["bbox"]]} for record in perfect_results["val"]]
    assert read_records(records)[1].qualifiers == ["images or pixels in doubt"]


@pytest.mark.parametrize("write", [write_coco, write_dota, write_visdrone])
def test_frames_of_two_sequences_with_equal_stems_keep_their_results(tmp_path, write):
    for left, sequence in ((10, "uav1"), (50, "uav2")):
        split_directory = tmp_path / "data" / "VisDrone2019-VID-val"
        for directory in (f"sequences/{sequence}", "annotations"):
            (split_directory / directory).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (96, 64)).save(split_directory / "sequences" / sequence / "0000001.jpg")
        (split_directory / "annotations" / f"{sequence}.txt").write_text(f"1,1,{left},10,20,20,1,4,0,0\n")
    dataset = open_dataset(tmp_path / "data")
    table, path = dataset.read("val"), tmp_path / ("r.json" if write is write_coco else "r.zip")
    write(path, table, [Detections(table.boxes[[row]], np.array([0.9]), table.labels[[row]]) for row in range(2)])
    assert compute_map50(read_results(path, dataset)[1]) == 1


@pytest.mark.parametrize(
    ("write", "name", "module", "limit_name"),
    [
        (write_coco, "r.json", result_files, "MAX_JSON_CONTAINERS"),
        (write_dota, "r", result_files, "MAX_DOTA_DETECTIONS"),
        (write_visdrone, "r.zip", result_files.submission, "MAX_DETECTIONS"),
    ],
)
def test_results_beyond_the_limit_are_rejected(dataset, detections, write, name, module, limit_name, monkeypatch):
    write(Path(name), dataset.read("val"), detections)
    monkeypatch.setattr(module, limit_name, 1)
    with pytest.raises(UserError, match=f"{name} has more than 1 "):
        read_results(Path(name), dataset)


INVALID_TOKENS = ["", "\n", ",", " ", "-", "0", "-1", "NaN", "1e999", "1e9", "9" * 400, "\0", "null", "[]", "{}", '"x"']


@pytest.mark.parametrize(("write", "name"), [(write_coco, "r.json"), (write_dota, "r"), (write_visdrone, "r")])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_corrupt_results_are_scored_or_rejected_with_their_path(
    dataset, detections, tmp_path_factory, write, name, data
):
    path = tmp_path_factory.mktemp("results") / name
    write(path, dataset.read("val"), detections)
    file = max(path.iterdir(), key=lambda file: (file.stat().st_size, file)) if path.is_dir() else path
    tokens = re.findall(r'"\w+"|[\w.]+|.', file.read_text(), re.DOTALL)
    for _ in range(data.draw(st.integers(1, 2))):
        tokens[data.draw(st.integers(0, len(tokens) - 1))] = data.draw(st.sampled_from(INVALID_TOKENS))
    file.write_text("".join(tokens))
    try:
        _, submission = read_results(path, dataset)
    except UserError as error:
        assert str(path) in str(error)
        return
    assert 0 <= score(submission.table, submission.detections)["coco"]["mAP50"] <= 1
