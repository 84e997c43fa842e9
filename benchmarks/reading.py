"""Time the data set readers on VisDrone, and on the same boxes written in the other formats.

python benchmarks/reading.py data/visdrone [--images N]
"""

import argparse
import json
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from uav_yolo.core.geometry import compute_corners, convert_xyxy_to_cxcywh, convert_xyxy_to_xywh, normalize_boxes
from uav_yolo.core.images import read_image
from uav_yolo.datasets.formats.visdrone import read_rows
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.datasets.table import BoxTable, trainable


def write_yolo(table: BoxTable, root: Path) -> None:
    (root / "data.yaml").write_text(json.dumps({"names": table.classes, "val": "val"}))
    for index, image in enumerate(table.images):
        boxes = normalize_boxes(table.boxes[table.rows(index)], table.sizes[index])
        rows = np.column_stack([table.labels[table.rows(index)], convert_xyxy_to_cxcywh(boxes)])
        np.savetxt(root / "val" / f"{image.stem}.txt", rows, "%.6g")


def write_coco(table: BoxTable, root: Path) -> None:
    rows = zip(
        table.image_indices.tolist(), table.labels.tolist(), convert_xyxy_to_xywh(table.boxes).tolist(), strict=True
    )
    content = {
        "images": [{"id": index, "file_name": image.name} for index, image in enumerate(table.images)],
        "categories": [{"id": label, "name": name} for label, name in enumerate(table.classes)],
        "annotations": [{"image_id": image, "category_id": label, "bbox": bbox} for image, label, bbox in rows],
    }
    (root / "val.json").write_text(json.dumps(content))


def write_voc(table: BoxTable, root: Path) -> None:
    for index, image in enumerate(table.images):
        rows = zip(table.labels[table.rows(index)], table.boxes[table.rows(index)], strict=True)
        objects = "".join(
            f"<object><name>{table.classes[label]}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
            for label, (x1, y1, x2, y2) in rows
        )
        (root / "val" / f"{image.stem}.xml").write_text(f"<annotation>{objects}</annotation>")


def write_dota(table: BoxTable, root: Path) -> None:
    (root / "val" / "labelTxt").mkdir()
    for index, image in enumerate(table.images):
        rows = zip(table.labels[table.rows(index)], compute_corners(table.boxes[table.rows(index)]), strict=True)
        lines = [f"{' '.join(map(str, corners.ravel()))} {table.classes[label]} 0\n" for label, corners in rows]
        (root / "val" / "labelTxt" / f"{image.stem}.txt").write_text("".join(lines))


def write_cvat(table: BoxTable, root: Path) -> None:
    images = []
    for index, image in enumerate(table.images):
        rows = zip(table.labels[table.rows(index)], table.boxes[table.rows(index)], strict=True)
        boxes = "".join(
            f'<box label="{table.classes[label]}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'
            for label, (x1, y1, x2, y2) in rows
        )
        images.append(f'<image name="{image.name}">{boxes}</image>')
    (root / "val" / "annotations.xml").write_text(f"<annotations>{''.join(images)}</annotations>")


def write_visdrone_video(table: BoxTable, root: Path) -> None:
    """All images become the frames of one sequence. UAVDT has the same reader."""
    for directory in ("sequences/flight", "annotations"):
        (root / "val" / directory).mkdir(parents=True)
    for frame, image in enumerate(table.images, start=1):
        (root / "val" / image.name).rename(root / "val" / "sequences" / "flight" / f"{frame:07}{image.suffix}")
    ones = np.ones(len(table.labels))
    columns = [table.image_indices + 1, ones, convert_xyxy_to_xywh(table.boxes), ones, table.labels + 1, ones, ones]
    np.savetxt(root / "val" / "annotations" / "flight.txt", np.column_stack(columns), "%g", ",")


WRITERS = {
    "YOLO": write_yolo,
    "COCO": write_coco,
    "Pascal VOC": write_voc,
    "DOTA": write_dota,
    "CVAT": write_cvat,
    "VisDrone video": write_visdrone_video,
}


def print_timing(task: str, function: Callable[[], object]) -> None:
    print(f"{task:<40}{min(timeit.repeat(function, timer=time.process_time, number=1, repeat=3)):8.3f} CPU s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a VisDrone directory")
    parser.add_argument("--images", type=int, help="the number of images to convert (default: all)")
    args = parser.parse_args()
    root = args.root

    whole_table = open_dataset(root).read("train")
    table = whole_table.select_images(range(len(whole_table))[: args.images])
    objects, _ = trainable(table)
    print(f"{len(table):,} images, {len(objects.labels):,} objects; best of three, files in the page cache")
    annotations = [image.parents[1] / "annotations" / f"{image.stem}.txt" for image in table.images]
    print_timing("read_rows, all annotation files", lambda: [read_rows(file) for file in annotations])
    print_timing("trainable", lambda: trainable(table))
    print_timing(f"open and read, VisDrone ({len(whole_table):,})", lambda: open_dataset(root).read("train"))
    for name, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as directory:
            (Path(directory) / "val").mkdir()
            for image in table.images:
                (Path(directory) / "val" / image.name).symlink_to(image.resolve())
            write(objects, Path(directory))
            np.testing.assert_allclose(open_dataset(directory).read("val").boxes, objects.boxes, atol=0.01)
            print_timing(f"open and read, {name}", lambda directory=directory: open_dataset(directory).read("val"))
    sample = table.images[:50]
    print_timing(f"read_image, {len(sample)} images", lambda: [read_image(image).shape for image in sample])
    print_timing(f"cv2.imread, {len(sample)} images", lambda: [cv2.imread(str(image)).shape for image in sample])


if __name__ == "__main__":
    main()
