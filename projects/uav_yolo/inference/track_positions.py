"""The position of each track on the ground, filtered so that an object that stands still crosses no boundary."""

from dataclasses import dataclass

import numpy as np

from uav_yolo.core.geometry import (
    compute_centers,
    compute_corners,
    compute_intersection_areas,
    compute_sizes,
    enclose_polygons,
)
from uav_yolo.inference.camera_motion import transform_points
from uav_yolo.inference.result import Result

# A moving track's position changes in steps of this fraction of its box's short side.
DEAD_BAND = 0.5
# A track is stationary again after this many seconds without a displacement.
MOTION_TIMEOUT = 2
# A track may be lost for two seconds, which is fewer frames than this at any camera's rate.
MAX_ABSENT_FRAMES = 500


@dataclass
class _TrackState:
    """`reference_box` is the track's box when it was first seen, was last displaced, or became stationary."""

    position: np.ndarray
    reference_box: np.ndarray
    displacement_time: float | None = None
    last_frame: int = 0


class PositionFilter:
    """A track's position is constant until it is displaced: its box no longer overlaps its reference box.

    The box of a stationary object still changes. It alternates between a part and the whole, is cropped by the frame's
    edge, and jumps to weak detections of its neighbours. So only a score above `conf` starts a movement.
    """

    def __init__(self, conf: float) -> None:
        self.conf = conf
        self.states: dict[int, _TrackState] = {}
        self._frame_count = 0

    def update(self, result: Result, rows: np.ndarray, from_first_frame: np.ndarray) -> np.ndarray:
        """The (n, 2) positions of the tracked `rows` in the first frame's pixels, or NaN behind its camera."""
        assert result.tracks is not None and result.time is not None
        self._frame_count += 1
        to_first_frame, image_boxes = np.linalg.inv(from_first_frame), result.boxes[rows].astype(float)
        corners = transform_points(to_first_frame, compute_corners(image_boxes).reshape(-1, 2))
        boxes = enclose_polygons(corners.reshape(-1, 4, 2))
        centers = transform_points(to_first_frame, compute_centers(image_boxes))
        step_lengths = DEAD_BAND * compute_sizes(boxes).min(axis=1)
        tracks = result.tracks[rows].tolist()
        states = [
            self.states.setdefault(track, _TrackState(center, box))
            for track, center, box in zip(tracks, centers, boxes, strict=True)
        ]
        reference_boxes = np.reshape([state.reference_box for state in states], (-1, 4))
        is_displaced = ~(compute_intersection_areas(boxes, reference_boxes) > 0)
        is_confident = result.scores[rows] > self.conf
        for index, state in enumerate(states):
            is_moving = state.displacement_time is not None
            if is_displaced[index] and (is_moving or is_confident[index]):
                state.reference_box, state.displacement_time = boxes[index], result.time
                state.position = centers[index]
            elif state.displacement_time is not None and result.time - state.displacement_time >= MOTION_TIMEOUT:
                state.reference_box, state.displacement_time = boxes[index], None
            elif is_moving and np.linalg.norm(centers[index] - state.position) > step_lengths[index]:
                state.position = centers[index]
            state.last_frame = self._frame_count
        min_frame = self._frame_count - MAX_ABSENT_FRAMES
        self.states = {track: state for track, state in self.states.items() if state.last_frame > min_frame}
        return np.reshape([state.position for state in states], (-1, 2))
