import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.table import IGNORED_REGION

UAVDT_LABELS = "UAV-benchmark-MOTD_v1.0/GT"


def create_visdrone_files(task="VID"):
    # Rows are ordered by track, as published.
    rows = "1,0,10,10,20,10,1,4,0,0\n3,0,11,10,20,10,0,4,0,0\n1,1,0,0,5,5,0,0,0,0\n1,2,1,1,5,5,1,11,0,0\n"
    files = {}
    for split in ("train", "val", "test-dev"):
        directory = f"VisDrone2019-{task}-{split}"
        files[f"{directory}/annotations/uav0000086_00000_v.txt"] = rows
        files |= {f"{directory}/sequences/uav0000086_00000_v/{frame:07}.jpg": None for frame in (1, 2, 3)}
    return files


def create_uavdt_files(frame_count=2):
    files = {}
    for name in ("M0101", "M0701"):
        files |= {f"UAV-benchmark-M/{name}/img{frame:06}.jpg": None for frame in range(1, frame_count + 1)}
        files[f"{UAVDT_LABELS}/{name}_gt_whole.txt"] = "1,1,10,10,20,10,1,1,3\n2,1,11,10,20,10,1,4,1\n"
        files[f"{UAVDT_LABELS}/{name}_gt.txt"] = "1,1,10,10,20,10,1,1,-1\n"
        files[f"{UAVDT_LABELS}/{name}_gt_ignore.txt"] = "1,9,0,0,5,5,1,-1,-1\n" if name == "M0101" else ""
    return files


@pytest.mark.parametrize("task", ["VID", "MOT"])
def test_visdrone_video(scene, task, capsys):
    dataset = scene.open(create_visdrone_files(task))
    table = dataset.read("val")
    assert (dataset.format, dataset.splits) == ("VisDrone video", ("train", "val", "test"))
    assert (table.offsets.tolist(), table.labels.tolist()) == ([0, 2, 2, 3], [3, IGNORED_REGION, 3])
    assert (table.crowd.tolist(), table.boxes[2].tolist()) == ([False, False, True], [11, 10, 31, 20])
    assert open_dataset(scene.root / f"VisDrone2019-{task}-val").splits == ("val",)
    assert capsys.readouterr().err == ""


def test_two_tasks_in_one_directory_are_ambiguous(scene):
    with pytest.raises(UserError, match="could both be the train split"):
        scene.open(create_visdrone_files() | scene.create_files("VisDrone"))


def test_uavdt_has_its_published_split_and_ignored_regions(scene):
    dataset = scene.open(create_uavdt_files())
    table = dataset.read("train")
    assert (dataset.format, dataset.splits, table.classes) == ("UAVDT", ("train", "test"), ("car", "truck", "bus"))
    assert (table.offsets.tolist(), table.labels.tolist()) == ([0, 2, 3], [2, IGNORED_REGION, 0])
    assert table.boxes[0].tolist() == [10, 10, 30, 20]
    assert {image.parent.name for image in dataset.read("test").images} == {"M0701"}


def test_uavdt_attribute_files_define_the_split(scene):
    dataset = scene.open(create_uavdt_files() | {"M_attr/test/M0101_attr.txt": "", "M_attr/train/M0701 _attr.txt": ""})
    assert {image.parent.name for image in dataset.read("test").images} == {"M0101"}


def test_frames_long_after_the_last_label_are_not_background(scene):
    table, findings = scene.open(create_uavdt_files(frame_count=33)).inspect_split("train")
    assert (len(table), len(findings)) == (2, 31)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({f"{UAVDT_LABELS}/M0101_gt_whole.txt": "\n1,1,10,10,20,10,1,1,-1"}, "line 2: unknown class"),
        ({f"{UAVDT_LABELS}/M0101_gt_whole.txt": "1,10,10,20,10,1,1,1"}, "line 1: expected frame,id"),
        ({f"{UAVDT_LABELS}/M0101_gt_ignore.txt": "1.5,1,10,10,20,10,1,1,1"}, "ignore.txt, line 1: the frame number"),
        ({"UAV-benchmark-M/M0101/img000000.jpg": None}, "counts frames from 1"),
        ({"UAV-benchmark-M/M0101/img000001.png": None}, "the same frame number"),
    ],
)
def test_invalid_input_is_rejected(scene, files, message):
    with pytest.raises(UserError, match=message):
        scene.open(create_uavdt_files() | files).read("train")


@pytest.mark.parametrize("create_files", [create_visdrone_files, create_uavdt_files])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_corrupt_labels_are_read_or_rejected_with_their_path(scene, create_files, data):
    scene.assert_corruption_is_handled(create_files(), data)
