import unicodedata
from pathlib import Path

import pytest

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.formats.visdrone import read_annotation_table, read_rows
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.table import IGNORED_REGION, trainable


def test_categories_become_labels(scene):
    rows = [f"{n},1,5,5,{int(1 <= n <= 10)},{n},0,0" for n in range(12)] + ["1,1,5,5,0,4,0,0"]
    file = scene.write({"a.txt": "\n".join(rows)}) / "a.txt"
    table = read_annotation_table([file], [Path("a.jpg")], [(80, 40)])
    assert table.labels.tolist() == [IGNORED_REGION, *range(10), 3]
    assert table.crowd.tolist() == [False] * 11 + [True]
    assert table.boxes[4].tolist() == [4, 1, 9, 6]
    assert [table.classes[label] for label in (0, 3, 9)] == ["pedestrian", "car", "motor"]
    assert trainable(table)[0].labels.tolist() == list(range(10))


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3,0,0.25,4,-1,-1\n5,6,7,8,1,11,-1,-1",
        "1.5,2,3,0,2.5e-1,4\n5,6,7,8,1,11,0,0,",
        '"1.5","2","3","0",".25","4"\n5;6;7;8;1;11;',
        "1.5,\uff12,3,0,.25,4\n5,6,7,8,1,\uff11\uff11",
        "1.5 2 3 0 .25 4\n5\t6\t7\t8\t1\t11",
    ],
)
def test_rows_are_kept_as_written(scene, text):
    rows = read_rows(scene.write({"a.txt": text}) / "a.txt")
    assert rows.tolist() == [[1.5, 2, 3, 0, 0.25, 4], [5, 6, 7, 8, 1, 11]]


def test_exponents_without_a_decimal_point_keep_their_value(scene):
    assert read_rows(scene.write({"a.txt": "1,2,3,4,1e-05,4"}) / "a.txt")[0, 4] == 1e-5


def test_an_empty_file_has_no_rows(scene):
    assert read_rows(scene.write({"a.txt": "\n"}) / "a.txt").shape == (0, 6)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"1,2,3,4,1", "expected left,top"),
        (b"1,7,1,2,3,4,1,4,0,0", "expected left,top"),
        (b"1,,3,4,1,4,0,0", "an empty field"),
        (b",1,2,3,4,1,4", "an empty field"),
        (b"1;2;3;4;0,5;4", "an empty field, a decimal comma"),
        (b"1;;3;4;1;4;0", "an empty field"),
        (b"1,2,3e9,4,1,4", "'3e9' is not a valid number"),
        (b"1,2,nan,4,1,4,0,0", "'nan' is not a valid number"),
        (b"1,2,3,4,1,car,0,0", "'car' is not a valid number"),
        (b"1,2,3,4,1,12,0,0", "unknown class"),
        (b"1,2,3,4,4,0.9,0,0", "unknown class"),
        (b"1,2,\xe9", "not UTF-8"),
    ],
)
def test_errors_name_file_line_and_cause(scene, row, cause):
    with pytest.raises(UserError, match=f"a.txt, line 3: {cause}"):
        read_rows(scene.write({"a.txt": b"1,2,3,4,1,4,0,0\n\n" + row}) / "a.txt")


@pytest.mark.parametrize("prefix", ["", "VisDrone2019-DET-test-dev/", "VisDrone2019-DET-test-dev/" * 2])
def test_test_dev_with_and_without_a_top_level_directory(scene, prefix):
    files = {f"{prefix}images/c.jpg": None, f"{prefix}annotations/c.txt": scene.visdrone}
    files["VisDrone2019-DET-test-challenge/images/d.jpg"] = None
    scene.assert_matches(scene.open(scene.create_files("VisDrone") | files), train="a", val="b", test="c")


def test_official_train_split_has_no_holdout(scene):
    dataset = open_dataset(scene.write(scene.create_files("VisDrone")) / "VisDrone2019-DET-train")
    scene.assert_matches(dataset, train="a")
    with pytest.raises(UserError, match=r"no labelled val split, only train.*uav-yolo data get visdrone"):
        dataset.read(dataset.validation_split)


def test_original_annotations_take_precedence_over_converted_ones(scene):
    converted = {"data.yaml": scene.yaml, "VisDrone2019-DET-train/labels/a.txt": scene.yolo}
    assert scene.open(scene.create_files("VisDrone") | converted).format == "VisDrone"


def test_stems_match_across_unicode_forms(scene):
    files = {f"val/images/{unicodedata.normalize('NFD', 'é')}.jpg": None, "val/annotations/é.txt": ""}
    assert len(scene.open(files).read("val")) == 1


def test_real_sample(visdrone_sample):
    dataset = open_dataset(visdrone_sample)
    counts = {split: (len(table := dataset.read(split)), table.is_object.sum()) for split in dataset.splits}
    assert counts == {"train": (32, 1611), "val": (12, 834)}


def test_challenge_images_are_a_split_without_labels(scene):
    directory = "VisDrone2019-DET-test-challenge"
    scene.write({f"{directory}/images/d.jpg": None})
    datasets = [open_dataset(scene.root), open_dataset(scene.root / directory)]
    for dataset in (*datasets, scene.open(scene.create_files("VisDrone"))):
        table = dataset.read("challenge")
        assert (table.images[0].name, table.sizes.tolist(), len(table.labels)) == ("d.jpg", [[80, 40]], 0)
    with pytest.raises(UserError, match="only the unlabelled split challenge"):
        datasets[0].read("val")


def test_missing_challenge_images_are_named(scene):
    with pytest.raises(UserError, match="no unlabelled test images"):
        scene.open(scene.create_files("VisDrone")).read("challenge")
