"""Pascal VOC, and its variants with oriented boxes: UAV-ROD, HIT-UAV and DroneVehicle."""

from pathlib import Path

from uav_yolo.datasets.formats.directories import find_subdirectory, list_dataset_images, list_files
from uav_yolo.datasets.formats.layouts import Layout, find_layout, find_split_layouts
from uav_yolo.datasets.formats.per_image_source import PerImageSource
from uav_yolo.datasets.formats.shapes import ImageShapes
from uav_yolo.datasets.formats.splits import SPLITS, infer_root_split, infer_split, is_split_name, select_split_paths
from uav_yolo.datasets.formats.text import read_head, read_lines
from uav_yolo.datasets.formats.voc_xml import read_voc_file

_SAMPLE_FILE_COUNT = 10
# Its published files have these misspellings, and `*` for a vehicle of unknown class.
_DRONE_VEHICLE_CORRECTIONS = {
    **dict.fromkeys(("feright car", "feright_car", "feright", "freight_car"), "freight car"),
    "truvk": "truck",
    "*": "ignored region",
}


def recognise(root: Path) -> PerImageSource | None:
    if layouts := find_split_layouts(root, ".xml"):
        return _create_source(layouts)
    layout = find_layout(root, ".xml")
    if layout is None or (layout.label_directory == root and not list_dataset_images(root, recursive=False)):
        return None
    if image_sets := _find_image_sets(root):
        return _create_source(dict.fromkeys(image_sets, layout), image_sets)
    return _create_source({infer_root_split(root) or "train": layout})


def recognise_drone_vehicle(root: Path) -> PerImageSource | None:
    # The colour images take precedence over the infrared ones, whose directories end in `r`.
    for band in ("", "r"):
        layouts = {split: layout for split in SPLITS if (layout := _find_drone_vehicle_layout(root, split, band))}
        if layouts:
            return PerImageSource("DroneVehicle", ".xml", _read_drone_vehicle_file, layouts)
    return None


def _find_drone_vehicle_layout(root: Path, split: str, band: str) -> Layout | None:
    for parent in ("", f"{split}/", f"{split}/{split}/"):
        image_directory = find_subdirectory(root, [f"{parent}{split}img{band}"])
        label_directory = find_subdirectory(root, [f"{parent}{split}label{band}"])
        if image_directory and label_directory:
            return Layout(image_directory, label_directory)
    return None


def _create_source(layouts: dict[str, Layout], image_sets: dict[str, Path] | None = None) -> PerImageSource:
    label_directory = next(iter(layouts.values())).label_directory
    sample = "".join(map(read_head, list_files(label_directory, ".xml")[:_SAMPLE_FILE_COUNT]))
    if sample.count("<polygon") > sample.count("<bndbox"):
        return PerImageSource("DroneVehicle", ".xml", _read_drone_vehicle_file, layouts, image_sets)
    format_name = "UAV-ROD" if "<robndbox" in sample else "Pascal VOC"
    return PerImageSource(format_name, ".xml", read_voc_file, layouts, image_sets)


def _read_drone_vehicle_file(path: Path) -> ImageShapes:
    shapes = read_voc_file(path)
    shapes.names = [_DRONE_VEHICLE_CORRECTIONS.get(name, name) for name in shapes.names]
    return shapes


def _find_image_sets(root: Path) -> dict[str, Path]:
    if not (directory := find_subdirectory(root, ["imagesets"])):
        return {}
    files = list_files(find_subdirectory(directory, ["main"]) or directory, ".txt")
    # Files such as `car_train.txt` belong to the classification task, and scripts write empty ones for unused splits.
    candidates = [(infer_split(file.stem), file) for file in files if is_split_name(file.stem) and read_lines(file)]
    if not any(split in ("train", "val") for split, _ in candidates):
        candidates += [("train", file) for file in files if file.stem.lower() == "trainval"]
    return select_split_paths(candidates)
