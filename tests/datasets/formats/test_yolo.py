import numpy as np
import pytest

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.reading import open_dataset


@pytest.mark.parametrize(
    "yaml_text",
    [
        "path: ../datasets/flights\ntrain: images/train\nval: images/val\ntest:",
        "path: /no/such/place\ntrain: [images/train]\nval: ./images/val/\ntest: images/test",
        "train: C:\\Users\\me\\flights\\images\\train\nvalid: /content/flights/images/val",
        "path: images\ntrain: train\nval: val",
        "train: train.txt\nval: lists/val.txt",
        "nc: 2",
    ],
)
def test_split_declarations(scene, yaml_text):
    files = scene.create_files("YOLO") | {"data.yaml": scene.yaml + yaml_text}
    if ".txt" in yaml_text:
        files |= {"train.txt": "./images/train/a.jpg\n", "lists/val.txt": "/elsewhere/images/val/b.jpg\n"}
    scene.assert_matches(scene.open(files), train="a", val="b")


def test_yaml_outside_the_data_set_is_opened_by_path(scene, tmp_path):
    scene.write(scene.create_files("YOLO"))
    text = f"path: {scene.root}\ntrain: images/train\nval: images/val\nnames:\n  1: van\n  0: car"
    (tmp_path / "flights.yml").write_text(text, encoding="utf-8")
    scene.assert_matches(open_dataset(tmp_path / "flights.yml"), train="a", val="b")


@pytest.mark.parametrize("second_split", ["valid", "train"])
def test_roboflow(scene, second_split):
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nroboflow: {version: 1}"
    files = {"data.yaml": scene.yaml + splits, "README.roboflow.txt": "About", "../train/images/z.jpg": None}
    for split, stem in (("train", "a"), (second_split, "b")):
        files |= {f"{split}/images/{stem}.jpg": None, f"{split}/labels/{stem}.txt": scene.yolo}
    scene.assert_matches(scene.open(files), train="a", val="b")


@pytest.mark.parametrize(
    ("images", "labels", "extra_files"),
    [
        ("images", "labels", {"classes.txt": "car\nvan", "notes.json": {"categories": []}}),
        ("images", "annotations", {"annotations/classes.txt": "car\nvan"}),
        (".", ".", {"classes.txt": "car\nvan"}),
        (
            "obj_train_data",
            "obj_train_data",
            {"obj.names": "car\nvan", "train.txt": "data/obj_train_data/a.jpg\ndata/obj_train_data/b.jpg"},
        ),
    ],
    ids=["Label Studio", "labelImg apart", "labelImg beside", "CVAT"],
)
def test_exports_of_labelling_tools(scene, images, labels, extra_files, capsys):
    files = dict(extra_files)
    for stem in "ab":
        files |= {f"{images}/{stem}.jpg": None, f"{labels}/{stem}.txt": scene.yolo}
    scene.assert_matches(scene.open(files), train="a", val="b")
    assert "warning" not in capsys.readouterr().err


def test_nested_directories_and_background_images(scene):
    files = {"images/train/day/a.jpg": None, "labels/train/day/a.txt": "1 .5 .5 1 1", "images/train/z.jpg": None}
    table = scene.open(scene.create_files("YOLO") | files).read("train")
    assert np.diff(table.offsets).tolist() == [2, 1, 0]


def test_segments_become_their_enclosing_boxes(scene):
    diamond, triangle = "0 .25 .25 .375 .5 .25 .75 .125 .5", "1 0 0 .5 .25 .25 1"
    rows = f"{diamond}\n{triangle}\n0 .5 .5 1 1"
    table = scene.open(scene.create_files("YOLO") | {"labels/train/a.txt": rows}).read("train")
    assert table.boxes.tolist() == [[10, 10, 30, 30], [0, 0, 40, 40], [0, 0, 80, 40]]
    assert not table.has_oriented_labels


def test_keypoints_are_not_parsed_as_a_polygon(scene):
    files = scene.create_files("YOLO") | {"labels/train/a.txt": scene.yolo.replace("\n", " .9 .9 .1 .1\n")}
    files["data.yaml"] += "kpt_shape: [2, 2]"
    scene.assert_matches(scene.open(files), train="a", val="b")


def test_yaml_executes_no_code_and_names_stay_strings(scene, tmp_path):
    call = f"open({str(tmp_path / 'ran')!r}, 'w')"
    text = f'names: [no, 007]\ndownload: "{call}"\nx: !!python/object/apply:exec ["{call}"]'
    scene.assert_matches(
        scene.open(scene.create_files("YOLO") | {"data.yaml": text}), ["no", "007"], train="a", val="b"
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels/val/b.txt": "\n2 .5 .5 .1 .1"}, "b.txt, line 2: unknown class"),
        ({"labels/val/b.txt": "0 20 15 20 10"}, "line 1: coordinates must be fractions"),
        ({"labels/val/b.txt": "0 .9 .5 .5 .1 .1"}, "line 1: expected `class cx"),
        ({"labels/val/b.txt": "0 0,5 0,5 0,1 0,1"}, "line 1: .*a decimal comma"),
        ({"images/val/b.png": None}, "b.txt matches both b.jpg and b.png"),
        ({"data.yaml": "names: {0: car, 2: van}"}, "without gaps"),
        ({"data.yaml": ""}, "data.yaml names no classes"),
        ({"data.yaml": "names: [car, car]"}, "two classes named 'car'"),
        ({"data.yaml": "names: [car, van]\nnc: 3"}, "`nc` differs"),
        ({"data.yaml": "names: [car, van]\nval: a: b"}, "data.yaml, line 2: not valid YAML"),
        ({"data.yaml": "names: [car, van]\nval: valid/images"}, "'valid/images', which is not found"),
        ({"data.yaml": "names: [car, van]\nval: new", "new/c.jpg": None}, "No image of the val split has labels"),
    ],
)
def test_invalid_input_is_rejected(scene, files, message):
    with pytest.raises(UserError, match=message):
        scene.open(scene.create_files("YOLO") | files).read("val")


@pytest.mark.parametrize("train", ["images", "images/day", "list.txt"])
@pytest.mark.parametrize("val", ["holdout/images", "../images"])
def test_missing_split_never_resolves_to_the_training_images(scene, train, val):
    files = {"images/day/a.jpg": None, "labels/day/a.txt": scene.yolo, "list.txt": "images/day/a.jpg"}
    dataset = scene.open(files | {"data.yaml": f"{scene.yaml}train: {train}\nval: {val}"})
    assert len(dataset.read("train")) == 1
    with pytest.raises(UserError, match=f"val split is at '{val}', which is not found"):
        dataset.read("val")


@pytest.mark.parametrize("stem", ["test", "val", "test1", "readme"])
@pytest.mark.parametrize(("images", "labels"), [("images", "labels"), (".", ".")])
def test_an_image_named_like_a_split_keeps_its_labels(scene, stem, images, labels):
    files = {f"{images}/{stem}.png": None, f"{labels}/{stem}.txt": scene.yolo, "classes.txt": "car\nvan"}
    table, findings = scene.open(files).inspect_split("train")
    assert (len(table), len(table.labels), list(findings)) == (1, 2, [])


def test_copied_data_set_ignores_the_originals_absolute_path(scene, tmp_path):
    files = scene.create_files("YOLO")
    original_root = scene.write(files)
    scene.root = tmp_path / "copy"
    dataset = scene.open(files | {"data.yaml": f"path: {original_root}\n{files['data.yaml']}"})
    assert dataset.read("train").images == (scene.root / "images/train/a.jpg",)


def test_data_yaml_takes_precedence_over_other_yaml_files(scene):
    files = scene.create_files("YOLO") | {"coco.yaml": "names: [person]"}
    scene.assert_matches(scene.open(files), train="a", val="b")


def test_free_quadrilateral_gets_the_rectangle_of_minimum_area(scene):
    files = scene.create_files("YOLO") | {"labels/train/a.txt": "0 .125 .25 .875 .25 .75 .5 .25 .5"}
    assert scene.open(files).read("train").oriented_boxes[0] == pytest.approx([40, 15, 60, 10, 0], abs=1e-5)


def test_stems_that_differ_only_in_case_keep_their_own_labels(scene):
    files = {"images/train/A.jpg": None, "labels/train/A.txt": "1 .5 .5 1 1"}
    dataset = scene.open(scene.create_files("YOLO") | files)
    if (scene.root / "labels/train/A.txt").samefile(scene.root / "labels/train/a.txt"):
        pytest.skip("the file system is case-insensitive")
    table = dataset.read("train")
    box_counts = {image.name: len(table.boxes[table.rows(index)]) for index, image in enumerate(table.images)}
    assert box_counts == {"A.jpg": 1, "a.jpg": 2}


@pytest.mark.parametrize("row", ["0 0.5 0.5 0.1 0.2", "0 .1 .1 .5 .1 .5 .5 .1 .5"], ids=["box", "quadrilateral"])
@pytest.mark.parametrize(
    "extra_columns", ["0.87", "0.87 3", "0.87 1", "0.87 0", "0.87 -1", "1 0.87", "0.87 3 0", ".87 .3"]
)
def test_confidence_and_track_columns_are_not_vertices(scene, row, extra_columns):
    with pytest.raises(UserError, match=r"b.txt, line 1: .*extra columns"):
        scene.open(scene.create_files("YOLO") | {"labels/val/b.txt": f"{row} {extra_columns}"}).read("val")


def test_classes_without_names_are_numbered(scene):
    dataset = scene.open(scene.create_files("YOLO") | {"data.yaml": "nc: 3"})
    scene.assert_matches(dataset, ["0", "1"], train="a", val="b")
    assert dataset.classes == ("0", "1", "2")


@pytest.mark.parametrize("val", ["images/val", "val.txt"])
def test_empty_val_split_leads_to_a_holdout(scene, val):
    files = {"data.yaml": f"{scene.yaml}train: images/train\nval: {val}", "images/val/.gitkeep": "", "val.txt": ""}
    for stem in "ab":
        files |= {f"images/train/{stem}.jpg": None, f"labels/train/{stem}.txt": scene.yolo}
    scene.assert_matches(scene.open(files), train="a", val="b")


@pytest.mark.parametrize("labels", ["labels", "annotations", "images"])
def test_one_names_file_is_read_and_a_missing_one_is_named(scene, labels):
    files = {}
    for stem in "ab":
        files |= {f"images/{stem}.jpg": None, f"{labels}/{stem}.txt": scene.yolo}
    with pytest.raises(UserError, match=r"no data.yaml, classes.txt or .names file"):
        scene.open(files)
    scene.assert_matches(scene.open({"aerial.names": "car\nvan"}), train="a", val="b")
    with pytest.raises(UserError, match="could both name the classes"):
        scene.open({"coco.names": "person"})


@pytest.mark.parametrize("suffix", [".avif", ".jp2", ".gif", ".ppm"])
def test_less_common_image_formats_keep_their_labels(scene, suffix):
    files = {name.replace(".jpg", suffix): content for name, content in scene.create_files("YOLO").items()}
    scene.assert_matches(scene.open(files), train="a", val="b")


def test_labelled_image_of_an_unsupported_format_is_an_error(scene):
    raw_files = {"images/train/a.dng": "raw", "images/train/z.dng": "raw"}
    assert len(scene.open(scene.create_files("YOLO") | raw_files).read("train")) == 1
    with pytest.raises(UserError, match=r"z.dng: .dng files are not supported"):
        scene.open({"labels/train/z.txt": scene.yolo}).read("train")


@pytest.mark.parametrize(
    "row",
    ["0 0 .25 .5 .25 .5 .5 0 .5 0 .25", "0 .25 .25 .5 .3 .45 .5 .1 .45 0 .3"],
    ids=["closed", "pentagon"],
)
def test_segment_that_ends_on_the_border_is_not_a_tracker_row(scene, row):
    table = scene.open(scene.create_files("YOLO") | {"labels/val/b.txt": row}).read("val")
    assert table.boxes.tolist() == [[0, 10, 40, 20]]


@pytest.mark.parametrize(
    "other_row",
    ["0 .5 .5 .1 .2", "0 .1 .1 .5 .1 .5 .5 .1 .5", "0 .02 .5 .1 .2 .9 .1"],
    ids=["box", "oriented", "alike"],
)
def test_fractional_extra_columns_are_rejected_in_a_data_set_without_segments(scene, other_row):
    files = {"labels/train/a.txt": other_row, "labels/val/b.txt": "0 .5 .5 .1 .2\n0 .5 .5 .1 .2 .87 .3"}
    with pytest.raises(UserError, match=r"b.txt, line 2: .*extra columns.*repeat its first vertex"):
        scene.open(scene.create_files("YOLO") | files).read("val")


@pytest.mark.parametrize(
    ("other_row", "suffix"),
    [("0 .1 .1 .3 .1 .4 .3 .2 .5 .1 .4", ""), ("0 .8 .8 .9 .8 .9 .9", ""), ("0 .5 .5 .1 .2", " .5 .5")],
    ids=["pentagon", "triangle that is no box", "closed"],
)
def test_triangle_is_read_given_evidence_of_segments(scene, other_row, suffix):
    files = {"labels/train/a.txt": other_row, "labels/val/b.txt": f"0 .5 .5 .125 .25 .75 .25{suffix}"}
    assert scene.open(scene.create_files("YOLO") | files).read("val").boxes.tolist() == [[10, 10, 60, 20]]


@pytest.mark.parametrize("keypoints", [".45 .5 2 .55 .5 2", ".45 .5 .55 .5", ".45 .5 0 0 .5 .45"])
def test_keypoints_without_kpt_shape_are_rejected(scene, keypoints):
    with pytest.raises(UserError, match="extra columns"):
        scene.open(scene.create_files("YOLO") | {"labels/val/b.txt": f"0 .5 .5 .2 .2 {keypoints}"}).read("val")
