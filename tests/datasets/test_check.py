import json
import re

import pytest

from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.check import check_dataset
from uav_yolo.datasets.reading import open_dataset


def test_valid_data_set_has_counts_and_no_findings(scene, tmp_path, capsys):
    files = scene.create_files("YOLO") | {"data.yaml": "names: [car, '[/bold]', bus]"}
    assert main(["data", "check", str(scene.write(files)), "--json", str(tmp_path / "out.json")]) == 0
    split = {"images": 1, "boxes": 2, "boxes_per_class": {"car": 1, "[/bold]": 1, "bus": 0}}
    assert json.loads((tmp_path / "out.json").read_text()) == {
        "classes": ["car", "[/bold]", "bus"],
        "splits": {"train": split, "val": split},
    }
    assert re.search(r"YOLO.*\[/bold\] +1 +1.*No faults found", capsys.readouterr().out, re.DOTALL)


def test_every_kind_of_finding_is_reported_in_one_pass(scene, capsys):
    root = scene.write({"train/images/a.jpg": None, "train/images/truncated.jpg": None})
    boxes = "1,1,5,0,1,4,0,0\n90,1,5,5,1,4,0,0\n70,1,20,5,1,4,0,0\n10,10,20,10,1,4,0,0\n"
    scene.write(
        {
            "train/annotations/a.txt": scene.visdrone + boxes,
            "train/images/truncated.jpg": (root / "train/images/truncated.jpg").read_bytes()[:-20],
            "train/annotations/truncated.txt": "",
            "train/images/garbage.jpg": "garbage",
            "train/annotations/garbage.txt": "",
            "train/images/invalid.jpg": None,
            "train/annotations/invalid.txt": "1,1,5,5,1,13,0,0",
            "train/images/unlabelled.jpg": None,
            "train/annotations/orphan.txt": "",
            "val/images/copy.jpg": (root / "train/images/a.jpg").read_bytes() + b"other metadata",
            "val/annotations/copy.txt": "1,1,5,5,1,9,0,0",
        }
    )
    assert main(["data", "check", str(root)]) == 1
    output = capsys.readouterr().out
    for expected in [
        r"error: corrupt images: 2\n.*garbage.jpg.*\n.*truncated.jpg",
        r"error: labels that cannot be used: 1\n.*invalid.txt, line 1: unknown class",
        r"images without a label.*: 1\n.*unlabelled.jpg",
        r"labels without an image.*: 1\n.*orphan.txt",
        r"empty: 1\n.*a.jpg: box 3, car at \[1, 1, 6, 1\]",
        r"as outside the image: 1\n.*box 4",
        r"partly outside.*: 1\n.*box 5",
        r"duplicate: 1\n.*box 6",
        r"shared between splits: 1\n.*a.jpg \(train\) and .*copy.jpg \(val\)",
        r"classes unknown to the train split: 1\n  bus in val",
    ]:
        assert re.search(expected, output), expected
    with pytest.raises(UserError, match=r"garbage.jpg is corrupt.*\n.*1 more, run: uav-yolo data check"):
        open_dataset(root).read("train")


def test_unmatched_images_and_labels_are_reported(scene, format_name):
    files = scene.create_files(format_name)
    image = next(name for name in files if name.endswith("a.jpg"))
    files[image.replace("a.jpg", "unlabelled.jpg")] = None
    if format_name == "COCO":
        files["annotations/instances_train2017.json"] = scene.create_coco("a.jpg", "orphan.jpg")
    elif format_name == "CVAT":
        files["annotations.xml"] = files["annotations.xml"].replace("<image", '<image name="orphan.jpg"/><image', 1)
    else:
        label = next(name for name in files if re.search(r"/a\.(txt|xml)", name))
        files[label.replace("/a.", "/orphan.")] = files[label]
    if format_name == "Pascal VOC":
        files["ImageSets/Main/train.txt"] = "a\nunlabelled"
    findings_by_kind = check_dataset(scene.open(files)).findings.group_by_kind()
    assert {
        kind.split()[0]: re.findall("unlabelled|orphan", group[0].detail) for kind, group in findings_by_kind.items()
    } == {
        "images": ["unlabelled"],
        "labels": ["orphan"],
    }


def test_data_set_without_splits_is_counted_as_train(scene, capsys):
    files = {"a.jpg": None, "a.xml": scene.voc, "b.jpg": None, "b.xml": scene.voc}
    assert check_dataset(scene.open(files)).compute_counts()["splits"]["train"]["images"] == 2
    assert main(["data", "check", str(scene.root)]) == 0
    assert "no validation split" in capsys.readouterr().out


@pytest.mark.parametrize(("width", "warning_count"), [(11, 0), (12, 1)])
def test_box_may_cross_the_border_by_one_pixel(scene, width, warning_count):
    dataset = scene.open({"train/images/a.jpg": None, "train/annotations/a.txt": f"70,1,{width},5,1,4,0,0"})
    assert len(check_dataset(dataset).findings) == warning_count


@pytest.mark.parametrize("label", ["", "0 .5 .5 0 0"])
def test_split_without_objects_is_an_error(scene, label, capsys):
    root = scene.write(scene.create_files("YOLO") | {"labels/train/a.txt": label})
    assert main(["data", "check", str(root)]) == 1
    assert f"The train split of {root} has no objects" in capsys.readouterr().out


def test_fractions_in_a_pixel_format_are_an_error(scene):
    files = scene.create_files("COCO")
    for annotation in files["annotations/instances_val2017.json"]["annotations"]:
        annotation["bbox"] = [0.1, 0.2, 0.3, 0.4]
    with pytest.raises(UserError, match="must be pixels, not fractions"):
        scene.open(files).read("val")


@pytest.mark.parametrize("directories", [("train/", "val/"), ("", "")], ids=["val", "holdout"])
def test_near_spelling_in_the_validation_labels_is_an_error(scene, directories):
    train, val = directories
    files = {f"{train}a.jpg": None, f"{train}a.xml": scene.voc, f"{val}b.jpg": None}
    dataset = scene.open(files | {f"{val}b.xml": scene.voc.replace("van", "Vans")})
    assert [error.kind for error in check_dataset(dataset).findings.errors] == ["misspelt classes"]
    with pytest.raises(UserError, match=r"'Vans', as in .*b.jpg, but the train split has only 'van'"):
        dataset.read("val")
    assert len(scene.open({f"{val}b.xml": scene.voc.replace("van", "cat")}).read("val")) == 1


def test_val_directory_without_labels_is_reported(scene):
    dataset = scene.open({"train/a.jpg": None, "train/a.xml": scene.voc, "valid/b.jpg": None})
    assert [finding.detail for finding in check_dataset(dataset).findings] == [str(scene.root / "valid")]


def test_empty_cvat_file_is_named(scene):
    with pytest.raises(UserError, match=r"annotations.xml, line 1: not valid XML"):
        scene.open(scene.create_files("CVAT") | {"annotations.xml": ""})


def test_empty_dota_labels_are_an_error(scene):
    dataset = scene.open({"train/images/a.jpg": None, "train/labelTxt/a.txt": ""})
    assert [error.kind for error in check_dataset(dataset).findings.errors] == ["splits without objects"]


def test_unreadable_image_directory_is_an_error(scene, monkeypatch):
    def deny_listing(directory, **options):
        raise PermissionError(13, "Permission denied", str(directory))

    dataset = scene.open(scene.create_files("VisDrone"))
    monkeypatch.setattr("uav_yolo.datasets.formats.directories.list_images", deny_listing)
    with pytest.raises(UserError, match="images is not readable"):
        dataset.read("train")
