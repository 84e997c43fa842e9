"""Simulated survey flights over a generated scene: JPEG files with DJI metadata, and a detector's results.

The geometry is written out here, and shares no code with `uav_yolo.inference.survey`, which it checks.
"""

from dataclasses import dataclass
from fractions import Fraction

import cv2
import numpy as np
from PIL import ExifTags, Image
from pyproj import Proj

from uav_yolo.core.detections import Detections
from uav_yolo.inference.result import Result

CLASSES = ("car", "van", "person")
# Length, width and height in metres.
OBJECT_SIZES = np.array([(4.4, 1.8, 1.4), (5.2, 2.0, 2.0), (0.6, 0.6, 1.7)])
CORNER_SIGNS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
TERRAIN_WAVELENGTH = 150
MIN_VISIBLE_FRACTION = 0.3
MIN_BOX_SIDE = 3
# Scores, in units of 0.00001. They are odd, unlike those of false detections.
SCORE_CODES = range(40_001, 90_000, 2)


@dataclass(frozen=True)
class Flight:
    """Parallel strips in alternating directions. Lengths are metres, angles degrees, and noise a standard deviation.

    Attributes:
        relief: The amplitude of rolling terrain.
        contrast: Of the ground's texture; 0 leaves no keypoints.
        flipped_strips: The strips whose recorded yaw is 180 degrees out.
        height_offset: Added to each recorded height, as by a take-off point below the ground.
        omitted_tags: The XMP properties that are not written.
        recall: The probability that a visible object is detected in a photo.
    """

    strip_count: int = 3
    photos_per_strip: int = 6
    height: float = 60
    pitch: float = -90
    heading: float = 30
    focal_length_35mm: int = 24
    image_size: tuple[int, int] = (800, 600)
    front_overlap: float = 0.75
    side_overlap: float = 0.6
    origin: tuple[float, float] = (8.5, 47.4)
    gps_noise: float = 3
    yaw_noise: float = 5
    tilt_noise: float = 1
    distortion: float = 0
    relief: float = 0
    contrast: float = 1
    flipped_strips: tuple[int, ...] = ()
    height_offset: float = 0
    omitted_tags: tuple[str, ...] = ()
    objects_per_hectare: float = 60
    recall: float = 1
    false_detections_per_photo: float = 0
    oriented: bool = False
    seed: int = 0


class Simulation:
    """`results` are the detections of the photos, which are written to `directory`."""

    def __init__(self, flight, directory):
        self.flight = flight
        self.generator = np.random.default_rng(flight.seed)
        self.projection = Proj(proj="tmerc", lon_0=flight.origin[0], lat_0=flight.origin[1], ellps="WGS84")
        self.focal_length = flight.focal_length_35mm / 36 * max(flight.image_size)
        waypoints = list(self._plan_waypoints())
        reach = flight.height * (max(flight.image_size) / self.focal_length if flight.pitch == -90 else 3.5)
        positions = np.array([position[:2] for _, position, _ in waypoints])
        self.lower_corner, self.upper_corner = positions.min(axis=0) - reach, positions.max(axis=0) + reach
        self._generate_texture()
        self._generate_objects()
        self.whole_view_counts = np.zeros(len(self.labels), int)
        self.objects_by_detection = {}
        self.recent_scores = set()
        self.results = [
            self._take_photo(directory / f"DJI_{index:04}.JPG", *waypoint) for index, waypoint in enumerate(waypoints)
        ]

    def score_features(self, features):
        """Compare with the objects that were whole in at least one photo.

        A feature's score is that of one of its detections, which identifies its object.
        """
        properties = [feature["properties"] for feature in features]
        points = np.array([self.projection(item["longitude"], item["latitude"]) for item in properties])
        objects = np.array(list(map(self._identify_object, properties, points, strict=True)))
        is_real = objects >= 0
        match_counts = np.bincount(objects[is_real], minlength=len(self.centres))[self.whole_view_counts > 0]
        labels = np.array([CLASSES.index(item["label"]) for item in properties])
        return {
            "objects": len(match_counts),
            "exactly_once": np.mean(match_counts == 1),
            "missed": np.sum(match_counts == 0),
            "duplicated": np.sum(match_counts > 1),
            "spurious": np.sum(~is_real),
            "correct_class": np.mean((labels == self.labels[objects])[is_real]),
            "error": np.sqrt(((points - self.centres[objects])[is_real] ** 2).sum(axis=1).mean()),
            "estimated_error": np.mean([item["position_error_m"] for item in properties]),
        }

    def _identify_object(self, properties, point):
        """-1 for a false detection. Two photos may have the same score, for different objects."""
        objects = {self.objects_by_detection.get((source, properties["score"])) for source in properties["sources"]}
        return min(objects - {None}, key=lambda index: np.hypot(*self.centres[index] - point), default=-1)

    def _plan_waypoints(self):
        flight = self.flight
        width, length = np.multiply(flight.image_size, flight.height / self.focal_length)
        forward, right, _ = compute_axes(flight.heading, 0, 0)
        for strip in range(flight.strip_count):
            for step in range(flight.photos_per_strip)[:: -1 if strip % 2 else 1]:
                position = forward * step * length * (1 - flight.front_overlap) + (0, 0, flight.height)
                yield strip, position + right * strip * width * (1 - flight.side_overlap), flight.heading + 180 * strip

    def _generate_texture(self):
        self.resolution = 1.5 * self.flight.height / self.focal_length
        size = ((self.upper_corner - self.lower_corner) / self.resolution).astype(int)
        self.texture = np.full(size[::-1], 120, np.float32)
        for cell_size in (3, 8, 25):
            noise = self.generator.standard_normal(size[::-1] // cell_size, np.float32)
            self.texture += 16 * self.flight.contrast * cv2.resize(noise, size.tolist(), interpolation=cv2.INTER_CUBIC)

    def _generate_objects(self):
        """Alone, or parked in rows of up to six, 2.8 metres apart."""
        extent = self.upper_corner - self.lower_corner
        cells = np.mgrid[: extent[0] : 20, : extent[1] : 20].reshape(2, -1).T + self.lower_corner
        group_fraction = self.flight.objects_per_hectare / 25 / 2.75
        centres, angles, labels = [], [], []
        for cell in cells[self.generator.random(len(cells)) < group_fraction]:
            angle, count = self.generator.uniform(0, np.pi), self.generator.choice([1, 1, 3, 6])
            offsets = 2.8 * np.outer(np.arange(count) - (count - 1) / 2, (-np.sin(angle), np.cos(angle)))
            centres.extend(cell + self.generator.uniform(-1, 1, 2) * (7.5 - count) + offsets)
            angles += [angle] * count
            labels.extend(self.generator.choice(3, count, p=(0.6, 0.15, 0.25)))
        self.centres, self.labels = np.array(centres), np.array(labels)
        sizes, rotations = OBJECT_SIZES[self.labels], np.exp(1j * np.array(angles))
        offsets = (CORNER_SIGNS * sizes[:, None, :2] / 2 @ (1, 1j)) * rotations[:, None]
        corners = np.tile(self.centres[:, None] + np.stack([offsets.real, offsets.imag], axis=2), (1, 2, 1))
        heights = self._compute_terrain(self.centres)[:, None] + sizes[:, 2:] * np.repeat([0, 1], 4)
        self.cuboids = np.dstack([corners, heights])

    def _compute_terrain(self, points):
        return self.flight.relief * np.sin(2 * np.pi * points / TERRAIN_WAVELENGTH).prod(axis=-1)

    def _take_photo(self, path, strip, position, yaw):
        flight, normal = self.flight, self.generator.normal
        axes = compute_axes(yaw, flight.pitch, 0)
        axes = axes @ cv2.Rodrigues(np.radians([*normal(0, flight.tilt_noise, 2), 0]))[0]
        position = position + normal(0, 0.5, 3)
        tags = {
            "RelativeAltitude": position[2] + flight.height_offset + normal(0, 0.5),
            "GimbalYawDegree": (yaw + normal(0, flight.yaw_noise) + 180 * (strip in flight.flipped_strips)) % 360,
            "GimbalPitchDegree": flight.pitch,
            "GimbalRollDegree": 0,
        }
        attributes = (
            f'drone-dji:{name}="{value:+.2f}"' for name, value in tags.items() if name not in flight.omitted_tags
        )
        coordinates = self.projection(*position[:2] + normal(0, flight.gps_noise, 2), inverse=True)
        exif = create_exif(*coordinates, flight.focal_length_35mm)
        xmp = f"<rdf:Description {' '.join(attributes)}/>".encode()
        Image.fromarray(self._render_ground(position, axes)).save(path, exif=exif, xmp=xmp, quality=85)
        return Result(self._detect_objects(str(path), position, axes), CLASSES, *flight.image_size, str(path))

    def _render_ground(self, position, axes):
        """Rays are traced at every eighth pixel, and interpolated between."""
        size = np.array(self.flight.image_size)
        offsets = 8 * np.stack(np.meshgrid(*map(np.arange, size // 8)), axis=2) + 4 - size / 2
        offsets *= 1 + self.flight.distortion * (offsets**2).sum(axis=2, keepdims=True) / (size @ size / 4)
        rays = axes[0] + offsets / self.focal_length @ axes[1:]
        slopes, heights = rays[..., :2] / np.maximum(-rays[..., 2:], 0.01), np.zeros(rays.shape[:2])
        for _ in range(6):
            points = position[:2] + slopes * (position[2] - heights)[..., None]
            heights = self._compute_terrain(points)
        coordinates = cv2.resize(((points - self.lower_corner) / self.resolution).astype(np.float32), size.tolist())
        pixels = cv2.remap(self.texture, coordinates, None, cv2.INTER_LINEAR, borderValue=120)
        return (pixels + 2 * self.generator.standard_normal(pixels.shape, np.float32)).clip(0, 255).astype(np.uint8)

    def _draw_scores(self, count):
        """Distinct from those of recent photos, since a score identifies its object."""
        if len(self.recent_scores) > len(SCORE_CODES) // 2:
            self.recent_scores.clear()
        codes = self.generator.choice(SCORE_CODES, count, replace=False)
        for index in range(count):
            while codes[index] in self.recent_scores:
                codes[index] += SCORE_CODES.step
            self.recent_scores.add(codes[index])
        return codes / 100_000

    def _detect_objects(self, source, position, axes):
        """Boxes are jittered by 3% of their size, and one car or van in ten gets the other's label."""
        flight, generator, size = self.flight, self.generator, np.array(self.flight.image_size)
        rays = (self.cuboids - position) @ axes.T
        undistorted = offsets = self.focal_length * rays[..., 1:] / np.maximum(rays[..., :1], 0.1)
        for _ in range(5):
            squared_radii = np.minimum((offsets**2).sum(axis=2, keepdims=True) / (size @ size / 4), 1)
            offsets = undistorted / (1 + flight.distortion * squared_radii)
        corners = offsets + size / 2
        full_sizes = np.ptp(corners, axis=1)
        boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        visible_fractions = (np.diff(boxes.reshape(-1, 2, 2).clip(0, size), axis=1)[:, 0] / full_sizes).prod(axis=1)
        is_visible = (visible_fractions > MIN_VISIBLE_FRACTION) & (full_sizes.min(axis=1) > MIN_BOX_SIDE)
        self.whole_view_counts += is_visible & (visible_fractions > 0.999)
        rows = np.flatnonzero(is_visible & (generator.random(len(boxes)) < flight.recall))

        boxes = boxes[rows] + generator.normal(0, 0.03, (len(rows), 4)) * np.tile(full_sizes[rows], 2)
        is_confused = (self.labels[rows] < 2) & (generator.random(len(rows)) < 0.1)
        labels = np.where(is_confused, 1 - self.labels[rows], self.labels[rows])
        scores = self._draw_scores(len(rows))
        self.objects_by_detection |= {(source, score): row for score, row in zip(scores.tolist(), rows, strict=True)}
        if flight.oriented:
            rectangles = (cv2.minAreaRect(points) for points in corners[rows].astype(np.float32))
            oriented_boxes = np.array([(*centre, *sides, np.radians(angle)) for centre, sides, angle in rectangles])
            return Detections(boxes.clip(0, np.tile(size, 2)), scores, labels, oriented_boxes.reshape(-1, 5))
        count = generator.poisson(flight.false_detections_per_photo)
        false_corners = generator.uniform(0, size, (count, 2))
        false_boxes = np.hstack([false_corners, false_corners + 3 * self.focal_length / flight.height])
        return Detections(
            np.concatenate([boxes, false_boxes]).clip(0, np.tile(size, 2)),
            np.concatenate([scores, generator.uniform(0.25, 0.6, count).round(4)]),
            np.concatenate([labels, np.zeros(count, int)]),
        ).sort_by_score()


def compute_axes(yaw, pitch, roll):
    """The camera's forward, right and down axes as rows, in east, north and up."""
    yaw, pitch, roll = np.radians([yaw, pitch, roll])
    forward = np.array([np.sin(yaw) * np.cos(pitch), np.cos(yaw) * np.cos(pitch), np.sin(pitch)])
    right = np.array([np.cos(yaw), -np.sin(yaw), 0])
    down = np.cross(forward, right)
    return np.array([forward, np.cos(roll) * right + np.sin(roll) * down, np.cos(roll) * down - np.sin(roll) * right])


def create_exif(longitude, latitude, focal_length_35mm):
    def split_degrees(value):
        minutes, seconds = divmod(Fraction(round(abs(value) * 3600 * 10_000), 10_000), 60)
        return *divmod(minutes, 60), seconds

    exif, gps = Image.Exif(), ExifTags.GPS
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: focal_length_35mm}
    exif[ExifTags.IFD.GPSInfo] = {
        gps.GPSLatitudeRef: "S" if latitude < 0 else "N",
        gps.GPSLatitude: split_degrees(latitude),
        gps.GPSLongitudeRef: "W" if longitude < 0 else "E",
        gps.GPSLongitude: split_degrees(longitude),
    }
    return exif
