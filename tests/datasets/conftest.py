"""One small scene, written in every format and layout."""

import io
import json
import re
import shutil
import zlib

import numpy as np
import pytest
from hypothesis import strategies as st
from PIL import Image

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.check import check_dataset
from uav_yolo.datasets.reading import open_dataset


def encode_image(seed, suffix=".jpg", size=(80, 40)):
    """Encode an image whose colour depends on the text `seed`."""
    file = io.BytesIO()
    colour = tuple(zlib.crc32(seed.encode()).to_bytes(4)[:3])
    Image.new("RGB", size, colour).save(file, Image.registered_extensions()[suffix.lower()])
    return file.getvalue()


class Scene:
    """A data set under `root` whose images are all 80 x 40 and labelled with a car and a van."""

    boxes = ((10, 10, 30, 20), (40, 5, 60, 35))
    names = ("car", "van")
    visdrone = "10,10,20,10,1,4,0,0\n40,5,20,30,1,5,0,1\n"
    yolo = "0 0.25 0.375 0.25 0.25\n1 0.625 0.5 0.25 0.75\n"
    yaml = "names: [car, van]\n"
    voc = """<?xml version="1.0" encoding="utf-8"?>
<annotation>
<size><width>80</width><height>40</height></size>
<object><name>car</name><difficult>0</difficult>
<bndbox><xmin>10</xmin><ymin>10</ymin><xmax>30</xmax><ymax>20</ymax></bndbox></object>
<object><name>van</name>
<bndbox><xmin>40</xmin><ymin>5</ymin><xmax>60</xmax><ymax>35</ymax></bndbox></object>
</annotation>
"""
    uav_rod = """<annotation>
<object><type>robndbox</type><name>car</name>
<robndbox><cx>20</cx><cy>15</cy><w>20</w><h>10</h><angle>0</angle></robndbox></object>
<object><type>robndbox</type><name>van</name>
<robndbox><cx>50</cx><cy>20</cy><w>30</w><h>20</h><angle>1.5707963268</angle></robndbox></object>
</annotation>
"""

    dota = "imagesource:GoogleEarth\ngsd:0.15\n10 10 30 10 30 20 10 20 car 0\n40 5 60 5 60 35 40 35 van 0\n"
    cvat_boxes = """<box label="car" xtl="10" ytl="10" xbr="30" ybr="20"/>
<box label="van" xtl="35" ytl="10" xbr="65" ybr="30" rotation="90"/>"""

    def __init__(self, root):
        self.root = root

    @staticmethod
    def create_coco(*file_names):
        objects = [(3, [10, 10, 20, 10]), (7, [40, 5, 20, 30])]
        return {
            "images": [
                {"id": 100 + index, "file_name": name, "width": 80, "height": 40}
                for index, name in enumerate(file_names)
            ],
            "annotations": [
                {"image_id": 100 + index, "category_id": category, "bbox": list(box), "iscrowd": 0}
                for index in range(len(file_names))
                for category, box in objects
            ],
            "categories": [{"id": 7, "name": "van"}, {"id": 3, "name": "car"}],
        }

    def create_files(self, name):
        """Return the files of format `name` in its standard layout: image `a` for training, `b` for validation."""
        if name == "COCO":
            return {
                "train2017/a.jpg": None,
                "val2017/b.jpg": None,
                "annotations/instances_train2017.json": self.create_coco("a.jpg"),
                "annotations/instances_val2017.json": self.create_coco("b.jpg"),
            }
        if name == "CVAT":
            images = "".join(
                f'<image name="{stem}.jpg" subset="{subset}" width="80" height="40">\n{self.cvat_boxes}</image>\n'
                for stem, subset in (("a", "Train"), ("b", "Validation"))
            )
            text = f"<annotations>\n{images}</annotations>\n"
            return {"images/Train/a.jpg": None, "images/Validation/b.jpg": None, "annotations.xml": text}
        image, label, text, second_split, extra_files = {
            "VisDrone": ("VisDrone2019-DET-{}/images", "VisDrone2019-DET-{}/annotations", self.visdrone, "val", {}),
            "UAV-ROD": ("{}/images", "{}/annotations", self.uav_rod, "test", {}),
            "DOTA": ("{}/images", "{}/labelTxt", self.dota, "val", {}),
            "YOLO": ("images/{}", "labels/{}", self.yolo, "val", {"data.yaml": self.yaml + YOLO_SPLITS}),
            "Pascal VOC": ("JPEGImages", "Annotations", self.voc, "val", IMAGE_SETS),
        }[name]
        label_suffix = ".xml" if name in ("UAV-ROD", "Pascal VOC") else ".txt"
        files = dict(extra_files)
        for split, stem in (("train", "a"), (second_split, "b")):
            files[f"{image.format(split)}/{stem}.jpg"] = None
            files[f"{label.format(split)}/{stem}{label_suffix}"] = text
        return files

    def write(self, files):
        """Write text, bytes or JSON; None writes an 80 x 40 image, and a (width, height) pair one of that size."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None or isinstance(content, tuple):
                content = encode_image(name, path.suffix, content or (80, 40))
            elif isinstance(content, dict | list):
                content = json.dumps(content, indent=1, ensure_ascii=False)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.root

    def open(self, files):
        return open_dataset(self.write(files))

    def assert_matches(self, dataset, names=None, **stems):
        """Assert that each split has the images with the given one-letter `stems`, each with the scene's boxes."""
        assert dataset.splits == tuple(stems)
        for split, expected in stems.items():
            table = dataset.read(split)
            assert "".join(image.stem for image in table.images) == expected
            assert table.classes == dataset.classes
            assert table.sizes.tolist() == [[80, 40]] * len(table)
            assert [table.classes[label] for label in table.labels] == list(names or self.names) * len(table)
            np.testing.assert_allclose(table.boxes, self.boxes * len(table), atol=1e-6)
            assert table.is_object.all()

    def assert_corruption_is_handled(self, files, data):
        """Replace tokens of one text file. It must then give valid boxes, or a `UserError` with its path."""
        name = data.draw(st.sampled_from([name for name, text in files.items() if text]))
        tokens = re.findall(rb'"\w+"|[\w.]+|.', files[name].encode(), re.DOTALL)
        for _ in range(data.draw(st.integers(1, 3))):
            tokens[data.draw(st.integers(0, len(tokens) - 1))] = data.draw(st.sampled_from(INVALID_TOKENS))
        shutil.rmtree(self.root, ignore_errors=True)
        try:
            report = check_dataset(self.open(files | {name: b"".join(tokens)}))
        except UserError as error:
            assert str(self.root) in str(error)
            return
        json.dumps(report.compute_counts(), ensure_ascii=False).encode()
        for table in report.tables.values():
            assert (abs(table.boxes) < 1e15).all()
            assert (table.labels < len(table.classes)).all()


INVALID_TOKENS = [b"", b"\n", b",", b" ", b"-", b"nan", b"1e999", b"9" * 400, b"\0", b"\xff", b"null", b"[]", b"{}"]
INVALID_TOKENS += [b'"', b"<", b">", b"&", b":", b"*", b"..", b"/", b"true", b"\\u0000", b"\\ud800", b"[[1]]"]
YOLO_SPLITS = "train: images/train\nval: images/val\n"
IMAGE_SETS = {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/val.txt": "b\n"}


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path / "航拍 flights")


@pytest.fixture(params=["VisDrone", "UAV-ROD", "YOLO", "COCO", "Pascal VOC", "DOTA", "CVAT"])
def format_name(request):
    return request.param
