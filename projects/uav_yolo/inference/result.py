"""What `Detector` returns for one image."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from uav_yolo.core.detections import Detections
from uav_yolo.core.extras import import_optional

if TYPE_CHECKING:
    import supervision
    from mmdet.structures import DetDataSample


class ScaleReason(StrEnum):
    OPTION = "option"
    GROUND_RESOLUTION = "ground_resolution"
    CAMERA = "camera"
    TRAINING_IMAGES = "training_images"
    PROBE = "probe"


_REASON_DESCRIPTIONS = {
    ScaleReason.OPTION: "as the options specify",
    ScaleReason.GROUND_RESOLUTION: "from the ground resolution",
    ScaleReason.CAMERA: "from the camera's height and lens",
    ScaleReason.TRAINING_IMAGES: "resized like the training images",
    ScaleReason.PROBE: "chosen by a probe",
}


@dataclass(frozen=True)
class Scale:
    """The scale at which the network saw an image, and why.

    Attributes:
        factor: Input pixels per pixel of the original.
        tile_count: 1 if the image was not tiled.
        metres_per_pixel: The original's ground resolution, if `factor` was derived from it.
    """

    factor: float
    reason: ScaleReason
    tile_count: int = 1
    metres_per_pixel: float | None = None

    def to_dict(self) -> dict:
        resolution = self.metres_per_pixel and float(f"{self.metres_per_pixel:.4g}")
        factor = float(f"{self.factor:.4g}")
        return {"factor": factor, "reason": self.reason.value, "tiles": self.tile_count, "metres_per_pixel": resolution}


def describe_scales(scales: Iterable[Scale], noun: str = "image") -> list[str]:
    """One line for each reason, with the range of the values of the sources that have it."""

    def format_range(values: Sequence[float]) -> str:
        limits = [f"{value:.3g}" if value < 1000 else f"{value:,.0f}" for value in (min(values), max(values))]
        return " to ".join(dict.fromkeys(limits))

    scales_by_reason = defaultdict(list)
    for scale in scales:
        scales_by_reason[scale.reason].append(scale)
    lines = []
    for reason, group in scales_by_reason.items():
        line = f"Scale {format_range([scale.factor for scale in group])} for {len(group):,} {noun}"
        line += f"{'s' if len(group) > 1 else ''}, {_REASON_DESCRIPTIONS[reason]}"
        if resolutions := [round(100 * scale.metres_per_pixel, 1) for scale in group if scale.metres_per_pixel]:
            line += f" ({format_range(resolutions)} cm per pixel)"
        if max(tile_counts := [scale.tile_count for scale in group]) > 1:
            line += f", in {format_range(tile_counts)} tiles"
        lines.append(line)
    return lines


@dataclass(frozen=True)
class Result:
    """The detections of one image or video frame, best first, in the pixels of the upright original.

    Attributes:
        classes: The names that `detections.labels` index.
        source: The file, or None for an image in memory.
        frame: In a video, the frame's index.
        time: In a video, seconds since the first frame.
        tracks: With tracking, each detection's track ID, or -1 while it has none.
        scale: The scale at which the network saw the image.
    """

    detections: Detections
    classes: Sequence[str]
    width: int
    height: int
    source: str | None = None
    frame: int | None = None
    time: float | None = None
    tracks: np.ndarray | None = None
    scale: Scale | None = None

    def __len__(self) -> int:
        return len(self.detections)

    @property
    def boxes(self) -> np.ndarray:
        return self.detections.boxes

    @property
    def oriented_boxes(self) -> np.ndarray | None:
        """(n, 5) `center x, center y, width, height, angle` in clockwise radians; None from an upright model."""
        return self.detections.oriented_boxes

    @property
    def polygons(self) -> np.ndarray | None:
        """(n, 4, 2) corners, which `boxes` enclose; None from an upright model."""
        return self.detections.polygons

    @property
    def scores(self) -> np.ndarray:
        return self.detections.scores

    @property
    def labels(self) -> np.ndarray:
        return self.detections.labels

    @property
    def names(self) -> list[str]:
        """Each detection's class name."""
        return [self.classes[label] for label in self.labels.tolist()]

    def counts(self) -> Counter[str]:
        return Counter(self.names)

    def to_dict(self) -> dict:
        """One entry of `uav-yolo detect --json`."""
        columns = {
            "box": self.boxes.astype(float).round(2).tolist(),
            "score": self.scores.astype(float).round(5).tolist(),
            "label": self.names,
        }
        if (polygons := self.polygons) is not None:
            columns["polygon"] = polygons.astype(float).round(2).tolist()
        if self.tracks is not None:
            columns["track"] = [track if track >= 0 else None for track in self.tracks.tolist()]
        frame_fields = {} if self.frame is None else {"frame": self.frame, "time": self.time}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        image_fields = {"source": self.source, "width": self.width, "height": self.height}
        return {**image_fields, **frame_fields, "detections": rows, "scale": self.scale and self.scale.to_dict()}

    def to_supervision(self) -> supervision.Detections:
        polygon_data = {} if (polygons := self.polygons) is None else {"xyxyxyxy": polygons}
        return import_optional("supervision").Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            tracker_id=None if self.tracks is None else self.tracks.copy(),
            data={"class_name": np.array(self.names, dtype=str), **polygon_data},
        )

    def to_mmdet(self) -> DetDataSample:
        """A sample with `pred_instances`, as MMDetection's models return and its visualiser takes."""
        import uav_yolo.openmmlab  # noqa: F401

        # isort: split
        from mmdet.structures import DetDataSample

        from uav_yolo.models.postprocessing import convert_to_instances

        sample = DetDataSample(metainfo={"ori_shape": (self.height, self.width), "img_path": self.source})
        sample.pred_instances = convert_to_instances(copy.deepcopy(self.detections))
        return sample
