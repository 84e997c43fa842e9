"""Writing images and videos with their detections drawn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from uav_yolo.core.drawing import draw_detections, save_jpeg
from uav_yolo.core.extras import import_optional
from uav_yolo.core.files import atomic_write
from uav_yolo.inference.camera_motion import transform_points
from uav_yolo.inference.outputs.metadata import read_metadata_segments
from uav_yolo.inference.regions import RegionTally
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.video import Frame

VIDEO_LEGEND_ROWS = 2
TIME_BASE = Fraction(1, 90_000)
# Slower presets give smaller files, but would take a large share of the time that the network does.
H264_OPTIONS = {"preset": "ultrafast", "crf": "23"}
FRAGMENT_OPTIONS = {"movflags": "empty_moov", "frag_duration": "1000000", "flush_packets": "1"}
OVERLAY_COLOUR, OVERLAY_BACKGROUND = (255, 255, 255), (24, 24, 24)
# OpenCV draws with 32-bit fixed-point coordinates.
MAX_OVERLAY_COORDINATE = 30_000


class Overlay(NamedTuple):
    """A line or zone in the pixels of one frame, and its counts so far."""

    vertices: np.ndarray
    caption: str


def save_annotated_image(path: Path, pixels: np.ndarray, result: Result, source: Path) -> None:
    save_jpeg(path, draw_detections(pixels, result.detections, result.classes), read_metadata_segments(source))


def create_overlay(tally: RegionTally, from_first_frame: np.ndarray) -> Overlay:
    return Overlay(transform_points(from_first_frame, np.array(tally.region.vertices)), tally.format_totals())


def annotate_frame(frame: Frame, result: Result, overlays: Sequence[Overlay] = ()) -> Frame:
    pixels = draw_detections(
        frame.pixels, result.detections, result.classes, tracks=result.tracks, legend_rows=VIDEO_LEGEND_ROWS
    )
    for row, overlay in enumerate(overlays):
        _draw_overlay(pixels[: result.height], overlay, row)
    return Frame(pixels, frame.time)


def _draw_overlay(canvas: np.ndarray, overlay: Overlay, caption_row: int) -> None:
    scale = max(canvas.shape[1] / 1600, 0.4)
    thickness = max(round(2 * scale), 1)
    if (np.abs(overlay.vertices) < MAX_OVERLAY_COORDINATE).all():
        vertices = overlay.vertices.round().astype(np.int32)
        cv2.polylines(canvas, [vertices], True, OVERLAY_COLOUR, thickness)
        if len(vertices) == 2:
            # The arrow points in the direction that counts as `in`.
            (dx, dy), middle = vertices[1] - vertices[0], vertices.mean(axis=0)
            tip = middle + np.array([dy, -dx]) * 40 * scale / max(np.hypot(dx, dy), 1)
            start, end = np.round([middle, tip]).astype(int).tolist()
            cv2.arrowedLine(canvas, start, end, OVERLAY_COLOUR, thickness, tipLength=0.3)
    font, row_height, margin = cv2.FONT_HERSHEY_SIMPLEX, round(40 * scale), round(10 * scale)
    text_width = cv2.getTextSize(overlay.caption, font, scale, 1)[0][0]
    bottom = (caption_row + 1) * row_height
    canvas[bottom - row_height : bottom, : text_width + 2 * margin] = OVERLAY_BACKGROUND
    cv2.putText(canvas, overlay.caption, (margin, bottom - margin), font, scale, OVERLAY_COLOUR, 1, cv2.LINE_AA)


@contextmanager
def open_video_writer(path: Path, frame_rate: Fraction, is_live: bool = False) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that appends a frame, at its own time, to an H.264 MP4.

    Args:
        is_live: The frames cannot be read again, so they go directly to `path`, in fragments that survive a crash.
    """
    av = import_optional("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        nullcontext(path) if is_live else atomic_write(path) as written_path,
        av.open(
            str(written_path.resolve()), "w", "mp4", container_options=FRAGMENT_OPTIONS if is_live else {}
        ) as container,
    ):
        stream: Any = container.add_stream("libx264", frame_rate, H264_OPTIONS)
        stream.codec_context.time_base = TIME_BASE
        last_timestamp = -1

        def write_frame(frame: Frame) -> None:
            nonlocal last_timestamp
            # H.264 needs even sides and increasing timestamps.
            pixels = _pad_to_even_size(frame.pixels)
            if last_timestamp < 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            last_timestamp = max(round(frame.time / TIME_BASE), last_timestamp + 1)
            # OpenCV converts the colours several times faster than FFmpeg.
            yuv_frame = av.VideoFrame.from_ndarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2YUV_I420), format="yuv420p")
            yuv_frame.pts, yuv_frame.time_base = last_timestamp, TIME_BASE
            container.mux(stream.encode(yuv_frame))

        yield write_frame
        container.mux(stream.encode())


def _pad_to_even_size(pixels: np.ndarray) -> np.ndarray:
    bottom, right = pixels.shape[0] % 2, pixels.shape[1] % 2
    return cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REPLICATE) if bottom or right else pixels
