"""A camera's recorded position and orientation, and reading them from a photo."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import open_image_file
from uav_yolo.inference.sources import camera
from uav_yolo.inference.sources.camera import find_xmp_number, find_xmp_structure

DEFAULT_GPS_ERROR = 3.0
# A receiver's own estimate omits the delay between its fix and the exposure.
MIN_GPS_ERROR, MAX_GPS_ERROR = 0.2, 30.0
MAX_CALIBRATION_DIFFERENCE = 0.2
# For each EXIF orientation without mirroring, the clockwise rotation that makes the stored pixels upright.
ORIENTATION_DEGREES = {3: 180, 6: 90, 8: -90}


@dataclass(frozen=True)
class Pose:
    """A viewpoint as the drone recorded it. A missing or implausible value is NaN.

    Attributes:
        latitude, longitude: Degrees in WGS 84.
        height: Metres above the ground or the take-off point.
        yaw: Degrees clockwise from north.
        pitch: Degrees above the horizon; -90 is straight down.
        roll: Degrees clockwise about the optical axis.
        focal_length: As a multiple of the image's long side.
        gps_error: The standard deviation of the position along each axis, in metres.
        capture_time: Seconds since 1970 on the camera's clock; 0 if unknown.
    """

    latitude: float = math.nan
    longitude: float = math.nan
    height: float = math.nan
    yaw: float = math.nan
    pitch: float = math.nan
    roll: float = math.nan
    focal_length: float = math.nan
    gps_error: float = DEFAULT_GPS_ERROR
    capture_time: float = 0

    def __post_init__(self) -> None:
        valid_ranges = {
            "height": (camera.MIN_ALTITUDE, camera.MAX_ALTITUDE),
            "focal_length": (camera.MIN_RELATIVE_FOCAL_LENGTH, camera.MAX_RELATIVE_FOCAL_LENGTH),
            **dict.fromkeys(("yaw", "pitch", "roll"), (-720, 720)),
        }
        invalid_fields = [name for name, (low, high) in valid_ranges.items() if not low <= getattr(self, name) <= high]
        if not is_valid_position(self.latitude, self.longitude):
            invalid_fields += ["latitude", "longitude"]
        for name in invalid_fields:
            object.__setattr__(self, name, math.nan)

    @property
    def has_position(self) -> bool:
        return not math.isnan(self.latitude)

    def list_missing_fields(self) -> list[str]:
        """Of the values that a projection needs besides the position. A gimbal keeps the roll at 0."""
        return [name for name in ("height", "yaw", "pitch", "focal_length") if math.isnan(getattr(self, name))]


def is_valid_position(latitude: float, longitude: float) -> bool:
    """A receiver without a fix reports 0, 0."""
    return abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude, longitude) != (0, 0)


def read_pose(path: Path) -> Pose:
    """The pose of the upright image, from its header. Corrupt metadata gives a `Pose` without values."""
    try:
        with warnings.catch_warnings(action="ignore"), open_image_file(path) as image:
            return _parse_pose(image)
    except (*camera.PARSING_ERRORS, UserError):
        return Pose()


def _parse_pose(image: Image.Image) -> Pose:
    # A PNG's own `getexif` would decode its pixels.
    exif = Image.Image.getexif(image)
    xmp = image.info.get("xmp")
    xmp = xmp if isinstance(xmp, bytes) else b""
    yaw, pitch, roll = camera.parse_angles(xmp)
    if yaw == pitch == roll == 0:
        # Some DJI Mini firmware writes zeros whatever the gimbal's angles are.
        yaw = pitch = math.nan
    if math.isnan(yaw):
        yaw = find_xmp_number(xmp, ("FlightYawDegree",))
    roll = (0 if math.isnan(roll) else roll) - ORIENTATION_DEGREES.get(exif.get(ExifTags.Base.Orientation, 1), 0)
    return Pose(
        *_parse_position(exif.get_ifd(ExifTags.IFD.GPSInfo), xmp),
        height=find_xmp_number(xmp, camera.ALTITUDE_PROPERTIES),
        yaw=yaw,
        pitch=pitch,
        roll=roll,
        focal_length=_parse_focal_length(exif.get_ifd(ExifTags.IFD.Exif), xmp, image.size),
        gps_error=_parse_gps_error(xmp),
        capture_time=_parse_capture_time(exif.get_ifd(ExifTags.IFD.Exif)),
    )


def _parse_position(tags: Mapping[int, Any], xmp: bytes) -> tuple[float, float]:
    gps = ExifTags.GPS
    latitude = _parse_degrees(tags.get(gps.GPSLatitude), tags.get(gps.GPSLatitudeRef), {"N": 1, "S": -1})
    longitude = _parse_degrees(tags.get(gps.GPSLongitude), tags.get(gps.GPSLongitudeRef), {"E": 1, "W": -1})
    if is_valid_position(latitude, longitude):
        return latitude, longitude
    # "Longtitude" is DJI's spelling in several models.
    longitude_names = ("GpsLongitude", "GpsLongtitude", "Longitude")
    return find_xmp_number(xmp, ("GpsLatitude", "Latitude")), find_xmp_number(xmp, longitude_names)


def _parse_degrees(parts: Any, hemisphere: object, signs: Mapping[str, int]) -> float:
    """From degrees, minutes and seconds. Without a `hemisphere`, the value is ambiguous and NaN."""
    if isinstance(hemisphere, bytes):
        hemisphere = hemisphere.decode("latin-1")
    parts = parts if isinstance(parts, tuple) else (parts,)
    try:
        degrees = sum(abs(float(part)) / 60**index for index, part in enumerate(parts[:3]))
    except TypeError, ValueError, ZeroDivisionError:
        return math.nan
    return degrees * signs.get(str(hemisphere).strip("\0 ").upper(), math.nan)


def _parse_focal_length(tags: Mapping[int, Any], xmp: bytes, size: tuple[int, int]) -> float:
    """The factory calibration, unless EXIF shows that the photo was zoomed or cropped since."""
    nominal = camera.compute_focal_length(tags, size) / max(size)

    def find_calibration(skydio_name: str, dji_name: str) -> float:
        value = find_xmp_number(xmp, (dji_name,))
        return find_xmp_number(find_xmp_structure(xmp, skydio_name), ("X",)) if math.isnan(value) else value

    calibrated_width = 2 * find_calibration("CalibratedOpticalCenter", "CalibratedOpticalCenterX")
    calibrated = find_calibration("CalibratedFocalLength", "CalibratedFocalLength") / (calibrated_width or math.nan)
    is_consistent = math.isclose(calibrated, nominal, rel_tol=MAX_CALIBRATION_DIFFERENCE)
    return calibrated if is_consistent or math.isnan(nominal) else nominal


def _parse_capture_time(tags: Mapping[int, Any]) -> float:
    text = str(tags.get(ExifTags.Base.DateTimeOriginal)).strip("\0 ")
    try:
        return datetime.strptime(text, "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return 0


def _parse_gps_error(xmp: bytes) -> float:
    error = find_xmp_number(xmp, ("RtkStdLat", "GPSXYAccuracy"))
    return min(max(error, MIN_GPS_ERROR), MAX_GPS_ERROR) if error > 0 else DEFAULT_GPS_ERROR
