"""Decoding a video file one frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from uav_yolo.core.deep_samples import convert_to_uint8
from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional

# Playlists, which FFmpeg recognises under any name, would make it open other files and URLs.
CONTAINER_OPTIONS = {"format_whitelist": "mov,avi,matroska,mpegts,mpeg", "protocol_whitelist": "file"}
DEFAULT_FRAME_RATE = Fraction(30)
MAX_MISSING_FRAMES = 5
TIME_DECIMALS = 4
# A container may drop damaged data without an error. Gaps this rare are not a variable frame rate.
MAX_GAP_FRACTION = 0.02


@dataclass(frozen=True)
class Frame:
    """Upright BGR pixels.

    Attributes:
        time: Seconds since the first frame.
        index: The position in the source, counting skipped frames too.
        source: The file or address that results name.
    """

    pixels: np.ndarray
    time: float
    index: int = 0
    source: str | None = None


class FrameSource(Protocol):
    """Frames in order of time. Iterating may raise a `UserError` after the frames that could be read.

    Attributes:
        frame_rate: The nominal number of frames that are yielded for each second of the source.
        frame_count: The expected number of frames that are yielded, if it is known.
        is_live: Whether frames are dropped while the consumer is busy.
    """

    frame_rate: Fraction
    frame_count: int | None
    is_live: bool

    def __iter__(self) -> Iterator[Frame]: ...


def convert_to_pixels(frame: Any) -> np.ndarray:
    """A PyAV frame as upright BGR bytes. Deep grey samples, as from a thermal camera, are scaled as an image's are."""
    if frame.format.name.startswith("gray") and frame.format.components[0].bits > 8:
        pixels = np.dstack([convert_to_uint8(frame.to_ndarray(format="gray16le"))] * 3)
    else:
        pixels = frame.to_ndarray(format="bgr24")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


class Video:
    """A `FrameSource` of each `every`-th frame of a file. Damaged frames are skipped, and reported at the end.

    Attributes:
        duration: The seconds that the file's header declares, or 0.
        warning: After iterating, a description of gaps in a file that shows no other damage.
    """

    is_live = False

    def __init__(self, path: Path, every: int = 1) -> None:
        self.path, self.every = path, every
        self._av = import_optional("av")
        if not path.is_file():  # Opening a pipe would block.
            raise UserError(f"{path} is not a file. Check the path.")
        with self._translate_errors():
            self.container = self._av.open(str(path.resolve()), container_options=CONTAINER_OPTIONS)
        if not self.container.streams.video or self.container.streams.video[0].codec_context is None:
            raise UserError(f"{path} holds no video that can be decoded. Convert it to H.264.")
        self.stream = self.container.streams.video[0]
        self.stream.codec_context.thread_type = "AUTO"
        self._is_avi = self.container.format.name == "avi"
        # AVI's average rate counts the empty chunks between frames.
        rates = (self.stream.average_rate, self.stream.guessed_rate)[:: -1 if self._is_avi else 1]
        self._source_rate: Fraction = rates[0] or rates[1] or DEFAULT_FRAME_RATE
        self.frame_rate = self._source_rate / every
        self.duration = self._read_duration()
        self.frame_count = round(self.duration * self.frame_rate) or None
        self.warning: str | None = None
        self._is_damaged = False

    def __iter__(self) -> Iterator[Frame]:
        index, time, end = -1, 0.0, 0.0
        gap_times: list[float] = []
        lost_count = 0
        with self.container, self._translate_errors():
            for frame, time, duration in self._decode_timed_frames():
                if (missing_count := round((time - end) * self._source_rate)) > 0:
                    gap_times.append(end)
                    if self._is_damaged:
                        lost_count += missing_count
                        index += missing_count
                index, end = index + 1, time + duration
                if index % self.every == 0:
                    yield Frame(convert_to_pixels(frame), round(time, TIME_DECIMALS), index, str(self.path))
        if not end or end < self.duration - MAX_MISSING_FRAMES / self._source_rate:
            raise UserError(f"{self.path} is truncated at {end:.1f} of {self.duration:.1f} seconds. Copy it again.")
        if self._is_damaged:
            skipped = f", and {lost_count:,} of {index + 1:,} frames were skipped" if lost_count else ""
            raise UserError(f"{self.path} has damaged frames{skipped}. Copy it again.")
        if 0 < len(gap_times) <= max(MAX_GAP_FRACTION * index, 1):
            self.warning = f"{self.path} lacks frames, first at {gap_times[0]:.1f} seconds."
        elif self._is_avi and (missing_count := round((self.duration - end) * self._source_rate)) > 0:
            # AVI has no timestamps, so lost frames leave no gap.
            self.warning = f"{self.path} lacks frames: {missing_count} of those that its header declares."

    def _decode_timed_frames(self) -> Iterator[tuple[Any, float, float]]:
        """Each frame with its time and duration in seconds. Times rise even where the file's timestamps do not."""
        origin, time, duration = None, 0.0, 0.0
        for frame in self._decode_frames():
            # AVI stores no presentation times, and those that FFmpeg generates are in decoding order.
            ticks = frame.dts if self._is_avi else frame.pts
            next_time = time + duration
            if ticks is not None:
                timestamp = float(ticks * self.stream.time_base)
                if origin is not None and timestamp - origin > time + 10**-TIME_DECIMALS:
                    next_time = timestamp - origin
                elif origin is None or frame.key_frame:
                    origin = timestamp - next_time  # Concatenated recordings restart their clock.
                elif self._is_damaged:
                    continue  # The decoder emits frames from before the damage late.
            time = next_time
            has_duration = frame.duration and not self._is_avi
            duration = float(frame.duration * self.stream.time_base if has_duration else 1 / self._source_rate)
            yield frame, time, duration

    def _decode_frames(self) -> Iterator[Any]:
        for packet in self.container.demux(self.stream):
            self._is_damaged |= packet.is_corrupt
            try:
                frames = packet.decode()
            except self._av.FFmpegError:
                self._is_damaged = True
                continue
            for frame in frames:
                self._is_damaged |= frame.is_corrupt
                yield frame

    def _read_duration(self) -> float:
        if self._is_avi:
            # FFmpeg shortens the duration of a truncated AVI to match the remaining data.
            return float(self.stream.frames * self.stream.time_base)
        if self.stream.duration:
            return float(self.stream.duration * self.stream.time_base)
        if len(self.container.streams) > 1:
            return 0
        # Matroska states when the last frame ends, and the first need not be at 0.
        return max((self.container.duration or 0) - (self.container.start_time or 0), 0) / 1e6

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise UserError(f"{self.path} cannot be read as a video ({error.strerror}). Copy it again.") from None
