import math

import numpy as np
import pytest

from uav_yolo.core.errors import UserError


@pytest.mark.parametrize(
    ("images", "labels"), [("{}", "{}"), ("{}/JPEGImages", "{}/Annotations"), ("images/{}", "annotations/{}")]
)
def test_split_directories(scene, images, labels):
    files = {}
    for split, stem in (("train", "a"), ("valid", "b")):
        files |= {f"{images.format(split)}/{stem}.jpg": None, f"{labels.format(split)}/{stem}.xml": scene.voc}
    scene.assert_matches(scene.open(files), train="a", val="b")


def test_the_devkit_with_trainval_and_test(scene):
    files = {name: text for name, text in scene.create_files("Pascal VOC").items() if "ImageSets" not in name}
    lists = {"trainval": "a", "test": "b.jpg", "car_train": "a -1", "val": ""}
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    dataset = scene.open({f"VOCdevkit/VOC2007/{name}": text for name, text in files.items()})
    scene.assert_matches(dataset, train="a", test="b")


def test_difficult_objects_parts_and_an_unknown_size(scene):
    part = "<part><name>wheel</name><bndbox><xmin>1</xmin></bndbox></part>"
    text = scene.voc.replace("<difficult>0", part + "<difficult>1").replace(">80<", ">0<")
    table = scene.open(scene.create_files("Pascal VOC") | {"Annotations/a.xml": text}).read("train")
    assert (table.classes, table.crowd.tolist()) == (("car", "van"), [True, False])
    assert table.boxes[0].tolist() == [10, 10, 30, 20]


def test_oriented_boxes_keep_their_angle(scene):
    angle = math.atan2(3, 4)
    text = scene.uav_rod.replace("<angle>0", f"<angle>{angle}")
    table = scene.open(scene.create_files("UAV-ROD") | {"train/annotations/a.xml": text}).read("train")
    assert table.boxes[0] == pytest.approx([9, 5, 31, 25])
    assert table.oriented_boxes == pytest.approx(np.array([[20, 15, 20, 10, angle], [50, 20, 30, 20, math.pi / 2]]))
    assert table.has_oriented_labels


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmin>10", "<xmin>10,5", "object 1: in <xmin>, '10,5' is not a valid number"),
        ("<xmin>10</xmin>", "", "object 1: <bndbox> has no <xmin>"),
        ("<name>van</name>", "", "object 2: <object> has no <name>"),
        ("van", "R&D", "line 6: not valid XML"),
        ("<?xml", "\n\n<<?xml", "line 3: not valid XML"),
        ("utf-8", "gbk", "its declared encoding is not supported"),
        (">80<", ">160<", "160 x 40 pixels, but it is 80 x 40"),
    ],
)
def test_invalid_file_fails_only_its_split(scene, old, new, message):
    dataset = scene.open(scene.create_files("Pascal VOC") | {"Annotations/a.xml": scene.voc.replace(old, new)})
    assert len(dataset.read("val")) == 1
    with pytest.raises(UserError, match=f"a.xml.*{message}"):
        dataset.read("train")


def test_cvat_rotation_is_in_degrees(scene):
    rotation = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    text = scene.voc.replace("<name>van</name>", f"<name>van</name>{rotation}")
    table = scene.open(scene.create_files("Pascal VOC") | {"Annotations/a.xml": text}).read("train")
    assert table.boxes[1] == pytest.approx([35, 10, 65, 30])
    assert table.oriented_boxes[:, 4] == pytest.approx([0, math.pi / 2])
