"""Orthomosaics: reading a GeoTIFF in windows, and georeferencing boxes."""

import itertools
import math
import os
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import TiffImagePlugin

from uav_yolo.core.deep_samples import MAX_MEASURED_SAMPLES, SampleRange, measure_sample_range, scale_to_uint8
from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional
from uav_yolo.core.geometry import compute_corners, compute_oriented_corners
from uav_yolo.core.letterbox import MIN_BILINEAR_FACTOR, list_halved_sizes, resize_image
from uav_yolo.core.oriented import scale_oriented_boxes
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.base import View, Window
from uav_yolo.inference.sources.rings import create_polygon_geometry, wrap_longitudes

GEO_KEYS_TAG = 34735
MAX_SIDE = 500_000
# Holds a row of tiles of a striped file. GDAL would otherwise use a fraction of the machine's memory.
CACHE_BYTES = 256 * 2**20
CHUNK_PIXELS = 2**18
EARTH_RADIUS_METRES = 6_371_000


def is_geotiff(path: Path) -> bool:
    """Whether the file is a TIFF with a coordinate system. Only its header is read."""
    if path.suffix.lower() not in (".tif", ".tiff") or not path.is_file():
        return False
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            header = file.read(16)
            is_bigtiff = b"+" in header[2:4]
            tags = TiffImagePlugin.ImageFileDirectory_v2(header if is_bigtiff else header[:8])
            file.seek(tags.next)
            tags.load(file)
    except OSError, SyntaxError, ValueError, OverflowError, struct.error:
        return False
    return GEO_KEYS_TAG in tags


def find_world_file(path: Path) -> Path | None:
    """The sidecar file from which a GIS would georeference an image, if there is one."""
    suffixes = (f"{path.suffix[:2]}{path.suffix[-1:]}w", f"{path.suffix}w", ".wld")
    candidates = (path.with_name(path.stem + case(suffix)) for suffix in suffixes for case in (str.lower, str.upper))
    return next(filter(os.path.isfile, candidates), None)


def _split_into_chunks(window: Window, multiple: int) -> Iterator[Window]:
    """Strips of about `CHUNK_PIXELS`. Except at the window's far edges, their sides are multiples of `multiple`."""
    left, top, right, bottom = window
    width = max(CHUNK_PIXELS // multiple**2, 1) * multiple
    height = max(CHUNK_PIXELS // min(width, right - left) // multiple, 1) * multiple
    for y, x in itertools.product(range(top, bottom, height), range(left, right, width)):
        yield x, y, min(x + width, right), min(y + height, bottom)


class GeoTIFF:
    """An `ImageSource` on disk. Sidecar files are ignored, since they can make GDAL open any path or URL."""

    is_georeferenced = True

    def __init__(self, path: Path) -> None:
        self.rasterio = import_optional("rasterio")
        self.source: str | None = str(path)
        with self._use_gdal():
            self.file = self.rasterio.open(path.resolve(), driver="GTiff")
        self.width, self.height = self.file.width, self.file.height
        crs = self.file.crs
        if not crs or not (crs.is_geographic or crs.is_projected) or self.file.transform.is_identity:
            raise UserError(f"{path} is not georeferenced. Assign it a coordinate system, as gdalwarp does.")
        if max(self.width, self.height) > MAX_SIDE:
            raise UserError(f"{path} is more than {MAX_SIDE:,} pixels long. Split it, as gdal_retile does.")
        if np.prod(self.file.block_shapes[0]) * self.file.count > CACHE_BYTES:
            raise UserError(f"{path} has blocks of over 256 MB. Rewrite it with: gdal_translate -co TILED=YES")
        self._is_white_zero = self.file.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        self.bands = self._find_bgr_bands()
        self._alpha_bands = [band for band, kind in enumerate(self.file.colorinterp, 1) if kind.name == "alpha"]
        self.sample_range = self._measure_sample_range()
        self.ground_resolution = self._measure_ground_resolution()
        self._lock = threading.Lock()

    def read_view(self, view: View) -> np.ndarray | None:
        """The window is read and reduced in chunks, so memory depends on the view's size and not on the window's."""
        halved_sizes = list_halved_sizes(view.window_size, view.size, MIN_BILINEAR_FACTOR)
        reduction = 2 ** len(halved_sizes)
        width, height = halved_sizes[-1] if halved_sizes else view.window_size
        has_data = False
        with self._lock, self._use_gdal():
            # Allocated under the lock, so that waiting threads hold no buffer.
            pixels = np.empty((height, width, 3), np.uint8)
            for window in _split_into_chunks(view.window, reduction):
                column, row = (window[0] - view.window[0]) // reduction, (window[1] - view.window[1]) // reduction
                has_data |= self._copy_chunk(window, reduction, pixels[row:, column:])
        return resize_image(pixels, view.size, view.min_bilinear_factor) if has_data else None

    def iter_features(self, result: Result) -> Iterator[dict]:
        """Each detection as a GeoJSON polygon in WGS 84, with the fields of `Result.to_dict` as properties."""
        if not len(result):
            return
        corners = self._compute_ground_corners(result)
        rings = self.convert_to_degrees(corners.reshape(-1, 2).astype(float)).reshape(-1, 4, 2)
        if not (np.abs(rings[..., 1]) <= 90).all():
            raise UserError(f"{self.source} has coordinates outside its coordinate system. Assign it the right one.")
        for ring, properties in zip(rings, result.to_dict()["detections"], strict=True):
            yield {"type": "Feature", "geometry": create_polygon_geometry(ring), "properties": properties}

    def _copy_chunk(self, window: Window, reduction: int, target: np.ndarray) -> bool:
        """Write the reduced window to the top left of `target`, and return whether it holds data."""
        planes, is_valid = self._read_window(window)
        if self.sample_range:
            planes = scale_to_uint8(planes, self.sample_range, invert=self._is_white_zero)
        if not is_valid.all():
            planes *= is_valid
        height, width = (math.ceil(side / reduction) for side in is_valid.shape)
        target[:height, :width] = resize_image(cv2.merge(list(planes)), (width, height), MIN_BILINEAR_FACTOR)
        # A black or white border need not be declared as no-data.
        return bool(planes.any() and planes.min() < 255)

    def _compute_ground_corners(self, result: Result) -> np.ndarray:
        """(n, 4, 2) pixel coordinates. A rectangle on the ground is a parallelogram in non-square pixels."""
        if result.oriented_boxes is None:
            return compute_corners(result.boxes)
        resolution = self.ground_resolution or (1, 1)
        return (
            compute_oriented_corners(scale_oriented_boxes(result.oriented_boxes.astype(float), resolution)) / resolution
        )

    def _read_window(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The (3, height, width) samples, and the mask of the pixels that are neither transparent nor no-data."""
        left, top, right, bottom = window
        ranges = (top, bottom), (left, right)
        is_valid = self.file.read_masks(sorted(set(self.bands)), window=ranges).any(axis=0)
        # GDAL's masks ignore alpha if there is a no-data value too, or a band besides the colours.
        for band in self._alpha_bands:
            is_valid &= self.file.read(band, window=ranges) > 0
        return self.file.read(self.bands, window=ranges), is_valid

    def convert_to_degrees(self, points: np.ndarray) -> np.ndarray:
        """From (n, 2) pixel coordinates to longitudes and latitudes in WGS 84."""
        columns, rows = points.T
        east, north = np.reshape(self.file.transform[:6], (2, 3)) @ [columns, rows, np.ones_like(rows)]
        with self._use_gdal():
            longitudes, latitudes = import_optional("rasterio.warp").transform(self.file.crs, "EPSG:4326", east, north)
        with np.errstate(invalid="ignore"):  # Points outside the projection's domain are infinite.
            return np.column_stack([wrap_longitudes(np.array(longitudes)), latitudes])

    def _measure_ground_resolution(self) -> tuple[float, float] | None:
        """Measured on the globe at the image's centre, since a projection's unit need not be a metre of ground."""
        points = np.array([[0, 0], [1, 0], [0, 1]]) + np.array([self.width, self.height]) / 2
        try:
            centre, *neighbours = self.convert_to_degrees(points)
        except UserError:
            return None  # The coordinates are outside the projection's domain.
        if not np.isfinite([centre, *neighbours]).all():
            return None
        offsets = np.radians(wrap_longitudes(np.array(neighbours) - centre))
        steps = offsets * (np.cos(np.radians(centre[1])), 1) * EARTH_RADIUS_METRES
        x_resolution, y_resolution = np.hypot(*steps.T).tolist()
        return x_resolution, y_resolution

    def _find_bgr_bands(self) -> list[int]:
        if self.file.dtypes[0].startswith("complex"):
            raise UserError(f"{self.source} holds {self.file.dtypes[0]} samples. Export it as 8-bit RGB.")
        band_names = [interpretation.name for interpretation in self.file.colorinterp]
        if {"red", "green", "blue"} <= set(band_names):
            return [band_names.index(colour) + 1 for colour in ("blue", "green", "red")]
        colour_count = len(band_names) - band_names.count("alpha")
        # GDAL describes white-is-zero samples as the indices of a palette.
        if colour_count not in (1, 3) or ("palette" in band_names and not self._is_white_zero):
            raise UserError(f"{self.source} does not declare which bands are red, green and blue. Export it as RGB.")
        return [3, 2, 1] if colour_count == 3 else [1, 1, 1]

    def _measure_sample_range(self) -> SampleRange | None:
        """One range for the whole mosaic, so that tiles agree. None if the samples need no conversion."""
        declared_depth = int(self.file.tags(self.bands[0], ns="IMAGE_STRUCTURE").get("NBITS", 0)) or None
        if self.file.dtypes[0] == "uint8" and declared_depth in (None, 8):
            return (0, 255) if self._is_white_zero else None
        # Every chunk contributes, since the data may cover a small part of the extent.
        samples, step = np.zeros(0, self.file.dtypes[0]), 1
        with self._use_gdal():
            for window in _split_into_chunks((0, 0, self.width, self.height), 1):
                planes, is_valid = self._read_window(window)
                valid_indices = np.flatnonzero(is_valid)[::step]
                samples = np.append(samples, planes.reshape(3, -1)[:, valid_indices])
                if len(samples) > MAX_MEASURED_SAMPLES:
                    samples, step = samples[::2], 2 * step
        return measure_sample_range(samples, declared_depth) if len(samples) else (0, 1)

    @contextmanager
    def _use_gdal(self) -> Iterator[Any]:
        error_types = (
            self.rasterio.errors.RasterioError,
            self.rasterio.errors.CRSError,
            self.rasterio._err.CPLE_BaseError,
        )
        try:
            with (
                self.rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR") as env,
                warnings.catch_warnings(action="ignore", category=self.rasterio.errors.NotGeoreferencedWarning),
            ):
                warnings.simplefilter("ignore", self.rasterio.errors.NodataShadowWarning)
                yield env
        except error_types as error:
            cause = error.__cause__ or error
            raise UserError(f"{self.source} is corrupt or truncated ({cause}). Replace or remove it.") from None
