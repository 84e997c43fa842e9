"""The inputs of the tools that add to a training split."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import uav_yolo
from uav_yolo.core.errors import UserError
from uav_yolo.core.images import list_images, read_image
from uav_yolo.core.letterbox import MIN_BILINEAR_FACTOR, compute_resized_size, resize_image
from uav_yolo.datasets.formats.layouts import Layout

TILES_HELP = "a directory of images with no person or vehicle, in one subdirectory for each source"
TILE_SIDE = 512
MIN_HARD_SCORE = 0.1


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")


def open_mining_detector(weights: str) -> uav_yolo.Detector:
    """It sees each image whole, as in training, and also returns detections below the usual thresholds."""
    return uav_yolo.Detector(weights, conf=MIN_HARD_SCORE, tile=False)


def parse_split(argument: str) -> Layout:
    layout = Layout(Path(argument, "images"), Path(argument, "annotations"))
    if not (layout.image_directory.is_dir() and layout.label_directory.is_dir()):
        raise argparse.ArgumentTypeError(f"{argument} must have the subdirectories images and annotations")
    return layout


def parse_tile_sources(argument: str) -> list[list[Path]]:
    """The image files of each subdirectory that has any."""
    sources = [list_images(path, recursive=True) for path in sorted(Path(argument).glob("*/"))]
    if not any(sources):
        raise argparse.ArgumentTypeError(f"{argument} has no subdirectory with images")
    if images := list_images(Path(argument)):
        raise argparse.ArgumentTypeError(f"{images[0]} must be in a subdirectory of {argument}")
    return [paths for paths in sources if paths]


def read_tile(path: Path) -> np.ndarray:
    """BGR pixels whose longer side is `TILE_SIDE`, so that a close-up of pebbles looks like boulders from above."""
    pixels = read_image(path)
    return resize_image(pixels, compute_resized_size(pixels.shape[1], pixels.shape[0], TILE_SIDE), MIN_BILINEAR_FACTOR)
