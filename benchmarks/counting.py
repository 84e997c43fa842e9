"""Measure whether the default scale, tiles and threshold count correctly.

    pip install ultralytics sahi  # for the sahi row
    python benchmarks/counting.py DATA [--survey DIR] [--state-dict FILE] [--weights W] [--rows ...] [--json FILE]

DATA is the data set that the weights were trained on. --survey is a data set of geotagged photos from straight above,
whose validation split has boxes for its vehicles. For the flight of docs/surveys.md, copy its photos to DIR/val, and
brighton_beach.json to DIR/val/_annotations.coco.json. --state-dict is a YOLOv8-n .safetensors in Ultralytics' naming.

Rows:
    enlarged  validation images at 1x, 2x and 3x their size
    collage   validation images side by side in a 4K frame and in a large mosaic, both without metadata
    rescored  validation images at half the scale, and the survey photos, with and without rescoring
    survey    vehicles in the survey photos, with and without their metadata
    turned    vehicles in the survey photos, turned by each multiple of 90 degrees
    geotiff   the survey photo with the most vehicles, in GeoTIFFs of two extents
    sahi      `--tile` beside SAHI, with one network, tile size, overlap and threshold
    time      one decoded photo of 9 megapixels against one of 2
"""

import argparse
import math
import statistics
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
from peer_weights import write_peer_weights

from uav_yolo import Detector
from uav_yolo.core.detections import Detections
from uav_yolo.core.files import write_json
from uav_yolo.core.geometry import compute_centers, scale_boxes, translate_boxes
from uav_yolo.core.images import read_image
from uav_yolo.core.suppression import Suppression, remove_duplicates
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.evaluation.counting import score_counts
from uav_yolo.evaluation.protocols import score
from uav_yolo.inference.object_sizes import compute_pixels_per_metre, find_real_length
from uav_yolo.inference.result import describe_scales
from uav_yolo.inference.scale import FULL_RESOLUTION_OVERLAP
from uav_yolo.inference.sources.images import DecodedImage

ROWS = ("enlarged", "collage", "rescored", "survey", "turned", "geotiff", "sahi", "time")
MIN_VEHICLE_LENGTH = 4
COLLAGE_CELL_SIZE = (1280, 720)
COLLAGE_GRID_SIDES = {"4K frame": 3, "mosaic": 7}
GEOTIFF_SIDES = (4500, 13_000)
SAHI_TILE_SIDE, SAHI_CONF = 640, 0.25
LARGE_SIZE, SMALL_SIZE = (4000, 2250), (1920, 1080)
TIMED_PHOTO_COUNT, TIMING_REPEATS = 8, 3


class Benchmark:
    def __init__(self, args, directory):
        self.args, self.directory = args, directory
        self.detector = Detector(args.weights, device=args.device)
        table = open_dataset(args.data).read("val")
        self.table = table.select_images(np.linspace(0, len(table) - 1, min(args.images, len(table))).astype(int))
        self.survey = open_dataset(args.survey).read("val") if args.survey else None

    def measure_enlarged(self):
        detector = Detector(self.args.weights, conf=Suppression.score_thr, multi_label=True, device=self.args.device)
        for factor in (1, 2, 3):
            images = (
                cv2.resize(read_image(path), None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
                for path in self.table.images
            )
            results = list(detector.stream(images))
            detections = [replace(result.detections, boxes=result.boxes / factor) for result in results]
            objects = [remove_duplicates(part[part.scores > self.detector.conf]) for part in detections]
            row = {"mAP50": score(self.table, detections, ["coco"])["coco"]["mAP50"]}
            yield f"{factor}x", row | summarise_counts(self.table, objects, self.detector.conf, results)

    def measure_collage(self):
        """The detections of a collage are assigned to its cells, and compared with those of the separate images."""
        cell_size = np.array(COLLAGE_CELL_SIZE)
        for name, side in COLLAGE_GRID_SIDES.items():
            table = self.table.select_images(np.linspace(0, len(self.table) - 1, side**2).astype(int))
            cells = [cv2.resize(read_image(path), COLLAGE_CELL_SIZE) for path in table.images]
            result = self.detector(np.vstack([np.hstack(cells[row * side : (row + 1) * side]) for row in range(side)]))
            cell_positions = compute_centers(result.boxes) // cell_size
            detections = []
            for index, image_size in enumerate(table.sizes):
                position = np.array([index % side, index // side])
                part = result.detections[(cell_positions == position).all(axis=1)]
                boxes = scale_boxes(translate_boxes(part.boxes, -position * cell_size), image_size / cell_size)
                detections.append(replace(part, boxes=boxes))
            yield name, summarise_counts(table, detections, self.detector.conf, [result])
            separate = [result.detections for result in self.detector.stream(table.images)]
            yield f"{name}, as separate images", summarise_counts(table, separate, self.detector.conf)

    def measure_rescored(self):
        """At half the scale, an original has further detail, as a survey photo does. `imgsz` disables rescoring."""
        imgsz, pixels_per_metre = self.detector.imgsz // 2, compute_pixels_per_metre(self.detector.card.scale)

        def open_with_resolution(path):
            image = DecodedImage.from_file(path)
            image.ground_resolution = (imgsz / max(image.width, image.height) / pixels_per_metre,) * 2
            return image

        detectors = {"rescored": self.detector, "not rescored": self.create_detector(imgsz)}
        for name, detector in detectors.items():
            results = list(detector.detect_images(map(open_with_resolution, self.table.images)))
            yield name, summarise_counts(self.table, [result.detections for result in results], detector.conf, results)
        if self.survey:
            result = self.detector(self.survey.images[0])
            detectors["not rescored"] = self.create_detector(round(result.scale.factor * result.width))
            for name, detector in detectors.items():
                results = list(detector.stream(self.survey.images))
                vehicle_count = sum(len(select_vehicles(result)) for result in results)
                yield f"survey, {name}", {"vehicles": vehicle_count, "others": sum(map(len, results)) - vehicle_count}

    def create_detector(self, imgsz):
        return Detector(self.args.weights, imgsz=imgsz, device=self.args.device)

    def measure_survey(self):
        table = replace(self.survey, labels=np.zeros_like(self.survey.labels))
        for name, images in {"with metadata": table.images, "without metadata": map(read_image, table.images)}.items():
            results = list(self.detector.stream(images))
            row = summarise_counts(table, list(map(select_vehicles, results)), self.detector.conf, results)
            counts = {path.stem: dict(result.counts()) for path, result in zip(table.images, results, strict=True)}
            yield name, row | {"counts": counts}

    def measure_turned(self):
        vehicle_counts = np.zeros((4, len(self.survey)), int)
        for index, path in enumerate(self.survey.images):
            photo = DecodedImage.from_file(path)
            for quarter_turns in range(4):
                turned = DecodedImage(np.rot90(photo.pixels, quarter_turns).copy())
                turned.ground_resolution = photo.ground_resolution
                vehicle_counts[quarter_turns, index] = len(select_vehicles(self.detector.detect_image(turned)))
        for quarter_turns, counts in enumerate(vehicle_counts):
            changed_count = int((counts != vehicle_counts[0]).sum())
            yield f"{90 * quarter_turns} degrees", {"vehicles": int(counts.sum()), "changed_photos": changed_count}

    def measure_geotiff(self):
        import rasterio

        is_countable = self.survey.is_object & ~self.survey.crowd
        index = np.bincount(self.survey.image_indices[is_countable]).argmax()
        table = replace(self.survey, labels=np.zeros_like(self.survey.labels)).select_images([index])
        photo = DecodedImage.from_file(table.images[0])
        resolution = photo.ground_resolution[0]
        transform = rasterio.Affine(resolution, 0, 500_000, 0, -resolution, 5_000_000)
        for side in GEOTIFF_SIDES:
            path, offset = self.directory / f"{side}.tif", np.array([side - photo.width, side - photo.height]) // 2
            options = dict(nodata=0, tiled=True, sparse_ok=True)
            with rasterio.open(path, "w", "GTiff", side, side, 3, "EPSG:32615", transform, "uint8", **options) as file:
                window = rasterio.windows.Window(*offset, photo.width, photo.height)
                file.write(photo.pixels.transpose(2, 0, 1)[::-1], window=window)
            result = self.detector(path)
            vehicles = select_vehicles(result)
            vehicles = replace(vehicles, boxes=translate_boxes(vehicles.boxes, -offset))
            row = summarise_counts(table, [vehicles], self.detector.conf, [result])
            yield f"{table.images[0].stem} in {side} pixels", row | {"counts": dict(result.counts())}

    def measure_sahi(self):
        from sahi import AutoDetectionModel
        from sahi.predict import get_sliced_prediction
        from ultralytics import settings

        from uav_yolo.weights.files import write_weights
        from uav_yolo.weights.importing import import_weights

        weights, peer_weights = self.directory / "model.safetensors", self.directory / "peer.pt"
        write_weights(
            weights, *import_weights(self.args.state_dict, "yolov8_n", SAHI_TILE_SIDE, self.table.classes)[:2]
        )
        results = Detector(weights, conf=SAHI_CONF, tile=True, device=self.args.device)(list(self.table.images))
        yield "uav_yolo", summarise_counts(self.table, [result.detections for result in results], SAHI_CONF, results)

        settings.update(sync=False)
        write_peer_weights(peer_weights, self.table.classes, self.args.state_dict)
        peer = AutoDetectionModel.from_pretrained(
            "ultralytics", str(peer_weights), confidence_threshold=SAHI_CONF, image_size=SAHI_TILE_SIDE
        )
        options = dict(slice_height=SAHI_TILE_SIDE, slice_width=SAHI_TILE_SIDE, verbose=0)
        options |= dict(overlap_height_ratio=FULL_RESOLUTION_OVERLAP, overlap_width_ratio=FULL_RESOLUTION_OVERLAP)
        detections = []
        for path in self.table.images:
            predictions = get_sliced_prediction(str(path), peer, **options).object_prediction_list
            rows = [(*item.bbox.to_xyxy(), item.score.value, item.category.id) for item in predictions]
            columns = np.reshape(rows, (-1, 6))
            detections.append(Detections(columns[:, :4], columns[:, 4], columns[:, 5].astype(int)))
        yield "SAHI", summarise_counts(self.table, detections, SAHI_CONF)

    def measure_time(self):
        def select_paths(table):
            return [table.images[index] for index in np.linspace(0, len(table) - 1, TIMED_PHOTO_COUNT).astype(int)]

        images = [read_image(path) for path in select_paths(self.table)]
        groups = {
            "2 MP": [DecodedImage(cv2.resize(image, SMALL_SIZE)) for image in images],
            "9 MP, enlarged": [DecodedImage(cv2.resize(image, LARGE_SIZE)) for image in images],
        }
        if self.survey:
            photos = [DecodedImage.from_file(path) for path in select_paths(self.survey)]
            groups["9 MP, survey"] = photos
            groups["9 MP, survey without metadata"] = [DecodedImage(photo.pixels) for photo in photos]
        seconds = {name: statistics.mean(map(self.time_image, group)) for name, group in groups.items()}
        for name, value in seconds.items():
            yield name, {"seconds": value, "ratio": value / seconds["2 MP"]}

    def time_image(self, image):
        best = math.inf
        for _ in range(TIMING_REPEATS):
            start = time.perf_counter()
            self.detector.detect_image(image)
            best = min(best, time.perf_counter() - start)
        return best


def select_vehicles(result):
    """The detections of cars and larger vehicles, as class 0."""
    is_vehicle = np.array([(find_real_length(name) or 0) >= MIN_VEHICLE_LENGTH for name in result.names], bool)
    return replace(result.detections, labels=np.zeros_like(result.labels))[is_vehicle]


def summarise_counts(table, detections, conf, results=()):
    counts = score_counts(table, detections, conf)
    row = asdict(counts) | {"false_positives": round(counts.detection_count * (1 - counts.precision))}
    return row | {"scales": describe_scales(result.scale for result in results)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--survey", type=Path)
    parser.add_argument("--state-dict", type=Path)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, help="default: all whose inputs are given")
    parser.add_argument("--images", type=int, default=60, help="evenly spaced validation images")
    parser.add_argument("--device")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    inputs = {"survey": args.survey, "turned": args.survey, "geotiff": args.survey, "sahi": args.state_dict}
    available_rows = [row for row in ROWS if inputs.get(row, True)]
    if missing_rows := set(args.rows or ()) - set(available_rows):
        parser.error(f"--survey or --state-dict is missing for: {', '.join(sorted(missing_rows))}")

    measurements = {}
    with tempfile.TemporaryDirectory() as directory:
        benchmark = Benchmark(args, Path(directory))
        for row in args.rows or available_rows:
            for name, values in getattr(benchmark, f"measure_{row}")():
                measurements.setdefault(row, {})[name] = values
                cells = (
                    f"{key} {round(value, 3) if isinstance(value, float) else value}" for key, value in values.items()
                )
                print(f"{row}, {name}: {', '.join(cells)}", flush=True)
    if args.json:
        write_json(args.json, measurements)


if __name__ == "__main__":
    main()
