"""The formats with oriented boxes, each checked against the same rectangle."""

import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from uav_yolo.cli import main
from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image
from uav_yolo.core.oriented import compute_oriented_iou
from uav_yolo.datasets.check import check_dataset
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.table import IGNORED_REGION, trainable

# A 20 x 10 box at (40, 20), rotated clockwise by atan(3 / 4).
CORNERS = [(35, 10), (51, 22), (45, 30), (29, 18)]
ORIENTED_BOX = (40, 20, 20, 10, math.atan2(3, 4))
POLYGON_FORMATS = ["DOTA", "YOLO", "DroneVehicle", "CVAT"]


def create_polygon_files(format_name, corners):
    """One training image whose second object is a car with `corners`."""
    polygons = [[(1, 1), (9, 1), (9, 5), (1, 5)], corners]
    if format_name == "DOTA":
        rows = "".join(" ".join(f"{x} {y}" for x, y in polygon) + " car 0\n" for polygon in polygons)
        return {"train/images/a.png": None, "train/labelTxt/a.txt": rows}
    if format_name == "YOLO":
        rows = "".join("0 " + " ".join(f"{x / 80} {y / 40}" for x, y in polygon) + "\n" for polygon in polygons)
        return {"images/a.png": None, "labels/a.txt": rows, "classes.txt": "car"}
    if format_name == "CVAT":
        points = (";".join(f"{x},{y}" for x, y in polygon) for polygon in polygons)
        return create_cvat_files("".join(f'<polygon label="car" points="{text}"/>' for text in points))
    objects = "".join(format_voc_polygon("car", polygon) for polygon in polygons)
    return {"train/trainimg/a.png": None, "train/trainlabel/a.xml": f"<annotation>{objects}</annotation>"}


def format_voc_polygon(name, corners):
    tags = "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(corners, start=1))
    return f"<object><name>{name}</name><polygon>{tags}</polygon></object>"


def create_cvat_files(shapes):
    image = f'<image id="0" name="a.png" width="80" height="40">{shapes}</image>'
    return {"images/a.png": None, "annotations.xml": f"<annotations><version>1.1</version>{image}</annotations>"}


def inspect_train_split(scene, files):
    return scene.open(files).inspect_split("train")


@pytest.mark.parametrize("format_name", POLYGON_FORMATS)
def test_polygon_becomes_an_oriented_box(scene, format_name):
    dataset = scene.open(create_polygon_files(format_name, CORNERS))
    table, findings = dataset.inspect_split("train")
    assert (dataset.format, table.classes, table.has_oriented_labels, findings) == (format_name, ("car",), True, [])
    assert table.oriented_boxes[1] == pytest.approx(ORIENTED_BOX, abs=1e-4)
    assert table.boxes[1] == pytest.approx([29, 10, 51, 30])


@pytest.mark.parametrize("format_name", POLYGON_FORMATS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(st.floats(3, 30), st.floats(3, 30), st.floats(-7, 7), st.integers(0, 3), st.sampled_from([1, -1]))
def test_any_angle_and_corner_order(scene, format_name, width, height, angle, first_corner, direction):
    offsets = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
    points = 40 + 20j + (offsets.real * width + 1j * offsets.imag * height) / 2 * np.exp(1j * angle)
    corners = [(point.real, point.imag) for point in np.roll(points, first_corner)[::direction].tolist()]
    table, _ = inspect_train_split(scene, create_polygon_files(format_name, corners))
    assert compute_oriented_iou(table.oriented_boxes[1], np.array([40, 20, width, height, angle])) > 0.999


@pytest.mark.parametrize("format_name", POLYGON_FORMATS)
def test_crossed_polygon_is_an_error_with_its_row(scene, format_name, capsys):
    root = scene.write(create_polygon_files(format_name, [CORNERS[index] for index in (0, 2, 1, 3)]))
    assert main(["data", "check", str(root)]) == 1
    locations = {"CVAT": "annotations.xml, image a.png, object 2", "DroneVehicle": "a.xml, object 2"}
    assert f"{locations.get(format_name, 'a.txt, line 2')}: a crossed polygon" in capsys.readouterr().out


@pytest.mark.parametrize("format_name", POLYGON_FORMATS)
def test_flat_polygon_is_reported_and_not_trained_on(scene, format_name):
    table, findings = inspect_train_split(scene, create_polygon_files(format_name, [(1, 1), (7, 4), (13, 7), (3, 2)]))
    assert [(finding.kind[:13], finding.detail[-2:]) for finding in findings] == [("flat polygons", " 2")]
    assert trainable(table)[0].boxes.round(6).tolist() == [[1, 1, 9, 5]]


def test_concave_polygon_is_not_crossed(scene):
    _, findings = inspect_train_split(scene, create_polygon_files("DOTA", [(0, 0), (20, 10), (0, 20), (5, 10)]))
    assert not findings


def test_missing_angle_is_an_error_with_its_object(scene):
    files = scene.create_files("UAV-ROD") | {"train/annotations/a.xml": scene.uav_rod.replace("<angle>0</angle>", "")}
    with pytest.raises(UserError, match=r"a.xml, object 1: <robndbox> has no <angle>"):
        scene.open(files).read("train")


def test_boxes_that_cross_each_other_are_not_duplicates(scene):
    rows = "35 10 51 22 45 30 29 18 car\n45 10 51 18 35 30 29 22 car\n35 10 51 22 45 30 29 18 car"
    table, _ = inspect_train_split(scene, {"images/a.png": None, "labelTxt/a.txt": rows})
    assert trainable(table)[1] == {"duplicate": 1}


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{}/images", "{}/labelTxt"),
        ("{}/images", "{}/labelTxt-v1.0/labelTxt"),
        ("{0}/images", "{0}/labelTxt-v1.5/DOTA-v1.5_{0}"),
        ("{}/images", "{}/annfiles"),
        ("{}/images", "{}/annotations"),
        ("images/{}", "labels/{}"),
    ],
)
def test_dota_layouts(scene, images, labels):
    files = {"test/images/c.png": None}
    for split, stem in (("train", "a"), ("val", "b")):
        files |= {f"{images.format(split)}/{stem}.png": None, f"{labels.format(split)}/{stem}.txt": scene.dota}
    dataset = scene.open(files)
    scene.assert_matches(dataset, train="a", val="b")
    assert [image.name for image in dataset.read("challenge").images] == ["c.png"]


def test_dota_difficulty_is_optional(scene):
    rows = "\n".join(f"{n} 1 9 1 9 5 {n} 5 small vehicle {flag}" for n, flag in enumerate(["", "0", "1", "2"]))
    table, _ = inspect_train_split(scene, {"images/a.png": None, "labelTxt/a.txt": rows})
    assert (table.classes, table.crowd.tolist()) == (("small vehicle",), [False, False, True, True])
    assert not table.has_oriented_labels


@pytest.mark.parametrize(
    "row", ["1 1 9 1 9 5 1 car 0", "1 1 9 1 9 5 1 5 0", "1,5 1 9 1 9 5 1 5 car 0", "1 1 9 1 9 5 1 5 car 0.87", "car"]
)
def test_invalid_dota_row_is_rejected(scene, row):
    with pytest.raises(UserError, match=r"a.txt, line 2: "):
        scene.open({"images/a.png": None, "labelTxt/a.txt": f"gsd:null\n{row}"}).read("train")


@pytest.mark.parametrize(("parent", "bands"), [("{0}/", ["", "r"]), ("{0}/{0}/", [""]), ("", ["r"])])
def test_drone_vehicle(scene, parent, bands):
    names = ["feright car", "feright_car", "feright", "truvk", "*"]
    objects = "".join(format_voc_polygon(name, CORNERS) for name in names)
    objects += "<object><name>car</name><point><x>3</x><y>3</y></point></object></annotation>"
    files = {}
    for split in ("train", "val"):
        for band in bands:
            files[f"{parent.format(split)}{split}img{band}/a.jpg"] = None
            files[f"{parent.format(split)}{split}label{band}/a.xml"] = scene.voc.replace("</annotation>", objects)
    table = scene.open(files).read("val")
    assert table.classes == ("car", "freight car", "truck", "van")
    assert table.labels.tolist() == [0, 3, 1, 1, 1, 2, IGNORED_REGION, 0]
    assert [image.parent.name for image in table.images] == [f"valimg{bands[0]}"]


def test_cvat_rotation_is_clockwise_about_the_centre(scene):
    box = f'<box label="car" xtl="30" ytl="15" xbr="50" ybr="25" rotation="{math.degrees(ORIENTED_BOX[4])}"/>'
    table, findings = inspect_train_split(scene, create_cvat_files(box + '<tag label="day"/><points label="nest"/>'))
    assert table.oriented_boxes == pytest.approx(np.array([ORIENTED_BOX]))
    assert table.boxes[0] == pytest.approx([29, 10, 51, 30])
    assert [finding.detail[-18:] for finding in findings] == ["object 3: <points>"]


def test_cvat_tracks_become_frames(scene):
    boxes = "".join(f'<box frame="{n}" outside="{n // 2}" xtl="{n}" ytl="1" xbr="9" ybr="5"/>' for n in range(3))
    files = {f"images/frame_{frame:06}.PNG": None for frame in range(3)}
    files["annotations.xml"] = f'<annotations><track id="0" label="car">{boxes}</track></annotations>'
    table, findings = inspect_train_split(scene, files)
    assert (table.offsets.tolist(), table.boxes[:, 0].tolist(), findings) == ([0, 1, 2, 2], [0, 1], [])


@pytest.mark.parametrize(
    "names", [("DJI_0001.JPG", "DJI_0002.JPG"), ("frame_000001.png", "frame_000002.png")], ids=["photos", "ffmpeg"]
)
def test_cvat_tracks_are_never_shifted_to_another_frame(scene, names):
    boxes = "".join(f'<box frame="{n}" xtl="1" ytl="1" xbr="9" ybr="5"/>' for n in range(2))
    files = {f"images/{name}": None for name in names}
    with pytest.raises(UserError, match="counts frames from 0"):
        scene.open(files | {"annotations.xml": f'<annotations><track label="car">{boxes}</track></annotations>'})


@pytest.mark.parametrize("subset", ["", "default"], ids=["task", "project"])
@pytest.mark.parametrize(
    "template", ['<image name="frame_000005" {}>{}</image>', '<track label="car" {}>{}</track>'], ids=["image", "track"]
)
def test_cvat_exports_of_a_video(scene, subset, template):
    box = '<box label="car" frame="5" xtl="1" ytl="1" xbr="9" ybr="5"/>'
    content = template.format(f'subset="{subset}"' if subset else "", box)
    files = {f"images/{subset}/frame_000005.PNG": None, "annotations.xml": f"<annotations>{content}</annotations>"}
    table, findings = inspect_train_split(scene, files)
    assert (table.boxes.tolist(), findings) == ([[1, 1, 9, 5]], [])


def test_cvat_subsets_of_other_names_are_trained_on(scene):
    subsets = ("Train", "default", "flight 2")
    images = "".join(f'<image name="a.jpg" subset="{subset}">{scene.cvat_boxes}</image>' for subset in subsets)
    files = {f"images/{subset}/a.jpg": None for subset in subsets}
    table, findings = inspect_train_split(scene, files | {"annotations.xml": f"<annotations>{images}</annotations>"})
    assert (tuple(image.parent.name for image in table.images), findings) == (subsets, [])


def test_cvat_ellipses_and_masks_are_objects(scene):
    ellipse = f'<ellipse label="car" cx="40" cy="20" rx="10" ry="5" rotation="{math.degrees(ORIENTED_BOX[4])}"/>'
    mask = '<mask label="van" rle="0, 6" left="4" top="5" width="3" height="2"/>'
    table, findings = inspect_train_split(scene, create_cvat_files(ellipse + mask))
    assert table.oriented_boxes[0] == pytest.approx(ORIENTED_BOX)
    assert (table.classes, table.boxes[1].tolist(), findings) == (("car", "van"), [4, 5, 7, 7], [])


@pytest.mark.parametrize("converted_format", ["YOLO", "COCO", None])
def test_converted_labels_take_precedence_over_dota_files(scene, converted_format):
    files = scene.create_files("DOTA")
    if converted_format == "COCO":
        files |= {"train/DOTA.json": scene.create_coco("a.jpg"), "val/DOTA.json": scene.create_coco("b.jpg")}
    else:
        files |= {"data.yaml": f"{scene.yaml}train: train/images\nval: val/images", "README.roboflow.txt": "Exported"}
    if converted_format == "YOLO":
        files |= {"train/labels/a.txt": scene.yolo, "val/labels/b.txt": scene.yolo}
    dataset = scene.open(files)
    assert dataset.format == (converted_format or "DOTA")
    scene.assert_matches(dataset, train="a", val="b")


def test_check_draws_the_rotated_outline(scene, tmp_path):
    root = scene.write(create_polygon_files("DOTA", CORNERS))
    assert main(["data", "check", str(root), "--out", str(tmp_path / "pictures")]) == 0
    picture, original = read_image(tmp_path / "pictures/train_01_a.jpg"), read_image(root / "train/images/a.png")
    is_drawn = np.abs(picture[:40].astype(int) - original).max(axis=2) > 40
    assert is_drawn[16, 43] and not is_drawn[10, 50]  # The middle of an edge, and a corner of the enclosing box.
    assert main(["data", "check", str(root), "--out", str(root / "train/images/pictures")]) == 1


def test_hit_uav_sample(shared):
    report = check_dataset(open_dataset(shared / "data" / "oriented-sample"))
    assert "DontCare" not in report.classes and not report.findings.errors
    assert sum(len(table.labels) for table in report.tables.values()) == 419
    assert all(table.has_oriented_labels for table in report.tables.values())


YOLO_POLYGON_FILES = {
    "classes.txt": "car",
    "images/a.jpg": None,
    "images/b.jpg": None,
    "labels/a.txt": "0 .1 .2 .5 .1 .6 .5 .2 .6\n0 .5 .5 .2 .2",
    "labels/b.txt": "0 .1 .1 .3 .1 .4 .3 .2 .5 .1 .4\n0 .5 .5 .6 .5 .6 .6",
}
CVAT_TRACK_FILES = {
    "images/frame_000000.png": None,
    "annotations.xml": '<annotations><track label="car"><polygon frame="0" points="1,1;9,1;9,5;1,5"/>'
    '<ellipse frame="0" cx="9" cy="9" rx="4" ry="2" rotation="30"/></track></annotations>',
}
DRONE_VEHICLE_FILES = {
    "train/trainimg/a.jpg": None,
    "train/trainlabel/a.xml": "<annotation><object><name>car</name><polygon><x1>1</x1><y1>1</y1><x2>9</x2><y2>1</y2>"
    "<x3>9</x3><y3>5</y3><x4>1</x4><y4>5</y4></polygon></object></annotation>",
}


@pytest.mark.parametrize(
    "files", [YOLO_POLYGON_FILES, CVAT_TRACK_FILES, DRONE_VEHICLE_FILES], ids=["YOLO", "CVAT", "DroneVehicle"]
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_corrupt_polygons_are_read_or_rejected_with_their_path(scene, files, data):
    scene.assert_corruption_is_handled(files, data)
