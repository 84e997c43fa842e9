"""Detecting and tracking in the frames of a video, an image sequence or a live stream."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import list_images
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.address import LiveAddress, parse_source
from uav_yolo.inference.sources.base import ImageSource
from uav_yolo.inference.sources.images import DecodedImage
from uav_yolo.inference.sources.live import LiveStream
from uav_yolo.inference.sources.sequence import ImageSequence
from uav_yolo.inference.sources.video import Frame, FrameSource, Video
from uav_yolo.inference.tracking import Tracker

type SequenceDetector = Callable[[Iterable[ImageSource], float, bool], Iterator[Result]]
"""`Detector.detect_sequence`."""


def detect_frames(
    detect_sequence: SequenceDetector, source: FrameSource, conf: float, stored_results: Iterable[Result] = ()
) -> Iterator[tuple[Result, Frame]]:
    """Yield each frame with its result. `stored_results` replace the network's for the first frames."""
    frames = iter(source)
    repeated_frames: list[Frame] = []
    for result, frame in zip(stored_results, frames, strict=False):
        if result.frame != frame.index:
            # A frame was unreadable in only one of the runs.
            frames = itertools.chain([frame], frames)
            break
        # The first frame decides the scale, so it is run again before the remaining ones.
        repeated_frames = repeated_frames or [frame]
        yield result, frame

    pending_frames: deque[Frame] = deque()

    def iter_images() -> Iterator[ImageSource]:
        for frame in itertools.chain(repeated_frames, frames):
            pending_frames.append(frame)
            yield DecodedImage(frame.pixels, frame.source)

    # Frames that wait for a concurrent worker would add to a live stream's delay.
    for position, result in enumerate(detect_sequence(iter_images(), conf, not source.is_live)):
        frame = pending_frames.popleft()
        if position >= len(repeated_frames):
            yield replace(result, frame=frame.index, time=frame.time), frame


def iter_video_results(
    detect_sequence: SequenceDetector, location: str | int | os.PathLike[str], conf: float, track: bool, every: int
) -> Iterator[Result]:
    """The implementation of `Detector.video`. A file is opened at once, and its frames are processed lazily."""
    if not (isinstance(every, int) and every > 0):
        raise UserError(f"every is {every!r}. Pass a positive integer.")
    source = _open_frame_source(parse_source(location), every)
    if not track:
        return (result for result, _ in detect_frames(detect_sequence, source, conf))
    tracker = Tracker(conf, source)
    outputs = detect_frames(detect_sequence, source, tracker.min_score)
    return (tracker.update(result, frame.pixels) for result, frame in outputs)


def _open_frame_source(location: Path | LiveAddress, every: int) -> FrameSource:
    if isinstance(location, LiveAddress):
        return LiveStream(location, every)
    if not location.is_dir():
        return Video(location, every)
    if not (paths := list_images(location)):
        raise UserError(f"There are no images in {location}. Pass a video or a directory of frames.")
    return ImageSequence(paths, every=every)
