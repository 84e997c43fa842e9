"""One video of a job: detection, tracking, counting, the journal and the annotated video."""

import math
import time
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction

from uav_yolo.core.errors import UserError
from uav_yolo.core.interruption import StopRequest
from uav_yolo.core.prefetch import prefetch
from uav_yolo.core.terminal import error_console
from uav_yolo.inference.detector import Detector
from uav_yolo.inference.frames import detect_frames
from uav_yolo.inference.journal import Journal, Record
from uav_yolo.inference.outputs.annotated import Overlay, annotate_frame, create_overlay, open_video_writer
from uav_yolo.inference.outputs.plan import SourceType, Task
from uav_yolo.inference.outputs.totals import select_classes
from uav_yolo.inference.regions import EventDetector, Region, RegionTally
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.address import LiveAddress
from uav_yolo.inference.sources.live import DEFAULT_RECONNECT_TIMEOUT, LiveStream
from uav_yolo.inference.sources.sequence import ImageSequence
from uav_yolo.inference.sources.video import DEFAULT_FRAME_RATE, Frame, FrameSource, Video
from uav_yolo.inference.tracking import Tracker

STATUS_INTERVAL = 5


@dataclass(frozen=True)
class VideoOptions:
    """`regions` need `track`. `frame_rate` is that of image sequences; the last two apply to a live source."""

    track: bool = False
    every: int = 1
    regions: Sequence[Region] = ()
    frame_rate: Fraction = DEFAULT_FRAME_RATE
    duration: float = math.inf
    reconnect_timeout: float = DEFAULT_RECONNECT_TIMEOUT


class VideoJob:
    """To resume, the journal's checkpoints replace the network, and all later steps are repeated from the first frame.

    Tracks, counts and the annotated video therefore equal those of an uninterrupted run.
    """

    def __init__(
        self,
        detector: Detector,
        task: Task,
        options: VideoOptions,
        classes: Collection[str],
        journal: Journal,
        stop: StopRequest,
    ) -> None:
        self.detector, self.task, self.classes, self.journal, self.stop = detector, task, classes, journal, stop
        self.source = _open_source(task, options, stop)
        self.tracker = Tracker(detector.conf, self.source) if options.track else None
        self.event_detector = EventDetector(options.regions, detector.conf) if options.regions else None
        self.tallies = [RegionTally(region, classes) for region in options.regions]
        self.frame_count = 0
        self._status_time, self._status_frame_count = time.monotonic(), 0

    def run(self, advance_progress: Callable[[], None]) -> None:
        """The annotated video keeps the frames before an error in the source or an interruption."""
        stored_count = self.journal.count_checkpoints(self.task.name)
        deferred_error: BaseException | None = None
        with ExitStack() as stack:
            write_frame = None

            def save_frame(output: tuple[Frame, Result, list[Overlay]]) -> None:
                nonlocal write_frame
                if path := self.task.output_path:
                    # Opened on the first frame, so that an undecodable video leaves no file.
                    write_frame = write_frame or stack.enter_context(
                        open_video_writer(path, self.source.frame_rate, self.source.is_live)
                    )
                    write_frame(annotate_frame(*output))

            try:
                # One worker keeps the frames in order.
                with closing(self._process_frames()) as outputs, closing(prefetch(save_frame, outputs, 1)) as futures:
                    for future in futures:
                        future.result()
                        advance_progress()
            except (UserError, KeyboardInterrupt) as error:
                if self.frame_count < stored_count:
                    raise  # The existing annotated video is longer.
                deferred_error = error
        # An interrupted run may have read frames that are unreadable now.
        self.journal.delete_records(self.task.name, self.frame_count)
        self._print_warnings()
        if deferred_error:
            raise deferred_error

    def _process_frames(self) -> Generator[tuple[Frame, Result, list[Overlay]]]:
        conf = self.tracker.min_score if self.tracker else self.detector.conf
        checkpoints = self.journal.iter_checkpoints(self.task.name)
        for result, frame in detect_frames(self.detector.detect_sequence, self.source, conf, checkpoints):
            record, overlays = self._track_and_count(result, frame)
            if not self.source.is_live:
                self.journal.add_checkpoint(self.task.name, self.frame_count, result)
            self.journal.add_record(self.task.name, self.frame_count, record)
            self.frame_count += 1
            yield frame, select_classes(record.result, self.classes), overlays
            if isinstance(self.source, LiveStream):
                self._print_status(frame, self.source.measure_delay(frame), record.result)
            else:
                self.stop.raise_if_set()

    def _track_and_count(self, result: Result, frame: Frame) -> tuple[Record, list[Overlay]]:
        if not self.tracker:
            return Record(result), []
        result = self.tracker.update(result, frame.pixels)
        transform = self.tracker.motion_estimator.from_first_frame
        events = self.event_detector.update(result, transform) if self.event_detector else []
        for tally, region_events in zip(self.tallies, events, strict=True):
            tally.update(region_events, result.names)
        return Record(result, events), [create_overlay(tally, transform) for tally in self.tallies]

    def _print_status(self, frame: Frame, delay: float, result: Result) -> None:
        if (elapsed := time.monotonic() - self._status_time) < STATUS_INTERVAL:
            return
        frame_rate = (self.frame_count - self._status_frame_count) / elapsed
        self._status_time, self._status_frame_count = time.monotonic(), self.frame_count
        counts = select_classes(result, self.classes).counts().most_common()
        parts = [
            f"{frame.time:.0f} s: {frame_rate:.1f} frames a second, {delay:.2f} s behind",
            f"in view: {', '.join(f'{count} {name}' for name, count in counts) or 'nothing'}",
            *(tally.format_totals() for tally in self.tallies),
        ]
        error_console.print("; ".join(parts))

    def _print_warnings(self) -> None:
        if isinstance(self.source, Video) and self.source.warning:
            error_console.print(f"warning: {self.source.warning}")
        if self.tallies and self.tracker and (failure_count := self.tracker.motion_estimator.failure_count):
            error_console.print(
                f"warning: the camera's motion could not be measured in {failure_count:,} of {self.frame_count:,} "
                f"frames of {self.task.name}. Lines and zones kept their position in the image during those."
            )


def _open_source(task: Task, options: VideoOptions, stop: StopRequest) -> FrameSource:
    if isinstance(task.source, LiveAddress):
        return LiveStream(task.source, options.every, options.duration, options.reconnect_timeout, stop.is_set)
    if task.source_type is SourceType.IMAGE_SEQUENCE:
        return ImageSequence(task.input_paths, options.frame_rate, options.every)
    return Video(task.source, options.every)
