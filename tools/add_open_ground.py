"""Add images of open ground to the training split of a VisDrone data set.

    python tools/add_open_ground.py PHOTOS DATA/VisDrone2019-DET-train

empty_photos.txt lists survey photos of lawns, fields and a building site with no person or vehicle. They are
model-labelled. PHOTOS holds clones of the OpenDroneMap repositories that the file names.

Each new image is a crop of one of them or, with --tiles, may be a grid of smaller images. Labelled objects of the split
are pasted into it, so that open ground does not always mean no objects. Little of that ground is hard, so
--weights adds as many images again: grids of the windows in which a model falsely detects something.
"""

import argparse
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from cutouts import MAX_OBJECT_GROUND_DEVIATION, Cutout, blend_cutout, compute_cutout_regions, create_cutout
from source_data import TILES_HELP, open_mining_detector, parse_split, parse_tile_sources, read_tile, run_main
from uav_yolo import Detector
from uav_yolo.core.geometry import (
    compute_centers,
    compute_intersection_areas,
    convert_xywh_to_xyxy,
    convert_xyxy_to_xywh,
    has_area,
    translate_boxes,
)
from uav_yolo.core.images import read_image
from uav_yolo.datasets.findings import Findings
from uav_yolo.datasets.formats.visdrone import CLASSES, read_rows

PHOTO_LIST_FILE = Path(__file__).with_name("empty_photos.txt")
IMAGE_PREFIX = "open_ground_"
IMAGE_WIDTH, IMAGE_HEIGHT = 1280, 720
MIN_CROP_FRACTION = 0.45
TILE_CELL_SIZE = 320, 360
GRID_PROBABILITY = 0.7
HARD_WINDOW_SIZE = 160, 180
# Near-infrared photos show vegetation in red, and this channel order turns it green.
SWAPPED_CHANNELS = [0, 2, 1]
SWAP_PROBABILITY = 0.4
OBJECTS_PER_IMAGE = 12
MAX_CUTOUTS_PER_IMAGE = 4
JPEG_QUALITY = 95


class LabelledCutout(NamedTuple):
    cutout: Cutout
    category: int


def read_flights(photo_directory: Path, list_file: Path) -> list[list[np.ndarray]]:
    """The BGR pixels of each photo, grouped by flight, which is the first component of its path."""
    photos_by_flight = defaultdict(list)
    for name in filter(None, list_file.read_text(encoding="utf-8").splitlines()):
        photos_by_flight[Path(name).parts[0]].append(read_image(photo_directory / name))
    return list(photos_by_flight.values())


def read_cutouts(image_file: Path, annotation_file: Path) -> list[LabelledCutout]:
    """The image's objects that are near no other box, at the scale of the new images."""
    rows, pixels = read_rows(annotation_file), read_image(image_file)
    factor = IMAGE_WIDTH / max(pixels.shape)
    pixels = cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    boxes, scores, categories = convert_xywh_to_xyxy(rows[:, :4]) * factor, rows[:, 4], rows[:, 5]
    is_isolated = (
        np.count_nonzero(compute_intersection_areas(compute_cutout_regions(boxes)[:, None], boxes), axis=1) == 1
    )
    is_object = (scores != 0) & (categories >= 1) & (categories <= len(CLASSES)) & has_area(boxes.round())
    cutouts = [
        LabelledCutout(cutout, int(categories[index]))
        for index in np.flatnonzero(is_object & is_isolated)
        if (cutout := create_cutout(pixels, boxes[index], MAX_OBJECT_GROUND_DEVIATION))
    ]
    return cutouts[:MAX_CUTOUTS_PER_IMAGE]


def sample_from_groups[Item](groups: Sequence[Sequence[Item]], rng: np.random.Generator) -> Item:
    """Groups are equally likely, whatever their lengths."""
    group = groups[int(rng.integers(len(groups)))]
    return group[int(rng.integers(len(group)))]


def sample_crop(photo: np.ndarray, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """A random crop, resized to the width and height `size`."""
    photo_size = np.array(photo.shape[1::-1])
    width, height = np.ceil(np.array(size) * (photo_size / size).min() * rng.uniform(MIN_CROP_FRACTION, 1)).astype(int)
    left, top = rng.integers(photo_size - (width, height) + 1)
    return cv2.resize(photo[top : top + height, left : left + width], size, interpolation=cv2.INTER_AREA)


def sample_ground(flights: Sequence[Sequence[np.ndarray]], rng: np.random.Generator) -> np.ndarray:
    ground = sample_crop(sample_from_groups(flights, rng), (IMAGE_WIDTH, IMAGE_HEIGHT), rng)
    return ground[..., SWAPPED_CHANNELS] if rng.random() < SWAP_PROBABILITY else ground


def create_grid(sample_cell: Callable[[], np.ndarray], cell_size: tuple[int, int]) -> np.ndarray:
    column_count, row_count = IMAGE_WIDTH // cell_size[0], IMAGE_HEIGHT // cell_size[1]
    return np.vstack([np.hstack([sample_cell() for _ in range(column_count)]) for _ in range(row_count)])


def sample_tile_grid(sources: Sequence[Sequence[Path]], rng: np.random.Generator) -> np.ndarray:
    def sample_cell() -> np.ndarray:
        tile = np.rot90(read_tile(sample_from_groups(sources, rng)), int(rng.integers(4)))
        return sample_crop(tile, TILE_CELL_SIZE, rng)

    return create_grid(sample_cell, TILE_CELL_SIZE)


def iter_hard_windows(ground: np.ndarray, detector: Detector) -> Iterator[np.ndarray]:
    """The pixels around each detection in `ground`, which has no object."""
    width, height = size = np.array(HARD_WINDOW_SIZE)
    corners = (compute_centers(detector(ground).boxes) - size / 2).clip(0, ground.shape[1::-1] - size)
    for left, top in corners.astype(int):
        yield ground[top : top + height, left : left + width].copy()


def paste_objects(ground: np.ndarray, cutouts: Sequence[LabelledCutout], rng: np.random.Generator) -> np.ndarray:
    """Paste random `cutouts` into `ground`, with no overlap. Returns the rows of VisDrone's annotation file."""
    regions, rows = np.empty((0, 4)), []
    for index in rng.permutation(len(cutouts))[:OBJECTS_PER_IMAGE]:
        cutout, category = cutouts[index]
        side = len(cutout.pixels)
        left, top = rng.integers((IMAGE_WIDTH - side, IMAGE_HEIGHT - side))
        region = np.array([left, top, left + side, top + side])
        if compute_intersection_areas(region, regions).any():
            continue
        regions = np.vstack([regions, region])
        window = ground[top : top + side, left : left + side]
        window[:] = blend_cutout(cutout, window)
        box = translate_boxes(cutout.box, (left, top)).round()
        rows.append([*convert_xyxy_to_xywh(box), 1, category, 0, 0])
    return np.array(rows, int)


def iter_grounds(
    flights: Sequence[Sequence[np.ndarray]], sources: Sequence[Sequence[Path]], count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    for _ in range(count):
        is_grid = sources and rng.random() < GRID_PROBABILITY
        yield sample_tile_grid(sources, rng) if is_grid else sample_ground(flights, rng)


def append_hard_grids(grounds: Iterable[np.ndarray], weights: str, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield `grounds`, and then as many grids of the windows in which `weights` falsely detects something."""
    detector = open_mining_detector(weights)
    hard_windows: list[np.ndarray] = []
    ground_count = 0
    for ground in grounds:
        hard_windows.extend(iter_hard_windows(ground, detector))
        ground_count += 1
        yield ground
    print(f"{weights} makes {len(hard_windows)} false detections")
    for _ in range(ground_count if hard_windows else 0):
        yield create_grid(lambda: hard_windows[int(rng.integers(len(hard_windows)))], HARD_WINDOW_SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("split", type=parse_split, help="the directory with images and annotations")
    parser.add_argument("--list", type=Path, default=PHOTO_LIST_FILE, help="a file with one photo's path on each line")
    parser.add_argument("--tiles", type=parse_tile_sources, default=[], help=TILES_HELP)
    parser.add_argument("--weights", help="also add grids of the false detections of these weights")
    parser.add_argument("--count", type=int, default=240, help="the number of images")
    parser.add_argument("--no-objects", action="store_true", help="paste nothing")
    args = parser.parse_args()
    image_directory, label_directory = args.split.image_directory, args.split.label_directory

    rng = np.random.default_rng(0)
    is_previous_output = re.compile(rf"{IMAGE_PREFIX}\d{{4}}").fullmatch
    label_files = args.split.match_labels(".txt", Findings())
    originals = (
        [] if args.no_objects else [files for files in label_files.items() if not is_previous_output(files[0].stem)]
    )
    cutouts = [cutout for files in originals for cutout in read_cutouts(*files)]
    grounds = iter_grounds(read_flights(args.photos, args.list), args.tiles, args.count, rng)
    if args.weights:
        grounds = append_hard_grids(grounds, args.weights, rng)
    # A tile is read only when it is sampled, and an unreadable one must leave the split unchanged.
    with tempfile.TemporaryDirectory(dir=image_directory.parent, prefix=".") as staging_directory:
        for index, pixels in enumerate(grounds):
            stem = Path(staging_directory, f"{IMAGE_PREFIX}{index:04}")
            np.savetxt(f"{stem}.txt", paste_objects(pixels, cutouts, rng), "%d", delimiter=",")
            Image.fromarray(pixels[..., ::-1]).save(f"{stem}.jpg", quality=JPEG_QUALITY)
        for path in [*image_directory.iterdir(), *label_directory.iterdir()]:
            if is_previous_output(path.stem):
                path.unlink()
        new_paths = list(Path(staging_directory).iterdir())
        for path in new_paths:
            path.move_into(label_directory if path.suffix == ".txt" else image_directory)
    print(f"Added {len(new_paths) // 2} images to {image_directory}, with objects from {len(cutouts)} cutouts")


if __name__ == "__main__":
    run_main(main)
