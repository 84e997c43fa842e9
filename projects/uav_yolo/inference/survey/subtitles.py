"""The poses that DJI drones write as subtitles, in a `.SRT` file beside each video."""

import codecs
import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.geometry import compute_centers
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.camera import FULL_FRAME_WIDTH_MM
from uav_yolo.inference.survey.geodesy import LocalFrame
from uav_yolo.inference.survey.pose import Pose
from uav_yolo.inference.survey.projection import Cameras, is_locatable

MAX_FILE_BYTES = 256 * 2**20
MAX_CUES = 1_000_000
# Seconds. Drones write a cue for each frame or each second, and the first may start at one second.
MAX_CUE_GAP, MAX_EXTRAPOLATION = 3.0, 1.0

_NUMBER = r"([-+]?\d{1,9}(?:\.\d{1,20})?)"
_SEPARATOR = r"\W{0,3}?,\s{0,3}"
_CUE_START = re.compile(r"(\d{1,3}):(\d\d):(\d\d)[,.](\d{1,3}) {0,3}-->")
_FIELD = re.compile(rf"\b(latitude|longt?itude|rel_alt|gb_\w{{3,5}}|focal_len|dzoom_ratio) ?: ?{_NUMBER}")
_GPS_TUPLE = re.compile(rf"(?:GPS|RTK) ?\( ?{_NUMBER}{_SEPARATOR}{_NUMBER}(, ?[-\d.]{{1,20}}M)?")
_HEIGHT = re.compile(rf"\b(?:BAROMETER ?[:(] ?|Hb:|H ){_NUMBER}")
_GIMBAL_TUPLE = re.compile(rf"G\.PRY ?\({_NUMBER}{_SEPARATOR}{_NUMBER}{_SEPARATOR}{_NUMBER}")


@dataclass(frozen=True)
class FlightLog:
    """The `poses` of a video at ascending `times`, in seconds from its first frame. Each has a position."""

    times: np.ndarray
    poses: list[Pose]

    def get_pose(self, time: float) -> Pose | None:
        """Interpolated between cues. None outside the log, and where the receiver had no fix."""
        index = int(np.searchsorted(self.times, time, side="right"))
        if 0 < index < len(self.times) and (gap := self.times[index] - self.times[index - 1]) <= MAX_CUE_GAP:
            return _interpolate_poses(self.poses[index - 1], self.poses[index], (time - self.times[index - 1]) / gap)
        nearest = abs(self.times - time).argmin()
        return self.poses[nearest] if abs(self.times[nearest] - time) <= MAX_EXTRAPOLATION else None

    def locate_detections(self, result: Result) -> np.ndarray | None:
        """The (n, 2) longitude and latitude of a frame's detections, NaN near the horizon.

        None if the log lacks the position, the height, the gimbal's angles or the lens at the frame's time.
        """
        pose = self.get_pose(result.time or 0)
        if pose is None or pose.list_missing_fields():
            return None
        slopes = Cameras.from_pose(pose, (result.width, result.height)).compute_slopes(compute_centers(result.boxes))
        slopes[~is_locatable(slopes)] = np.nan
        return LocalFrame(pose.longitude, pose.latitude).convert_to_degrees(pose.height * slopes)


def read_flight_log(video_path: Path) -> FlightLog | None:
    """None if there is no subtitle file beside the video, or if it has no positions.

    Raises:
        UserError: The file is unreadable, too large, or has positions without times.
    """
    path = next(filter(Path.is_file, map(video_path.with_suffix, (".SRT", ".srt"))), None)
    if path is None:
        return None
    text = _read_text(path)
    starts = list(itertools.islice(_CUE_START.finditer(text), MAX_CUES + 1))
    if len(starts) > MAX_CUES:
        raise UserError(f"{path} has more than {MAX_CUES:,} subtitles. Split it with its video.")
    if not starts:
        if _parse_cue(text).has_position:
            raise UserError(f"{path} has positions but no subtitle times. Use the file as the drone saved it.")
        return None
    poses_by_time = {}
    for start, end in zip(starts, [*(start.start() for start in starts[1:]), len(text)], strict=True):
        cue = text[start.end() : end]
        if end == len(text):
            # A file that was cut off may end within a number.
            cue = cue.rstrip("+-.0123456789")
        if (pose := _parse_cue(cue)).has_position:
            hours, minutes, seconds, fraction = start.groups()
            poses_by_time[3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")] = pose
    times = sorted(poses_by_time)
    return FlightLog(np.array(times), [poses_by_time[time] for time in times]) if times else None


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MB. Split it with its video.")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} is not readable ({error.strerror}). Check its permissions.") from None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8", errors="replace")


def _parse_cue(cue: str) -> Pose:
    """Recent models write `[name: value]` fields, and earlier ones tuples."""
    fields = dict(_FIELD.findall(cue))

    def get_number(name: str) -> float:
        return float(fields.get(name, math.nan))

    latitude, longitude = get_number("latitude"), get_number("longitude" if "longitude" in fields else "longtitude")
    height, yaw, pitch, roll = map(get_number, ("rel_alt", "gb_yaw", "gb_pitch", "gb_roll"))
    if "latitude" not in fields and (position := _GPS_TUPLE.search(cue)):
        longitude, latitude = float(position[1]), float(position[2])
        # The Matrice 300, whose third value is an altitude in metres, writes the latitude first.
        if position[3]:
            longitude, latitude = latitude, longitude
        if height_match := _HEIGHT.search(cue):
            height = float(height_match[1])
        if angles := _GIMBAL_TUPLE.search(cue):
            pitch, roll, yaw = map(float, angles.groups())

    # Without a decimal point, the 35 mm focal length is in tenths of a millimetre and the zoom in ten-thousandths.
    focal_length = get_number("focal_len") / (1 if "." in fields.get("focal_len", "") else 10)
    zoom = get_number("dzoom_ratio") / (1 if "." in fields.get("dzoom_ratio", "") else 10_000)
    focal_length *= zoom if zoom > 1 else 1
    return Pose(latitude, longitude, height, yaw, pitch, roll, focal_length / FULL_FRAME_WIDTH_MM)


def _interpolate_poses(first: Pose, second: Pose, fraction: float) -> Pose:
    """Angles change in the shorter direction. A value that `second` lacks is that of `first`."""
    values = vars(first).copy()
    steps = {name: value - values[name] for name, value in vars(second).items()}
    steps |= {name: _wrap_degrees(steps[name]) for name in ("longitude", "yaw", "roll")}
    if abs(steps["roll"]) > 90:
        # Pointing straight down, a gimbal may add 180 degrees to both its yaw and its roll between two cues.
        steps["yaw"] = steps["roll"] = 0
    for name, step in steps.items():
        values[name] += 0 if math.isnan(step) else float(fraction * step)
    return Pose(**values | {"longitude": _wrap_degrees(values["longitude"])})


def _wrap_degrees(angle: float) -> float:
    return math.remainder(angle, 360)
