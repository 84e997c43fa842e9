import math

import pytest

from uav_yolo.core.errors import UserError

VAL = "annotations/instances_val2017.json"


@pytest.mark.parametrize(
    ("labels", "images", "path_prefix"),
    [
        ("annotations/instances_{}2017.json", "images/{}2017", ""),
        ("{}/_annotations.coco.json", "{}", ""),
        ("annotations/{}.json", "images", ""),
        ("{}.json", "images", "images\\"),
        ("{}/labels.json", "{}/data", "/home/me/export/"),
    ],
)
def test_layouts(scene, labels, images, path_prefix, capsys):
    files = {"annotations/captions_val2017.json": scene.create_coco("b.jpg"), "val_results.json": [{"bbox": []}]}
    for split, name in (("train", "a.jpg"), ("val", "b.jpg")):
        files |= {labels.format(split): scene.create_coco(path_prefix + name), f"{images.format(split)}/{name}": None}
    scene.assert_matches(scene.open(files), train="a", val="b")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("labels", "images"), [("result.json", "images"), ("annotations/instances_default.json", "images/default")]
)
def test_exports_without_splits_keep_their_ids(scene, labels, images):
    dataset = scene.open(
        {labels: scene.create_coco("b.jpg", "a.jpg"), f"{images}/a.jpg": None, f"{images}/b.jpg": None}
    )
    scene.assert_matches(dataset, train="a", val="b")
    assert (dataset.read("val").image_ids, dataset.read("val").category_ids) == ((100,), (3, 7))


def test_splits_with_equal_file_names_get_their_own_images(scene):
    dataset = scene.open(scene.create_files("COCO") | {VAL: scene.create_coco("a.jpg"), "val2017/a.jpg": None})
    assert dataset.read("val").images == (scene.root / "val2017/a.jpg",)


def test_classes_are_merged_by_name_without_roboflows_supercategory(scene):
    files = scene.create_files("COCO")
    files[VAL]["categories"] = [
        {"id": 0, "name": "van", "supercategory": "none"},
        {"id": 3, "name": "van", "supercategory": "van"},
        {"id": 7, "name": "bus", "supercategory": "van"},
    ]
    table = scene.open(files).read("val")
    assert (table.classes, table.category_ids) == (("car", "van", "bus"), (None, 3, 7))
    assert table.labels.tolist() == [1, 2]


def test_crowds_text_ids_and_rotation(scene):
    files = scene.create_files("COCO")
    files[VAL]["annotations"][0] |= {"iscrowd": 1, "image_id": "100"}
    files[VAL]["annotations"][1] |= {"attributes": {"rotation": 90}}
    table = scene.open(files).read("val")
    assert table.crowd.tolist() == [True, False]
    assert table.boxes[1] == pytest.approx([35, 10, 65, 30])
    assert table.oriented_boxes[1] == pytest.approx([50, 20, 20, 30, math.pi / 2])


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"category_id": 4}, r"annotations\[1\]: unknown class"),
        ("annotations", {"bbox": [1, 2, 3]}, r"annotations\[1\]: `bbox` must be"),
        ("annotations", {"bbox": [1, 2, 3, math.nan]}, "nan is not a valid number"),
        ("categories", {"id": 7}, r"categories\[1\]: the id 7 is used twice"),
        ("categories", {"name": None}, "the name is empty"),
        ("categories", {"name": "van"}, "two classes named 'van'"),
        ("images", {"width": 160, "height": 80}, "160 x 80 pixels, but it is 80 x 40.*resized"),
        ("images", {"width": 40, "height": 80}, "EXIF orientation"),
    ],
)
def test_invalid_input_is_rejected(scene, section, change, message):
    files = scene.create_files("COCO")
    files[VAL][section][-1] |= change
    with pytest.raises(UserError, match=f"val2017.json.*{message}"):
        scene.open(files).read("val")


def test_json_syntax_error_reports_line_and_column(scene):
    with pytest.raises(UserError, match=r"val2017.json, line 2, column \d+: not valid JSON"):
        scene.open(scene.create_files("COCO") | {VAL: '{"images": [\n{"file_name": '}).read("val")


def test_two_files_for_one_split_are_rejected(scene):
    with pytest.raises(UserError, match="could both be the val split"):
        scene.open(scene.create_files("COCO") | {"annotations/instances_val2014.json": scene.create_coco("b.jpg")})


def test_exact_split_name_takes_precedence(scene):
    files = scene.create_files("COCO") | {"annotations/val.json": scene.create_coco("c.jpg"), "val2017/c.jpg": None}
    scene.assert_matches(scene.open(files), train="a", val="c")


@pytest.mark.parametrize(("image_id", "message"), [(100, "the id 100 is used twice"), (101, r"b\.jpg twice")])
def test_duplicate_image_records_are_rejected(scene, image_id, message):
    files = scene.create_files("COCO")
    files[VAL]["images"].append({"id": image_id, "file_name": "b.jpg"})
    with pytest.raises(UserError, match=message):
        scene.open(files).read("val")


def test_file_with_a_long_header_is_recognised(scene):
    files = scene.create_files("COCO")
    files[VAL] = {"info": {"description": "x" * 100_000}, **files[VAL]}
    scene.assert_matches(scene.open(files), train="a", val="b")


@pytest.mark.parametrize("key", ["iscrowd", "ignore", "uncertain", "logo"])
@pytest.mark.parametrize("values", [(True, False), (1, 0), ("true", "False"), ("1", None)])
def test_flagged_annotations_are_crowd_boxes(scene, key, values):
    files = scene.create_files("COCO")
    for annotation, value in zip(files[VAL]["annotations"], values, strict=True):
        annotation[key] = value
    assert scene.open(files).read("val").crowd.tolist() == [True, False]


@pytest.mark.parametrize("content", ["", " \n", "\0" * 100, '{"info": {"year"', "<html></html>"])
@pytest.mark.parametrize("name", ["valid/_annotations.coco.json", "valid/labels.json", "val.json"])
def test_corrupt_file_does_not_drop_its_split(scene, name, content):
    files = {"train/a.jpg": None, "train/_annotations.coco.json": scene.create_coco("a.jpg"), "valid/b.jpg": None}
    with pytest.raises(UserError, match=name.rpartition("/")[2]):
        scene.open(files | {name: content}).read("val")


def test_val_file_without_images_leads_to_a_holdout(scene):
    assert scene.open(scene.create_files("COCO") | {VAL: scene.create_coco()}).uses_holdout


@pytest.mark.parametrize("has_task_files", [False, True])
def test_tiny_person(scene, has_task_files):
    files = {}
    for split, stem in (("train", "a"), ("test", "b")):
        content = scene.create_coco(f"labeled_images/{stem}.jpg")
        files[f"tiny_set/{split}/labeled_images/{stem}.jpg"] = None
        files[f"tiny_set/annotations/tiny_set_{split}_with_dense.json"] = scene.create_coco("dense.jpg")
        files[f"tiny_set/annotations/tiny_set_{split}.json"] = scene.create_coco("x.jpg") if has_task_files else content
        if has_task_files:
            files[f"tiny_set/annotations/task/tiny_set_{split}_all.json"] = content
    scene.assert_matches(scene.open(files), train="a", test="b")


@pytest.mark.parametrize(
    ("fields", "is_crowd"),
    [({"attributes": {"ignore": True}}, True), ({"difficult": "no"}, False), ({"logo": "acme"}, False)],
)
def test_flags_as_other_tools_write_them(scene, fields, is_crowd):
    files = scene.create_files("COCO")
    files["annotations/instances_val2017.json"]["annotations"][0] |= fields
    assert scene.open(files).read("val").crowd.tolist() == [is_crowd, False]


def test_empty_label_studio_file_is_named(scene):
    files = {"train/a.jpg": None, "train/result.json": scene.create_coco("a.jpg"), "valid/result.json": ""}
    with pytest.raises(UserError, match=r"valid.result.json is empty"):
        scene.open(files).read("train")
