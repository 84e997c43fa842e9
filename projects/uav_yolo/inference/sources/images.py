"""Opening the forms of an image that `Detector` accepts: a path, an array or a PIL image."""

import os
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from PIL import Image, ImageOps

from uav_yolo.core.deep_samples import convert_to_uint8
from uav_yolo.core.errors import UserError
from uav_yolo.core.images import VIDEO_SUFFIXES, is_white_zero, mask_transparent_pixels, read_image
from uav_yolo.core.letterbox import resize_image
from uav_yolo.inference.sources.address import reject_address
from uav_yolo.inference.sources.base import View
from uav_yolo.inference.sources.camera import Camera, parse_camera, read_camera
from uav_yolo.inference.sources.geotiff import GeoTIFF, is_geotiff

type ImageLike = str | os.PathLike[str] | np.ndarray | Image.Image


class DecodedImage:
    """An `ImageSource` whose BGR `pixels` are in memory."""

    is_georeferenced = False

    def __init__(self, pixels: np.ndarray, source: str | None = None, camera: Camera | None = None) -> None:
        self.pixels = pixels
        self.height, self.width = pixels.shape[:2]
        self.source = source
        self.ground_resolution = camera.compute_ground_resolution(max(self.width, self.height)) if camera else None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        return cls(read_image(path), str(path), read_camera(path))

    def read_view(self, view: View) -> np.ndarray:
        left, top, right, bottom = view.window
        return resize_image(self.pixels[top:bottom, left:right], view.size, view.min_bilinear_factor)


def open_image(image: ImageLike) -> DecodedImage | GeoTIFF:
    """Arrays are BGR, as in OpenCV. The EXIF orientation of files and PIL images is applied."""
    if isinstance(image, str | os.PathLike):
        reject_address(image)
        path = Path(image)
        if path.suffix.lower() in VIDEO_SUFFIXES:
            raise UserError(f"{path} is a video. Iterate over `detector.video(path)` for the result of each frame.")
        return GeoTIFF(path) if is_geotiff(path) else DecodedImage.from_file(path)
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith(("I", "F")):
            array = convert_to_uint8(np.asarray(upright), invert=is_white_zero(image))
        else:
            array = np.asarray(upright.convert("RGB"))[..., ::-1]
        pixels = np.require(_convert_to_bgr(array), requirements=["WRITEABLE"])
        mask_transparent_pixels(pixels, upright)
        return DecodedImage(pixels, camera=parse_camera(image))
    if isinstance(image, np.ndarray):
        return DecodedImage(_convert_to_bgr(image))
    raise UserError(f"A {type(image).__name__} is not an image. Pass a path, a NumPy array or a PIL image.")


def _convert_to_bgr(array: np.ndarray) -> np.ndarray:
    if array.ndim not in (2, 3) or not array.size or (channel_count := np.atleast_3d(array).shape[2]) not in (1, 3, 4):
        raise UserError(f"An array of shape {array.shape} is not an image. Pass (height, width, 3), in BGR order.")
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise UserError(f"The range of {array.dtype} pixels is ambiguous. Pass uint8 values from 0 to 255.")
    colours = np.atleast_3d(array)[..., :3]
    pixels = np.ascontiguousarray(colours) if array.itemsize == 1 else convert_to_uint8(colours)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if channel_count == 1 else pixels
