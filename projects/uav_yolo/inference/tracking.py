"""Tracking objects through a video with BoT-SORT, which compensates for camera motion."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from uav_yolo.core.extras import import_optional
from uav_yolo.core.suppression import apply_nms
from uav_yolo.inference.camera_motion import MotionEstimator
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.video import FrameSource

MIN_TRACKING_SCORE = 0.1
DUPLICATE_IOU = 0.6
MIN_FRAMES_TO_CONFIRM = 3
# The library counts this at 30 frames per second, whatever the video's rate: two seconds.
LOST_TRACK_BUFFER = 60
# A longer interval between two frames counts as this many seconds, so that it alone ends no track.
MAX_TIME_STEP = 0.9
# The library weights overlap by score, which suits only large, confident objects. So it receives one of two scores.
HIGH_SCORE, LOW_SCORE = 1.0, 0.6
NO_TRACK = -1
# The Kalman state is the centre, the width and the height, followed by their velocities.
SIZE_ROWS, SIZE_VELOCITY_ROWS = slice(2, 4), slice(6, 8)


class Tracker:
    """Detections above `conf` start tracks. Those between `min_score` and `conf` only continue one.

    Tracking ignores classes, so a car that is sometimes classified as a van counts once. Oriented boxes
    are associated by their enclosing boxes.
    """

    def __init__(self, conf: float, source: FrameSource) -> None:
        self._trackers = import_optional("trackers")
        self.conf = conf
        self.min_score = min(conf, MIN_TRACKING_SCORE)
        self.motion_estimator = MotionEstimator()
        self._class_scores: defaultdict[int, Counter[int]] = defaultdict(Counter)
        # From the library's IDs to consecutive ones.
        self._confirmed_ids: dict[int, int] = {}
        self._track_count = 0
        self._frame_size = 1, 1
        self._previous_time = self._clock = 0.0
        self._tracker = self._trackers.BoTSORTTracker(
            lost_track_buffer=LOST_TRACK_BUFFER,
            frame_rate=max(float(source.frame_rate), 1 / MAX_TIME_STEP),
            # The library lets no low score continue an unconfirmed track, so `_confirm_tracks` confirms them instead.
            minimum_consecutive_frames=1,
            track_activation_threshold=(HIGH_SCORE + LOW_SCORE) / 2,
            # All detections are matched in one stage, so that a weak one can also recover a lost track.
            high_conf_det_threshold=LOW_SCORE,
            # The library's estimate pauses while there is no track, and counting needs the motion of every frame.
            enable_cmc=False,
            # Enlarged boxes still overlap when a person moves by their own width.
            iou=self._trackers.BIoU(buffer_ratio=0.3),
        )

    def update(self, result: Result, pixels: np.ndarray) -> Result:
        """The frame's result with one box for each object, its track ID, and its most likely class so far."""
        assert result.time is not None
        self._clock += min(result.time - self._previous_time, MAX_TIME_STEP)
        self._previous_time = result.time
        self._trackers.CMC.apply_batch(self.motion_estimator.update(pixels), self._tracker.tracks)
        self._rescale_tracks((result.width, result.height))

        detections = apply_nms(result.detections, DUPLICATE_IOU, across_classes=True)
        is_confident = detections.scores > self.conf
        tracks = self._assign_tracks(detections.boxes, is_confident)
        labels = detections.labels.copy()
        for row in np.flatnonzero(tracks != NO_TRACK).tolist():
            class_scores = self._class_scores[int(tracks[row])]
            class_scores[int(labels[row])] += float(detections.scores[row])  # type: ignore[assignment]
            labels[row] = class_scores.most_common(1)[0][0]
        is_kept = is_confident | (tracks != NO_TRACK)
        return replace(result, detections=replace(detections, labels=labels)[is_kept], tracks=tracks[is_kept])

    def _rescale_tracks(self, frame_size: tuple[int, int]) -> None:
        """Follow a change of the stream's resolution. Motion compensation moves boxes, but does not resize them."""
        if frame_size != self._frame_size:
            for track in self._tracker.tracks:
                track.state_estimator.kf.state[SIZE_ROWS] *= np.divide(frame_size, self._frame_size)[:, None]
            self._frame_size = frame_size

    def _assign_tracks(self, boxes: np.ndarray, is_confident: np.ndarray) -> np.ndarray:
        tracker_input = import_optional("supervision").Detections(
            boxes, confidence=np.where(is_confident, HIGH_SCORE, LOW_SCORE), data={"row": np.arange(len(boxes))}
        )
        matched = self._tracker.update(tracker_input, timestamp=self._clock)
        self._confirm_tracks()
        for track in self._tracker.tracks:
            if track.time_since_update:
                # The box of a lost track would otherwise shrink to nothing or grow over its neighbours.
                track.state_estimator.kf.state[SIZE_VELOCITY_ROWS] = 0
        tracks = np.full(len(boxes), NO_TRACK)
        if len(matched):
            tracks[matched.data["row"]] = [self._confirmed_ids.get(track, NO_TRACK) for track in matched.tracker_id]
        return tracks

    def _confirm_tracks(self) -> None:
        """Assign IDs to the tracks that are long enough, and delete those that were lost before that."""
        tracker = self._tracker
        for library_id in self._confirmed_ids.keys() - {track.tracker_id for track in tracker.tracks}:
            self._class_scores.pop(self._confirmed_ids.pop(library_id), None)
        for track in tracker.tracks:
            is_confirmed = tracker.frame_id == 1 or track.number_of_successful_updates >= MIN_FRAMES_TO_CONFIRM
            if is_confirmed and track.tracker_id not in self._confirmed_ids:
                self._confirmed_ids[track.tracker_id] = self._track_count
                self._track_count += 1
        tracker.tracks = [
            track for track in tracker.tracks if track.tracker_id in self._confirmed_ids or not track.time_since_update
        ]
