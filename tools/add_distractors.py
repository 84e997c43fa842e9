"""Copy a VisDrone split, with rocks, bushes, huts and tree shadows between its objects.

    python tools/add_distractors.py DATA/VisDrone2019-DET-train COPY/VisDrone2019-DET-train

VisDrone shows cities, where nearly every small object with a shadow is a person, so a network that learns from it alone
reports the rocks of a survey as pedestrians. The distractors share images with real objects, which leaves their shape
as the only cue. None overlaps a box, so the annotations are copied unchanged. Run add_open_ground.py first, so that
its images get distractors too.

They are rendered. With --tiles, most are instead cut out of real images, wherever something stands on uniform ground.
Most distractors are easy. With --weights, only those that a model mistakes for objects are used.
"""

import argparse
import math
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from cutouts import Cutout, blend_cutout, iter_blob_cutouts
from reliefs import SUPERSAMPLING, apply_shading, sample_log_uniform, sample_relief, sample_shading
from source_data import TILES_HELP, open_mining_detector, parse_split, parse_tile_sources, read_tile, run_main
from uav_yolo import Detector
from uav_yolo.core.geometry import compute_areas, compute_intersection_areas, convert_xywh_to_xyxy
from uav_yolo.core.images import read_image
from uav_yolo.datasets.findings import Findings
from uav_yolo.datasets.formats.visdrone import read_rows

# Distractors' sizes are in pixels of an image whose longer side is this.
REFERENCE_SIDE = 1280
# Of these positions, the one on the smoothest ground is used: there a distractor looks most like an object.
CANDIDATE_POSITION_COUNT = 4
# With --tiles, this fraction of the distractors are cut out of at most this many tiles of each source.
CUTOUT_FRACTION, MAX_TILES_PER_SOURCE = 0.6, 400
PASTED_SIDE_RANGE = 16, 80
# With --weights, distractors are tried in this many images, and kept if a detected box lies mostly on them.
MINING_IMAGE_COUNT, MINING_DISTRACTOR_COUNT = 400, 80
MIN_COVERED_FRACTION = 0.8
JPEG_QUALITY = 95


class Distractor(NamedTuple):
    """`draw` returns a square of ground with the distractor on it. `side` is that square's at `REFERENCE_SIDE`."""

    side: float
    draw: Callable[[np.ndarray], np.ndarray]


def compute_roughness(pixels: np.ndarray) -> float:
    """The coefficient of variation, which is independent of brightness."""
    means, deviations = cv2.meanStdDev(pixels)
    return float(deviations.sum() / (means.sum() + 1))


def read_blob_cutouts(sources: Sequence[Sequence[Path]]) -> list[Cutout]:
    cutouts: list[Cutout] = []
    for paths in sources:
        step = math.ceil(len(paths) / MAX_TILES_PER_SOURCE)
        for path in paths[::step]:
            cutouts.extend(iter_blob_cutouts(read_tile(path)))
    return cutouts


def paste_blob(cutout: Cutout, ground: np.ndarray, colour_exponent: float) -> np.ndarray:
    """The cutout partly takes on the colour of `ground`: a shadow from sand would be brighter than a lawn."""
    gain = ((ground.mean(axis=(0, 1)) + 1) / (cutout.ground_colour + 1)) ** colour_exponent
    return blend_cutout(cutout._replace(pixels=cutout.pixels * gain), ground)


def sample_distractor(cutouts: Sequence[Cutout], rng: np.random.Generator) -> Distractor:
    if cutouts and rng.random() < CUTOUT_FRACTION:
        cutout = cutouts[int(rng.integers(len(cutouts)))]
        side = min(sample_log_uniform(*PASTED_SIDE_RANGE, rng), len(cutout.pixels))
        turn_count = int(rng.integers(4))
        pixels, opacity = (np.rot90(layer, turn_count) for layer in (cutout.pixels, cutout.opacity))
        turned = cutout._replace(pixels=pixels, opacity=opacity)
        return Distractor(side, partial(paste_blob, turned, colour_exponent=rng.uniform(0.2, 1)))
    relief = sample_relief(rng)
    return Distractor(len(relief.heights) / SUPERSAMPLING, partial(apply_shading, sample_shading(relief, rng)))


def draw_distractors(
    image_file: Path, label_file: Path, distractors: Iterable[Distractor], rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple[Distractor, np.ndarray]]]:
    """The new pixels, and each drawn distractor with its region. One that finds no free position is skipped."""
    pixels, boxes = read_image(image_file).copy(), convert_xywh_to_xyxy(read_rows(label_file)[:, :4])
    size, placements = np.array(pixels.shape[1::-1]), []
    for distractor in distractors:
        side = int(np.clip(distractor.side * size.max() / REFERENCE_SIDE, 1, size.min()))
        corners = rng.integers(size - side + 1, size=(CANDIDATE_POSITION_COUNT, 2))
        regions = np.hstack([corners, corners + side])
        regions = regions[~compute_intersection_areas(regions[:, None], boxes).any(axis=1)]
        if grounds := [pixels[top:bottom, left:right] for left, top, right, bottom in regions]:
            index = np.argmin([compute_roughness(ground) for ground in grounds])
            grounds[index][:] = distractor.draw(grounds[index])
            placements.append((distractor, regions[index]))
            boxes = np.vstack([boxes, regions[index]])
    return pixels, placements


def mine_distractors(
    detector: Detector, label_files: dict[Path, Path], cutouts: Sequence[Cutout], rng: np.random.Generator
) -> list[Distractor]:
    """The distractors that `detector` reports as objects."""
    hard_distractors = []
    for files in list(label_files.items())[:: math.ceil(len(label_files) / MINING_IMAGE_COUNT) or 1]:
        distractors = (sample_distractor(cutouts, rng) for _ in range(MINING_DISTRACTOR_COUNT))
        pixels, placements = draw_distractors(*files, distractors, rng)
        boxes = detector(pixels).boxes
        for distractor, region in placements:
            if (compute_intersection_areas(region, boxes) > MIN_COVERED_FRACTION * compute_areas(boxes)).any():
                hard_distractors.append(distractor)
    return hard_distractors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("split", type=parse_split, help="the directory with images and annotations")
    parser.add_argument("output", type=Path, help="the directory to create")
    parser.add_argument("--tiles", type=parse_tile_sources, default=[], help=TILES_HELP)
    parser.add_argument("--weights", help="use only the distractors that these weights detect")
    parser.add_argument("--count", type=int, default=40, help="the most distractors in an image")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.output.exists():
        parser.error(f"{args.output} already exists")
    label_files, cutouts = args.split.match_labels(".txt", Findings()), read_blob_cutouts(args.tiles)
    if args.tiles and not cutouts:
        parser.error("no image of --tiles has a blob on uniform ground")
    hard_distractors = []
    if args.weights:
        detector = open_mining_detector(args.weights)
        hard_distractors = mine_distractors(detector, label_files, cutouts, np.random.default_rng(args.seed))
        if not hard_distractors:
            parser.error(f"{args.weights} detects no distractor. Omit --weights.")
        print(f"{args.weights} detects {len(hard_distractors)} distractors")
    shutil.copytree(args.split.label_directory, args.output / "annotations")
    (args.output / "images").mkdir()

    def convert_image(index: int, path: Path) -> None:
        rng = np.random.default_rng([args.seed, index])
        if hard_distractors:
            distractors = [hard_distractors[row] for row in rng.integers(len(hard_distractors), size=args.count)]
        else:
            distractors = [sample_distractor(cutouts, rng) for _ in range(args.count)]
        pixels, _ = draw_distractors(path, label_files[path], distractors, rng)
        Image.fromarray(pixels[..., ::-1]).save(args.output / "images" / path.name, quality=JPEG_QUALITY)

    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        list(executor.map(convert_image, range(len(label_files)), label_files))
    print(f"Wrote {len(label_files)} images with distractors to {args.output}")


if __name__ == "__main__":
    run_main(main)
