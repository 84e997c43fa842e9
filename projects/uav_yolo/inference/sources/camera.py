"""Reading a drone photo's height, angles and lens from its EXIF and XMP metadata."""

import math
import re
import struct
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image, JpegImagePlugin

from uav_yolo.core.pillow_limit import suspend_pillow_limit

Tag = ExifTags.Base

# XMP properties, without their namespace prefix, in order of preference.
ALTITUDE_PROPERTIES = ("AboveGroundAltitude", "RelativeAltitude")
ANGLE_NAMES = ("Yaw", "Pitch", "Roll")
FULL_FRAME_WIDTH_MM = 36
MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10}

# Values outside these ranges come from a photo taken below the take-off point, or from a faulty writer.
MIN_ALTITUDE, MAX_ALTITUDE = 3, 3000
MIN_RELATIVE_FOCAL_LENGTH, MAX_RELATIVE_FOCAL_LENGTH = 0.25, 50
# Further from the vertical, the resolution varies too much across the frame for one value to describe it.
MAX_TILT_DEGREES = 50

PARSING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, OverflowError, struct.error)


@dataclass(frozen=True)
class Camera:
    """A photo's viewpoint. A value that the metadata lacks is NaN.

    Attributes:
        altitude: Metres above the ground or the take-off point.
        pitch: Degrees above the horizon; -90 is straight down.
        focal_length: In the pixels of the image.
    """

    altitude: float = math.nan
    pitch: float = math.nan
    focal_length: float = math.nan

    def compute_ground_resolution(self, long_side: int) -> tuple[float, float] | None:
        """Metres per pixel along x and y, at the centre of the image; None if a value is missing or implausible."""
        tilt = abs(self.pitch + 90)
        is_plausible = (
            MIN_ALTITUDE <= self.altitude <= MAX_ALTITUDE
            and MIN_RELATIVE_FOCAL_LENGTH <= self.focal_length / long_side <= MAX_RELATIVE_FOCAL_LENGTH
            and tilt <= MAX_TILT_DEGREES
        )
        if not is_plausible:
            return None
        distance = self.altitude / math.cos(math.radians(tilt))
        return (distance / self.focal_length,) * 2


def read_camera(path: Path) -> Camera:
    """Read the header of a JPEG file. Any other file gives a `Camera` without values."""
    try:
        with suspend_pillow_limit(), JpegImagePlugin.JpegImageFile(path) as image:
            return parse_camera(image)
    except PARSING_ERRORS:
        return Camera()


def parse_camera(image: Image.Image) -> Camera:
    """Corrupt metadata gives a `Camera` without values."""
    xmp = image.info.get("xmp")
    if not isinstance(xmp, bytes):
        return Camera()
    try:
        with warnings.catch_warnings(action="ignore"):
            tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
    except PARSING_ERRORS:
        return Camera()
    _, pitch, _ = parse_angles(xmp)
    return Camera(find_xmp_number(xmp, ALTITUDE_PROPERTIES), pitch, compute_focal_length(tags, image.size))


def parse_angles(xmp: bytes) -> tuple[float, float, float]:
    """The camera's yaw, pitch and roll in degrees, in the north-east-down frame. A missing angle is NaN."""
    # DJI and recent Autel firmware write GimbalYawDegree, and Parrot CameraYawDegree.
    angles = [find_xmp_number(xmp, (f"Gimbal{name}Degree", f"Camera{name}Degree")) for name in ANGLE_NAMES]
    if math.isnan(angles[1]):
        # Skydio repeats these field names in the structures of other frames.
        structure = find_xmp_structure(xmp, "CameraOrientationNED")
        angles = [find_xmp_number(structure, (name,)) for name in ANGLE_NAMES]
    if math.isnan(angles[1]):
        return _convert_pix4d_angles(*(find_xmp_number(xmp, (f"Camera:{name}",)) for name in ANGLE_NAMES))
    yaw, pitch, roll = angles
    return yaw, pitch, roll


def _convert_pix4d_angles(yaw: float, pitch: float, roll: float) -> tuple[float, float, float]:
    """Early Autel firmware uses Pix4D's convention: the angles of a body whose camera points straight down."""
    if math.isnan(roll) or roll == 0:
        return yaw, pitch - 90, 0
    pitch, roll = math.radians(pitch), math.radians(roll)
    forward, right, down = math.sin(pitch) * math.cos(roll), -math.sin(roll), math.cos(pitch) * math.cos(roll)
    camera_roll = math.atan2(math.cos(pitch) * math.sin(roll), math.sin(pitch))
    return yaw + math.degrees(math.atan2(right, forward)), -math.degrees(math.asin(down)), math.degrees(camera_roll)


def find_xmp_structure(xmp: bytes, name: str) -> bytes:
    """The fields of the structured property `name`, or no bytes if it is absent."""
    match = re.search(
        rb":%s(\s[^<>]{0,1000}/>|[\s>].{0,2000}?:%s\s*>)" % (name.encode(), name.encode()), xmp, re.DOTALL
    )
    return match[1] if match else b""


def find_xmp_number(xmp: bytes, names: tuple[str, ...]) -> float:
    """The first of the properties `names` that is present, as an attribute or an element."""
    for name in names:
        if match := re.search(rb"[:<\s]%s(?:\s*=\s*[\"']|>)([^\"'<]{1,64})" % name.encode(), xmp):
            numerator, _, denominator = match[1].partition(b"/")
            try:
                number = float(numerator) / float(denominator or 1)
            except ValueError, ZeroDivisionError:
                continue
            if math.isfinite(number):
                return number
    return math.nan


def compute_focal_length(tags: Mapping[int, object], size: tuple[int, int]) -> float:
    """The focal length in the pixels of an image of `size`, which may have been resized or cropped since."""

    def get_number(tag: int) -> float:
        try:
            return float(tags[tag]) or math.nan  # type: ignore[arg-type]
        except KeyError, TypeError, ValueError, ZeroDivisionError:
            return math.nan

    short_side, long_side = sorted(size)
    recorded_sides = get_number(Tag.ExifImageWidth), get_number(Tag.ExifImageHeight)
    has_recorded_size = all(side > 0 for side in recorded_sides)
    recorded_short_side, recorded_long_side = sorted(recorded_sides) if has_recorded_size else (short_side, long_side)

    focal_length = get_number(Tag.FocalLengthIn35mmFilm) / FULL_FRAME_WIDTH_MM * recorded_long_side
    if math.isnan(focal_length):
        unit = MM_PER_RESOLUTION_UNIT.get(tags.get(Tag.FocalPlaneResolutionUnit, 2), math.nan)  # type: ignore[call-overload]
        focal_length = get_number(Tag.FocalLength) * get_number(Tag.FocalPlaneXResolution) / unit
    if (digital_zoom := get_number(Tag.DigitalZoomRatio)) > 1:
        focal_length *= digital_zoom
    # Resizing keeps the aspect ratio and scales the focal length. Cropping does neither.
    is_resized = math.isclose(short_side / long_side, recorded_short_side / recorded_long_side, rel_tol=0.01)
    return focal_length * long_side / recorded_long_side if is_resized else focal_length
