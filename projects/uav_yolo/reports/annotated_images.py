"""Saving a split's images with their detections drawn."""

import os
from collections.abc import Sequence
from pathlib import Path

from uav_yolo.core.detections import Detections
from uav_yolo.core.drawing import draw_detections, save_jpeg
from uav_yolo.core.images import read_image
from uav_yolo.core.terminal import track_progress
from uav_yolo.inference.detector import select_detect_output


def save_annotated_images(
    output_directory: Path,
    image_paths: Sequence[Path],
    detections: Sequence[Detections],
    classes: Sequence[str],
    conf: float,
) -> None:
    """Write `<image name>.detections.jpg` for each image, a name that cannot overwrite a source image.

    Of the scored `detections`, those are drawn that `detect` outputs at the score threshold `conf`.
    """
    common_root = os.path.commonpath([path.parent for path in image_paths])
    pairs = zip(image_paths, detections, strict=True)
    for path, image_detections in track_progress(pairs, "Drawing", len(image_paths)):
        image = draw_detections(read_image(path), select_detect_output(image_detections, conf), classes)
        save_jpeg(output_directory / f"{path.relative_to(common_root)}.detections.jpg", image)
