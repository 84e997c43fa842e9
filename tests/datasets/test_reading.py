"""Behaviour that all formats share."""

import json
import re
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.reading import compute_holdout_mask, open_dataset
from uav_yolo.datasets.table import IGNORED_REGION


def serialise_json(files):
    return {
        name: json.dumps(content, indent=1) if isinstance(content, dict) else content for name, content in files.items()
    }


def assert_default_splits(scene, dataset, names=None):
    scene.assert_matches(dataset, names, **{"train": "a", dataset.validation_split: "b"})


def test_standard_layout(scene, format_name, capsys):
    dataset = scene.open(scene.create_files(format_name))
    assert (dataset.format, dataset.root) == (format_name, scene.root)
    assert dataset.validation_split == ("test" if format_name == "UAV-ROD" else "val")
    assert_default_splits(scene, dataset)
    assert dataset.read("train") is dataset.read("train")
    assert capsys.readouterr().err == ""


TEXT_TRANSFORMS = {
    "byte-order mark": lambda name, text: "\ufeff" + text,
    "CRLF": lambda name, text: text.replace("\n", "\r\n"),
    "CR": lambda name, text: text.replace("\n", "\r"),
    "blank lines": lambda name, text: "\n" + text.replace("\n", "\n  \n"),
    "no final newline": lambda name, text: text.rstrip(),
    "trailing commas": lambda name, text: text.replace("\n", ",\n") if name.endswith(".txt") else text,
    "spaces": lambda name, text: re.sub(r"(?<=\w)<", " <", text.replace(",", " , ").replace("\n", " \n")),
    "decimals": lambda name, text: re.sub(r"(?<![\w.\"-])(\d+)(?![\w.])", r"\1.0", text),
}


@pytest.mark.parametrize("transform_name", TEXT_TRANSFORMS)
def test_text_variants_give_the_same_table(scene, format_name, transform_name):
    files = serialise_json(scene.create_files(format_name))
    assert_default_splits(
        scene, scene.open({name: text and TEXT_TRANSFORMS[transform_name](name, text) for name, text in files.items()})
    )


def test_upper_case_suffixes_system_files_and_a_parent_directory(scene, format_name, capsys):
    files = {}
    for name, content in scene.create_files(format_name).items():
        directory, _, file = f"export/{name}".rpartition("/")
        stem, _, suffix = file.partition(".")
        files[f"{directory}/{stem}.{suffix.upper()}"] = content
        system_files = [
            f"{directory}/{system_name}" for system_name in (f"._{file}", ".DS_Store", "Thumbs.db", "desktop.ini")
        ]
        files |= dict.fromkeys([*system_files, f"__MACOSX/{directory}/{file}"], b"\0\5\x16\7\xff")
    assert_default_splits(scene, scene.open(files))
    assert capsys.readouterr().err == ""


def test_relative_roots(scene, format_name, monkeypatch):
    monkeypatch.chdir(scene.write(scene.create_files(format_name)))
    assert_default_splits(scene, open_dataset("."))
    assert_default_splits(scene, open_dataset(f"../{scene.root.name}"))


@pytest.mark.parametrize("format_name", ["YOLO", "COCO", "Pascal VOC", "DOTA", "CVAT"])
def test_non_ascii_class_names(scene, format_name):
    files = serialise_json(scene.create_files(format_name))
    for name, text in files.items():
        files[name] = text and text.replace("car", unicodedata.normalize("NFD", "vélo")).replace("van", "货车")
    assert_default_splits(scene, scene.open(files), ["vélo", "货车"])


@pytest.mark.parametrize("format_name", ["YOLO", "COCO", "Pascal VOC", "DOTA", "CVAT"])
@pytest.mark.parametrize("name", ["ignored regions", "DontCare", "ignore", "ignored-region"])
def test_class_that_names_ignored_regions(scene, format_name, name):
    files = serialise_json(scene.create_files(format_name))
    table = scene.open({path: text and text.replace("car", name) for path, text in files.items()}).read("val")
    assert (table.classes, table.labels.tolist()) == (("van",), [IGNORED_REGION, 0])


@pytest.mark.parametrize("format_name", ["YOLO", "COCO", "Pascal VOC", "DOTA", "CVAT"])
@pytest.mark.parametrize("name", ["car\u200b", "\ufeffcar", "c\xadar", "car\xa0", "\u200ecar\ufe0f"])
def test_invisible_characters_do_not_make_another_class(scene, format_name, name):
    files = serialise_json(scene.create_files(format_name))
    table = scene.open({path: text and text.replace("van", name) for path, text in files.items()}).read("val")
    assert (table.classes, table.labels.tolist()) == (("car",), [0, 0])


def test_reopening_reads_a_modified_label(scene):
    files = scene.create_files("YOLO")
    assert len(scene.open(files).read("train").labels) == 2
    assert len(scene.open({"labels/train/a.txt": ""}).read("train").labels) == 0


def test_missing_data_error_names_the_download_command(scene):
    with pytest.raises(UserError, match=r"uav_rod does not exist.*uav-yolo data get visdrone$"):
        open_dataset(scene.root / "uav_rod")
    scene.root /= "visdrone"
    command = f"uav-yolo data get visdrone --out '{scene.root}'"
    with pytest.raises(UserError, match=f"does not exist.*{command}"):
        open_dataset(scene.root)
    with pytest.raises(UserError, match=f"is empty.*{command}"):
        scene.open({".DS_Store": ""})
    with pytest.raises(UserError, match=f"no labels in a known format.*{command}"):
        scene.open({"a.jpg": None})
    with pytest.raises(UserError, match="is a file"):
        open_dataset(scene.root / "a.jpg")


def test_a_missing_split_names_those_that_exist(scene):
    with pytest.raises(UserError, match="no labelled val split, only train and test"):
        scene.open(scene.create_files("UAV-ROD")).read("val")


def test_several_data_sets_are_ambiguous(scene):
    files = {f"{parent}/{name}": text for parent in "xy" for name, text in scene.create_files("Pascal VOC").items()}
    with pytest.raises(UserError, match="several data sets"):
        scene.open(files)


def test_data_set_without_splits_holds_out_a_fifth(scene, capsys):
    files = {"classes.txt": "car\nvan\n"}
    for stem in "abcdefghij":
        files |= {f"images/{stem}.jpg": None, f"labels/{stem}.txt": scene.yolo}
    scene.assert_matches(scene.open(files), train="abcdfghi", val="ej")
    assert "2 of its 10 images are held out of training" in capsys.readouterr().err


def test_single_image_cannot_be_split(scene):
    with pytest.raises(UserError, match="one image"):
        scene.open({"a.jpg": None, "a.xml": scene.voc}).read("train")


@given(st.integers(2, 5000))
def test_holdout_is_a_fifth_in_few_contiguous_blocks(image_count):
    is_val = compute_holdout_mask(image_count)
    assert 0 < is_val.sum() < image_count
    assert abs(is_val.sum() - image_count / 5) <= 4
    assert (is_val[1:] != is_val[:-1]).sum() <= 7


def test_scoring_on_training_images_warns(scene, capsys):
    yaml_text = scene.yaml + "train: images/train\nval: images/train"
    scene.open(scene.create_files("YOLO") | {"data.yaml": yaml_text}).read("val")
    assert "also trained on" in capsys.readouterr().err


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(data=st.data())
def test_corrupt_labels_are_read_or_rejected_with_their_path(scene, format_name, data):
    scene.assert_corruption_is_handled(serialise_json(scene.create_files(format_name)), data)


MEMORY_LIMITED_SCRIPT = """
import resource, sys
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.reading import open_dataset

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28,) * 2)
for root in sys.argv[1:]:
    try:
        print(open_dataset(root).read("train").labels)
    except UserError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")
def test_oversized_input_is_rejected_under_a_memory_limit(scene):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(12))
    coco_file = "annotations/instances_train2017.json"
    cases = [  # An integer appends that many zero bytes to the file.
        ("VisDrone", "VisDrone2019-DET-train/annotations/a.txt", 2**26, "limit of 32 MB"),
        ("YOLO", "labels/train/a.txt", "0 .5 .5 .1 .1\n" * 100_001, "more than 100,000 boxes"),
        ("YOLO", "labels/train/a.txt", "00\n" * 5_000_000, "more than 100,000 boxes"),
        ("YOLO", "labels/train/a.txt", "00 " * 5_000_000, "line 1: more than"),
        ("YOLO", "data.yaml", 2**21, "limit of 1 MB"),
        ("YOLO", "data.yaml", "names: " + "[" * 600, "nested too deeply"),
        ("YOLO", "data.yaml", f"a0: &a0 x\n{aliases}names: *a12\nnc: *a12", "`names` must"),
        ("COCO", coco_file, 2**30, "limit of 512 MB"),
        ("COCO", coco_file, '{"annotations":[' + "{}," * 6_000_000, "6,000,000 JSON objects"),
        ("COCO", coco_file, '{"annotations":' + "[" * 100_000, "nested too deeply"),
        ("UAV-ROD", "train/annotations/a.xml", "<annotation>" * 100_000, "not valid XML"),
        ("UAV-ROD", "train/annotations/a.xml", "<annotation>" + "<a/>" * 5_000_000, "1,500,000 elements"),
        ("UAV-ROD", "train/annotations/a.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><a>&e12;</a>', "entity"),
    ]
    parent, roots = scene.root, []
    for index, (format_name, name, content, _) in enumerate(cases):
        scene.root = parent / str(index)
        roots.append(scene.write(scene.create_files(format_name)))
        if isinstance(content, int):
            with (scene.root / name).open("r+b") as file:
                file.truncate((scene.root / name).stat().st_size + content)
        else:
            scene.write({name: content})
    process = subprocess.run([sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *roots], capture_output=True, text=True)
    shutil.rmtree(parent)
    assert process.returncode == 0, process.stderr
    for message, (*_, expected) in zip(process.stdout.splitlines(), cases, strict=True):
        assert expected in message


@pytest.mark.parametrize(
    ("format_name", "file_name"), [("YOLO", "data.yaml"), ("COCO", "annotations/instances_val2017.json")]
)
def test_utf16_file_is_reported_and_not_skipped(scene, format_name, file_name):
    files = serialise_json(scene.create_files(format_name))
    with pytest.raises(UserError, match=f"{Path(file_name).name}, line 1: not UTF-8"):
        scene.open(files | {file_name: files[file_name].encode("utf-16")}).read("val")


@pytest.mark.parametrize("key", ["iscrowd", "ignore", "uncertain", "difficult"])
@pytest.mark.parametrize(
    ("value", "is_crowd"), [("true", True), (" Yes ", True), ("1", True), ("0", False), ("", False)]
)
def test_crowd_flags_in_xml_formats(scene, key, value, is_crowd):
    attribute = f"<attributes><attribute><name>{key}</name><value>{value}</value></attribute></attributes>"
    voc_text = scene.voc.replace("<difficult>0</difficult>", f"<{key}>{value}</{key}>")
    voc_text = voc_text.replace("<name>van</name>", f"<name>van</name>{attribute}")
    cvat_files = scene.create_files("CVAT")
    cvat_text = cvat_files["annotations.xml"].replace("/>", f'><attribute name="{key}">{value}</attribute></box>')
    for files in (
        scene.create_files("Pascal VOC") | {"Annotations/a.xml": voc_text},
        cvat_files | {"annotations.xml": cvat_text},
    ):
        assert scene.open(files).read("train").crowd.tolist() == [is_crowd] * 2
        shutil.rmtree(scene.root)
