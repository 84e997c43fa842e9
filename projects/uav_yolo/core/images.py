"""Listing and decoding image files. Pixels and sizes are always those of the upright, displayed image."""

import os
import struct
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, TiffImagePlugin

from uav_yolo.core.deep_samples import convert_to_uint8
from uav_yolo.core.errors import UserError
from uav_yolo.core.jpeg import load_complete_jpeg
from uav_yolo.core.pillow_limit import suspend_pillow_limit
from uav_yolo.core.tiff_planes import decode_colour_planes, has_separate_planes

IMAGE_SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".mpo",
        ".png",
        ".tif",
        ".tiff",
        ".webp",
        ".bmp",
        ".avif",
        ".jp2",
        ".j2k",
        ".jpf",
        ".gif",
        ".pgm",
        ".ppm",
    }
)
VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg"})
UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    {".heic", ".heif", ".hif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".iiq", ".3fr"}
)
UNSUPPORTED_SUFFIXES = {
    **dict.fromkeys(UNSUPPORTED_IMAGE_SUFFIXES, "JPEG"),
    **dict.fromkeys((".wmv", ".flv", ".mxf", ".3gp", ".insv"), "MP4"),
}
"""Camera formats that are not read, and the format to convert each to."""
MAX_PIXELS = 300_000_000

# Listing the formats keeps a misnamed file from the plugins that start other programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "JPEG2000", "GIF", "PPM")
_DECODING_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    TypeError,
    ArithmeticError,
    LookupError,
    RuntimeError,
    struct.error,
)
_JPEG_2000_SIZE_MARKER = b"\xff\x4f\xff\x51"
_JPEG_2000_DEPTH_OFFSET = 42
_SYSTEM_FILE_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"})
_STRIP_PIXELS = 2**16
_WHITE_IS_ZERO = 0


class _PixelBudget:
    """Limits the pixels that all threads decode at once, so that memory does not grow with the number of cores."""

    def __init__(self, pixel_count: int) -> None:
        self._free_count = pixel_count
        self._condition = threading.Condition()

    @contextmanager
    def reserve(self, pixel_count: int) -> Iterator[None]:
        with self._condition:
            self._condition.wait_for(lambda: self._free_count >= pixel_count)
            self._free_count -= pixel_count
        try:
            yield
        finally:
            with self._condition:
                self._free_count += pixel_count
                self._condition.notify_all()


_decoding_budget = _PixelBudget(MAX_PIXELS)
_opencv_log_lock = threading.Lock()


def is_system_file(name: str) -> bool:
    """Whether a file or directory is hidden, or was created by macOS, Windows or a NAS."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILE_NAMES


def list_images(directory: Path, *, recursive: bool = False, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The image files in `directory`, sorted, without system files."""
    with os.scandir(directory) as listing:
        entries = sorted((entry for entry in listing if not is_system_file(entry.name)), key=lambda entry: entry.name)
    paths = []
    for entry in entries:
        path = directory / entry.name
        if not entry.is_dir():
            if path.suffix.lower() in suffixes:
                paths.append(path)
        elif recursive and not _is_link_to_ancestor(path):
            paths += list_images(path, recursive=True, suffixes=suffixes)
    return paths


def _is_link_to_ancestor(path: Path) -> bool:
    return path.is_symlink() and any(map(path.samefile, path.parents))


def read_image_size(path: Path | str) -> tuple[int, int]:
    """The width and height of `read_image(path)`, from the file's header alone."""
    with open_image_file(Path(path)) as image:
        width, height = image.size
        return (height, width) if _read_orientation(image) >= 5 else (width, height)


def read_image(path: Path | str) -> np.ndarray:
    """Decode an image into (height, width, 3) uint8 BGR, with its EXIF orientation applied.

    Transparent pixels become black, and deeper samples are scaled by `convert_to_uint8`.

    Raises:
        UserError: The file is missing, corrupt or truncated, or exceeds `MAX_PIXELS`.
    """
    with open_image_file(Path(path)) as image, _decoding_budget.reserve(image.width * image.height):
        orientation = _read_orientation(image)
        pixels = _decode_pixels(image, Path(path))
        mask_transparent_pixels(pixels, image)
        image.close()  # Frees Pillow's copy of the pixels.
        return _apply_orientation(pixels, orientation)


def mask_transparent_pixels(pixels: np.ndarray, image: Image.Image) -> None:
    """Zero `pixels` in place where the alpha of `image` is 0. An alpha band that is 0 everywhere is unused."""
    if image.mode in ("P", "L", "RGB") and image.has_transparency_data:  # A palette entry or a colour key.
        image = image.convert("RGBA")
    if image.mode in ("RGBA", "LA", "PA") and (alpha := np.asarray(image.getchannel("A"))).any():
        pixels[alpha == 0] = 0


def is_white_zero(image: Image.Image) -> bool:
    """Whether `image` is a TIFF whose lowest value is white. Pillow inverts only samples of up to 8 bits."""
    is_tiff = isinstance(image, TiffImagePlugin.TiffImageFile)
    return is_tiff and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO


def _apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


@contextmanager
def open_image_file(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open an image without decoding it. Decoding errors inside the block become a `UserError` too."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    # Pillow would decode a raw file's thumbnail.
    if target_format := UNSUPPORTED_SUFFIXES.get(path.suffix.lower()):
        raise UserError(f"{path}: {path.suffix} files are not supported. Convert it to {target_format}.")
    try:
        with path.open("rb") as file:
            with suspend_pillow_limit() as pillow_limit:
                image = Image.open(file, formats=_FORMATS)
            pixel_count = image.width * image.height
            if pixel_count > MAX_PIXELS:
                raise Image.DecompressionBombError
            # The TIFF plugin checks the limit again when it decodes.
            needs_suspension = image.format == "TIFF" and pixel_count > (pillow_limit or MAX_PIXELS)
            with image, suspend_pillow_limit() if needs_suspension else nullcontext():
                yield image
    except Image.DecompressionBombError:
        raise UserError(f"{path} has more than {MAX_PIXELS:,} pixels. Split it into tiles.") from None
    except Image.UnidentifiedImageError:
        if path.suffix.lower() in (".tif", ".tiff"):
            raise UserError(
                f"{path} is corrupt, or has samples that are not supported, such as 64-bit floats or bands other than "
                "grey or RGB. Replace it, or convert it to grey or RGB with 8 or 16 bits, as gdal_translate does."
            ) from None
        raise UserError(
            f"{path} is corrupt, or not a JPEG, PNG, TIFF, WebP, BMP, AVIF, JPEG 2000, GIF, PGM or PPM image. "
            "Replace or remove it."
        ) from None
    except PermissionError:
        raise UserError(f"{path} is not readable. Check its permissions.") from None
    except _DECODING_ERRORS as error:
        raise UserError(f"{path} is corrupt or truncated ({error}). Replace or remove it.") from None


def _read_orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8, that is still to be applied. Pillow applies a TIFF's itself."""
    # `getexif` would decode an entire PNG, and would apply XMP tags that browsers and OpenCV ignore.
    if not image.info.get("exif"):
        return 1
    exif = Image.Exif()
    try:
        exif.load(image.info["exif"])
        orientation = exif.get(ExifTags.Base.Orientation)
    except _DECODING_ERRORS:
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def _decode_pixels(image: ImageFile.ImageFile, path: Path) -> np.ndarray:
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        load_complete_jpeg(image)
    bit_depth = _read_bit_depth(image)
    if image.format == "PPM" and bit_depth > 8:
        return convert_to_uint8(_decode_deep_colour(path), bit_depth)
    if image.mode.startswith(("I", "F")):
        # Pillow shifts the samples of a JPEG 2000 file to 16 bits.
        declared_depth = bit_depth if image.format == "TIFF" else None
        return np.dstack([convert_to_uint8(np.asarray(image), declared_depth, invert=is_white_zero(image))] * 3)
    if bit_depth > 8 and image.mode != "CMYK":  # OpenCV would read the inks as RGBA.
        if isinstance(image, TiffImagePlugin.TiffImageFile) and has_separate_planes(image):
            return convert_to_uint8(decode_colour_planes(image), bit_depth)
        return convert_to_uint8(_decode_deep_colour(path), bit_depth)
    return _convert_to_bgr(image)


def _decode_deep_colour(path: Path) -> np.ndarray:
    """Decode with OpenCV, since Pillow keeps only the high byte of colour samples."""
    import cv2

    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    with _opencv_log_lock:
        # It would print a warning for each GeoTIFF tag.
        log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            samples = cv2.imdecode(np.fromfile(path, np.uint8), flags)
        except cv2.error as error:
            raise ValueError(error.err) from None
        finally:
            cv2.utils.logging.setLogLevel(log_level)
    if samples is None:
        raise ValueError("its 16-bit samples cannot be decoded")
    return samples


def _convert_to_bgr(image: Image.Image) -> np.ndarray:
    import cv2  # Only decoding needs it, and it is slow to import.

    image.load()
    width, height = image.size
    pixels = np.empty((height, width, 3), np.uint8)
    # Strips stay in the CPU's cache, and avoid three temporary copies of the image.
    strip_height = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, strip_height):
        strip = image.crop((0, top, width, min(top + strip_height, height)))
        data = strip.tobytes("raw", "RGBX") if strip.mode == "RGB" else strip.convert("RGBA").tobytes()
        samples = np.frombuffer(data, np.uint8).reshape(-1, width, 4)
        cv2.cvtColor(samples, cv2.COLOR_RGBA2BGR, pixels[top : top + strip_height])
    return pixels


def _read_bit_depth(image: ImageFile.ImageFile) -> int:
    """The bits of a stored sample, if more than 8. The image must not have been decoded yet."""
    if image.format == "TIFF":
        return int(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)))
    if image.format == "PPM":
        # Pillow passes the maximum value to its decoder, unless that is 255, or 65535 in a grey image.
        arguments = image.tile[0].args
        if image.mode in ("I", "L", "RGB") and isinstance(arguments, tuple):
            return arguments[-1].bit_length()
        return 16 if image.mode == "I" else 8
    if image.format == "JPEG2000":
        assert image.fp
        image.fp.seek(0)
        _, _, segment = image.fp.read(2**20).partition(_JPEG_2000_SIZE_MARKER)
        offset = _JPEG_2000_DEPTH_OFFSET - len(_JPEG_2000_SIZE_MARKER)
        return (int.from_bytes(segment[offset : offset + 1]) & 0x7F) + 1
    return 16 if image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile) else 8
