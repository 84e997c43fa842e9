"""Synthetic aerial scenes: labelled vehicles and people on a background of fields, roads, roofs and trees."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import yaml

from uav_yolo.core import geometry

CLASSES = ("car", "truck", "person")
CAR, TRUCK, PERSON = range(3)
WIDTH, HEIGHT = 320, 256
ROAD_WIDTH = 34
type Colour = tuple[float, ...]


class Road(NamedTuple):
    origin: np.ndarray
    angle: float

    def get_point(self, along: float, across: float) -> np.ndarray:
        return self.origin + _compute_rotation_matrix(self.angle) @ (along, across)


def write_scenes(root: Path, counts: dict[str, int], seed: int = 0, *, oriented: bool = False) -> None:
    """Write a YOLO-format data set with `counts[split]` scenes in each split; YOLO-OBB if `oriented`."""
    for split_index, (split, count) in enumerate(counts.items()):
        image_directory, label_directory = root / "images" / split, root / "labels" / split
        image_directory.mkdir(parents=True, exist_ok=True)
        label_directory.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            scene = Scene(np.random.default_rng([seed, split_index, index]))
            _, jpeg = cv2.imencode(".jpg", scene.image)
            (image_directory / f"{split}_{index:03}.jpg").write_bytes(jpeg.tobytes())
            (label_directory / f"{split}_{index:03}.txt").write_text(scene.format_yolo_labels(oriented))
    data_yaml = {"names": list(CLASSES), **{split: f"images/{split}" for split in counts}}
    (root / "data.yaml").write_text(yaml.safe_dump(data_yaml))


class Scene:
    """One BGR `image`, with the `polygons`, enclosing `boxes` and `labels` of its objects."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.boxes: list[np.ndarray] = []
        self.polygons: list[np.ndarray] = []
        self.labels: list[int] = []
        self.image = self._render_ground()
        angle = rng.uniform(0, np.pi)
        for _ in range(rng.integers(4, 9)):
            self._draw_building(self._sample_position(), angle)
        for _ in range(rng.integers(10, 25)):
            self._draw_tree(self._sample_position())
        roads = [
            Road(self._sample_position(margin=0.25), angle + angle_offset)
            for angle_offset in (0, np.pi / 2 + rng.normal(0, 0.15))
        ]
        self._draw_roads(roads)
        for road in roads * 14:
            self._add_vehicle(road)
        for road in roads * 6:
            self._add_person(road)
        noise = rng.normal(0, 3, self.image.shape)
        self.image = (self.image * rng.uniform(0.75, 1.15) + noise).clip(0, 255).astype(np.uint8)

    def format_yolo_labels(self, oriented: bool = False) -> str:
        rows = []
        for label, box, polygon in zip(self.labels, self.boxes, self.polygons, strict=True):
            if oriented:
                coordinates = (polygon / (WIDTH, HEIGHT)).ravel()
            else:
                coordinates = geometry.convert_xyxy_to_cxcywh(geometry.normalize_boxes(box, (WIDTH, HEIGHT)))
            rows.append(" ".join([str(label), *(f"{value:.5f}" for value in coordinates)]))
        return "\n".join(rows) + "\n"

    def _render_ground(self) -> np.ndarray:
        soil_fraction = cv2.resize(self._rng.random((5, 6)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)[..., None]
        grass, soil = np.array([70, 125, 85]), np.array([105, 145, 160])
        texture = cv2.resize(self._rng.normal(0, 6, (HEIGHT // 3, WIDTH // 3)), (WIDTH, HEIGHT))[..., None]
        return (grass + (soil - grass) * soil_fraction + texture).clip(0, 255).astype(np.uint8)

    def _draw_building(self, centre: np.ndarray, angle: float) -> None:
        length, width = self._rng.uniform((36, 26), (70, 44))
        roof_colour = np.array([(75, 90, 160), (150, 145, 140), (95, 100, 115)][self._rng.integers(3)])
        self._draw_rectangle(centre + 3, length, width, angle, (45, 60, 50))
        self._draw_rectangle(centre, length, width, angle, tuple(roof_colour))
        self._draw_rectangle(
            centre + _compute_rotation_matrix(angle) @ (0, width / 4),
            length,
            width / 2,
            angle,
            tuple(roof_colour * 0.8),
        )

    def _draw_tree(self, centre: np.ndarray) -> None:
        radius = self._rng.uniform(5, 11)
        self._draw_circle(centre + 2, radius, (35, 55, 40))
        for _ in range(5):
            leaf_colour = self._rng.uniform((30, 75, 35), (55, 110, 65))
            self._draw_circle(centre + self._rng.normal(0, radius / 4, 2), radius * 0.7, tuple(leaf_colour))

    def _draw_roads(self, roads: list[Road]) -> None:
        half_length = WIDTH + HEIGHT
        for width, grey in (ROAD_WIDTH + 18, 170.0), (ROAD_WIDTH, self._rng.uniform(75, 105)):
            for road in roads:
                self._draw_rectangle(road.origin, 2 * half_length, width, road.angle, (grey,) * 3)
        for road in roads:
            for along in range(-half_length // 2, half_length // 2, 18):
                self._draw_rectangle(road.get_point(along, 0), 8, 0.4, road.angle, (215, 215, 215))

    def _add_vehicle(self, road: Road) -> None:
        lane = self._rng.choice([-1, 1])
        centre = road.get_point(self._rng.uniform(-190, 190), lane * ROAD_WIDTH / 4)
        angle = road.angle + (np.pi if lane < 0 else 0) + self._rng.normal(0, 0.04)
        label = TRUCK if self._rng.random() < 0.3 else CAR
        length, width = np.array((32, 11) if label == TRUCK else (18, 8)) * self._rng.uniform(0.9, 1.1)
        if not self._try_add_box(_compute_corners(centre, length, width, angle), label):
            return
        body_colour = tuple(self._rng.uniform(20, 255, 3))
        self._draw_rectangle(centre + 1, length, width, angle, (40, 40, 40))
        self._draw_rectangle(centre, length, width, angle, body_colour)
        # Each part is a position and a length along the vehicle, a width, and a colour.
        parts: list[tuple[float, float, float, Colour]] = (
            [(-0.13, 0.74, 1.0, (self._rng.uniform(200, 245),) * 3), (0.42, 0.05, 0.7, (50, 40, 30))]
            if label == TRUCK
            else [(-0.03, 0.55, 0.7, (50, 40, 30)), (-0.06, 0.26, 0.7, body_colour)]
        )
        for position, part_length, part_width, colour in parts:
            part_centre = centre + _compute_rotation_matrix(angle) @ (position * length, 0)
            self._draw_rectangle(part_centre, part_length * length, part_width * width, angle, colour)

    def _add_person(self, road: Road) -> None:
        centre = road.get_point(self._rng.uniform(-170, 170), self._rng.choice([-1, 1]) * (ROAD_WIDTH / 2 + 5))
        radius = self._rng.uniform(3, 3.8)
        if self._try_add_box(_compute_corners(centre, 2 * radius, 2 * radius, 0), PERSON):
            self._draw_circle(centre, radius - 0.5, tuple(self._rng.permutation([30, self._rng.uniform(30, 200), 230])))
            self._draw_circle(centre, 1.1, (25, 30, 45))

    def _try_add_box(self, polygon: np.ndarray, label: int) -> bool:
        """Label an object, unless it crosses the image border or is within a pixel of another."""
        box = geometry.enclose_polygons(polygon)
        padded_box = box + np.array([-1, -1, 1, 1])
        is_touching = any(geometry.compute_intersection_areas(padded_box, other) > 0 for other in self.boxes)
        is_inside = np.array_equal(geometry.clip_boxes_to_image(box, (WIDTH, HEIGHT)), box)
        if is_touching or not is_inside:
            return False
        self.boxes.append(box)
        self.polygons.append(polygon)
        self.labels.append(label)
        return True

    def _sample_position(self, margin: float = 0) -> np.ndarray:
        return self._rng.uniform(margin, 1 - margin, 2) * (WIDTH, HEIGHT)

    def _draw_rectangle(self, centre: np.ndarray, length: float, width: float, angle: float, colour: Colour) -> None:
        polygon = _to_fixed_point(_compute_corners(centre, length, width, angle))
        cv2.fillConvexPoly(self.image, polygon, tuple(map(float, colour)), cv2.LINE_AA, shift=4)

    def _draw_circle(self, centre: np.ndarray, radius: float, colour: Colour) -> None:
        fixed_centre = _to_fixed_point(centre).tolist()
        cv2.circle(self.image, fixed_centre, round(radius * 16), tuple(map(float, colour)), -1, cv2.LINE_AA, shift=4)


def _compute_rotation_matrix(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _compute_corners(centre: np.ndarray, length: float, width: float, angle: float) -> np.ndarray:
    return geometry.compute_oriented_corners(np.array([*centre, length, width, angle]))


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    """Convert to OpenCV's coordinates with 4 fractional bits, whose origin is the centre of the first pixel."""
    return ((points - 0.5) * 16).round().astype(np.int32)
